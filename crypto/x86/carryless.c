/* PolyHash and CLHASH on PCLMULQDQ. */
#include "crypto/modes/carryless.h"
#include "crypto/x86/masked_counter.h"

static inline poly128 multiply_low(poly128 a, poly128 b)
{
    return (poly128)_mm_clmulepi64_si128((__m128i)a, (__m128i)b, 0x00);
}

static inline poly128 multiply_high(poly128 a, poly128 b)
{
    return (poly128)_mm_clmulepi64_si128((__m128i)a, (__m128i)b, 0x11);
}

static inline poly128 multiply_across(poly128 a, poly128 b)
{
    return (poly128)_mm_clmulepi64_si128((__m128i)a, (__m128i)b, 0x10);
}

#include "crypto/modes/carryless_core.h"

INLINE void add_blocks(vec sums[2], const uint64_t *key, const uint8_t *data, size_t blocks)
{
    vec words = vec_load_lanes(data, blocks);
    vec_settle(&words);
    UNROLLED
    for (size_t pass = 0; pass < 2; pass++) {
        vec factors = words ^ vec_load_lanes(key + 2 * pass, blocks);
        sums[pass] ^= MM_AES(clmulepi64)(factors, factors, 0x10);
        vec_settle(&sums[pass]);
    }
}

static inline void clnh_add(const uint64_t *key, const uint8_t *data, size_t block_count,
                            poly128 sums[2])
{
    vec totals[2] = { 0 };
    size_t left = hide_from_optimizer(block_count); /* or gcc writes out all 64 steps */
    for (; left >= GROUP_BLOCKS;
         left -= GROUP_BLOCKS, key += 2 * GROUP_BLOCKS, data += GROUP_BYTES) {
        UNROLLED
        for (size_t i = 0; i < AES_WAYS; i++)
            add_blocks(totals, key + i * WORDS64, data + i * VECTOR_BYTES, LANES);
    }
    for (size_t at = 0; at < left; at += LANES)
        add_blocks(totals, key + 2 * at, data + 16 * at, left - at);
    sums[0] ^= (poly128)vec_xor_lanes(totals[0]);
    sums[1] ^= (poly128)vec_xor_lanes(totals[1]);
}

void EXPORTED(polyhash)(const uint8_t (*factors)[16], const uint8_t *blocks, size_t block_count,
                        uint8_t sum[16])
{
    carryless_polyhash(factors, blocks, block_count, sum);
}

void EXPORTED(clhash)(const struct clhash_key *key, const struct block_run runs[CLHASH_RUNS],
                      uint8_t digest[16])
{
    carryless_clhash(key, runs, digest);
}

/* Groups of the stream, with the CLNH of as many earlier blocks between their rounds. */
INLINE void add_groups(struct masked_stream *stream, vec sums[2], const uint64_t *key,
                       const uint8_t *data, size_t groups)
{
    const struct aes_key *aes = stream->counter->keys[0];
    _Pragma("GCC unroll 1") for (; groups; groups--, key += 2 * GROUP_BLOCKS, data += GROUP_BYTES)
    {
        vec x[AES_WAYS];
        __asm__("" : "+r"(key), "+r"(data));
        start_group(stream, x);
        UNROLLED
        for (size_t i = 0; i < AES_WAYS; i++) {
            aes_round(aes, 1 + i, x, AES_WAYS);
            add_blocks(sums, key + i * WORDS64, data + i * VECTOR_BYTES, LANES);
        }
        aes_round(aes, 9, x, AES_WAYS);
        aes_extra_rounds(aes, x, AES_WAYS);
        finish_group(stream, x, GROUP_BLOCKS);
    }
}

void EXPORTED(ctr_masked_clhash)(const struct masked_counter *counter, const struct clhash_key *key,
                                 const struct block_run runs[CLHASH_RUNS], uint8_t *out,
                                 const uint8_t *in, uint8_t digest[16])
{
    struct block_run text = runs[CLHASH_TEXT_RUN];
    struct masked_stream stream = start_stream(counter, out, in, text.block_count);
    for (size_t i = 0; i < HASH_LAG && stream.blocks_left >= GROUP_BLOCKS; i++)
        xor_group(&stream, GROUP_BLOCKS);

    struct clhash_progress progress = { 0 };
    for (size_t run = 0; run < CLHASH_TEXT_RUN; run++)
        clhash_add_run(key, &progress, runs[run]);
    while (stream.blocks_left >= GROUP_BLOCKS) {
        size_t at = clhash_begin_part(key, &progress), room = CLHASH_BLOCK_UNITS - at;
        size_t groups = min_size(room, stream.blocks_left) / GROUP_BLOCKS;
        size_t blocks = groups ? groups * GROUP_BLOCKS : room;
        const uint64_t *words = key->clnh + 2 * at;
        vec totals[2] = { 0 };
        if (groups)
            add_groups(&stream, totals, words, text.data, groups);
        else {
            xor_group(&stream, GROUP_BLOCKS);
            clnh_add(words, text.data, room, progress.sums);
        }
        text.data += 16 * blocks;
        progress.sums[0] ^= (poly128)vec_xor_lanes(totals[0]);
        progress.sums[1] ^= (poly128)vec_xor_lanes(totals[1]);
        progress.hashed += blocks;
        text.block_count -= blocks;
    }
    xor_rest(&stream);
    for (size_t run = CLHASH_TEXT_RUN; run < CLHASH_RUNS; run++)
        clhash_add_run(key, &progress, run == CLHASH_TEXT_RUN ? text : runs[run]);
    clhash_finish(key, &progress, digest);
}
