/* AES on the CPU's own instructions, on several vectors of blocks at a time. */
#pragma once

#include "crypto/x86/vector.h"

/* Two units with a latency of four cycles need eight vectors to stay busy. */
enum {
    AES_WAYS = 8,
    GROUP_BLOCKS = AES_WAYS * LANES,
    GROUP_BYTES = 16 * GROUP_BLOCKS
};

/* How many groups a hash runs behind the stream that it reads. */
enum {
    HASH_LAG = 1
};

INLINE vec round_key(const struct aes_key *key, unsigned round)
{
    return vec_splat_lane(lane_load(key->round_keys[round]));
}

INLINE void aes_round(const struct aes_key *key, unsigned round, vec *x, unsigned ways)
{
    /* Or gcc loads the keys of all rounds first, and spills them. */
    __asm__ volatile("" ::: "memory");
    vec k = round_key(key, round);
    UNROLLED
    for (unsigned i = 0; i < ways; i++) {
        x[i] = MM_AES(aesenc)(x[i], k);
        vec_settle(&x[i]);
    }
}

/* The rounds that AES-192 and AES-256 have after the ninth, but for the last. */
INLINE void aes_extra_rounds(const struct aes_key *key, vec *x, unsigned ways)
{
    UNROLLED
    for (unsigned round = 10; round < 14; round += 2) {
        if (round == key->rounds)
            break;
        aes_round(key, round, x, ways);
        aes_round(key, round + 1, x, ways);
    }
}

/* Every round but the first XOR and the last round, into which callers fold their masks. */
INLINE void aes_middle_rounds(const struct aes_key *key, vec *x, unsigned ways)
{
    UNROLLED
    for (unsigned round = 1; round < 10; round++)
        aes_round(key, round, x, ways);
    aes_extra_rounds(key, x, ways);
}

/* The last round of a group, XORed onto its first `blocks` blocks. */
INLINE void aes_finish_onto(const vec *x, unsigned ways, vec last_key, uint8_t *out,
                            const uint8_t *in, size_t blocks)
{
    UNROLLED
    for (size_t i = 0; i < ways; i++) {
        size_t at = i * VECTOR_BYTES, lanes = lanes_left(blocks, i);
        vec text = vec_load_lanes(in + at, lanes);
        vec_store_lanes(out + at, MM_AES(aesenclast)(x[i], last_key ^ text), lanes);
    }
}

INLINE vec reverse_bytes(vec blocks)
{
    __m128i order = _mm_setr_epi8(15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0);
    return MM(shuffle_epi8)(blocks, vec_splat_lane(order));
}

/* Lane l of the result holds the number l, in each of its two words. */
INLINE vec lane_numbers(void)
{
    static const uint64_t numbers[] = { 0, 0, 1, 1, 2, 2, 3, 3 };
    return vec_load(numbers);
}

INLINE vec in_low_words(uint64_t word)
{
    return vec_splat_lane(_mm_set_epi64x(0, word));
}
