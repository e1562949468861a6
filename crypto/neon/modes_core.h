/* The AES modes of struct mode_ops, eight blocks at a time. The includer first defines
 *
 *     void encrypt_vectors(const struct aes_key *key, uint8x16_t blocks[8])
 *
 * A last, short group costs as much as a whole one; a sector's lacks only a block or two. */
#pragma once

#include "crypto/mode_ops.h"
#include "crypto/modes/otr.h"
#include "crypto/neon/vector.h"

#define WAYS 8

VECTOR_INLINE uint8x16_t big_endian(struct u128 value)
{
    return vrev64q_u8(vreinterpretq_u8_u64((uint64x2_t){ value.high, value.low }));
}

/* XOR the stream into the next blocks, of which `left` remain. */
VECTOR_INLINE void apply_stream(const uint8x16_t stream[WAYS], uint8_t *out, const uint8_t *in,
                                size_t left)
{
    if (left >= WAYS) {
        uint8x16_t blocks[WAYS];
        for (size_t i = 0; i < WAYS; i++)
            blocks[i] = vld1q_u8(in + 16 * i) ^ stream[i];
        for (size_t i = 0; i < WAYS; i++)
            vst1q_u8(out + 16 * i, blocks[i]);
        return;
    }
    for (size_t i = 0; i < WAYS; i++)
        if (i < left)
            vst1q_u8(out + 16 * i, vld1q_u8(in + 16 * i) ^ stream[i]);
}

/* Eight consecutive counters straddle one multiple of 8, at the same place in every group. So each
 * is a fixed selection of bits from the multiple below, and from the one above with its low three
 * bits set. That takes one instruction a block, and no branch on a carry. */
static void ctr_add(const struct aes_key *key, struct u128 counter, uint8_t *out, const uint8_t *in,
                    size_t block_count)
{
    const uint8x16_t low_bits = big_endian((struct u128){ .low = WAYS - 1 });
    uint8x16_t selections[WAYS];
    for (uint8_t i = 0; i < WAYS; i++) {
        const uint8x16_t place = vdupq_n_u8(counter.low % WAYS) + i;
        selections[i] = vbslq_u8(low_bits, place, vcgeq_u8(place, vdupq_n_u8(WAYS)));
    }

    counter.low -= counter.low % WAYS;
    uint8x16_t below = big_endian(counter);
    for (size_t done = 0; done < block_count; done += WAYS) {
        counter = u128_add(counter, (struct u128){ .low = WAYS });
        counter.low = hide_from_optimizer(counter.low); /* or it may end the loop by comparing it */
        const uint8x16_t above = big_endian(counter);
        uint8x16_t stream[WAYS];
        for (size_t i = 0; i < WAYS; i++)
            stream[i] = vbslq_u8(selections[i], above | low_bits, below);
        below = above;
        encrypt_vectors(key, stream);
        apply_stream(stream, out + 16 * done, in + 16 * done, block_count - done);
    }
}

static void ctr_masked(const struct masked_counter *counter, uint8_t *out, const uint8_t *in,
                       size_t block_count)
{
    uint64x2_t number = { counter->first, 0 };
    for (size_t done = 0; done < block_count; done += WAYS) {
        uint8x16_t stream[WAYS];
        for (size_t i = 0; i < WAYS; i++, number += (uint64x2_t){ 1, 0 })
            stream[i] = vreinterpretq_u8_u64(number) ^ vld1q_u8(counter->masks[0]);
        for (size_t stage = 0; stage < 2 && counter->keys[stage]; stage++) {
            encrypt_vectors(counter->keys[stage], stream);
            for (size_t i = 0; i < WAYS; i++)
                stream[i] ^= vld1q_u8(counter->masks[stage + 1]);
        }
        apply_stream(stream, out + 16 * done, in + 16 * done, block_count - done);
    }
}

/* Both directions are out1 = E(a ^ in1) ^ in2 and out2 = E(b ^ out1) ^ in1. Encrypting has a = L
 * and b = 3L; decrypting exchanges them. masks[i] is pair i's L, and the next one is its 2L. */
VECTOR_INLINE void otr_group(const struct aes_key *key, bool decrypting,
                             const uint8x16_t masks[WAYS + 1], uint8_t *out, const uint8_t *in)
{
    uint8x16_t blocks[WAYS], firsts[WAYS];

    for (size_t i = 0; i < WAYS; i++)
        blocks[i] = vld1q_u8(in + 32 * i) ^ (decrypting ? masks[i] ^ masks[i + 1] : masks[i]);
    encrypt_vectors(key, blocks);
    for (size_t i = 0; i < WAYS; i++) {
        firsts[i] = blocks[i] ^ vld1q_u8(in + 32 * i + 16);
        blocks[i] = firsts[i] ^ (decrypting ? masks[i] : masks[i] ^ masks[i + 1]);
    }
    encrypt_vectors(key, blocks);
    for (size_t i = 0; i < WAYS; i++) {
        vst1q_u8(out + 32 * i + 16, blocks[i] ^ vld1q_u8(in + 32 * i));
        vst1q_u8(out + 32 * i, firsts[i]);
    }
}

VECTOR_INLINE uint8x16_t sum_of_second_blocks(const uint8_t *pairs, size_t pair_count)
{
    uint8x16_t sum = { 0 };
    for (size_t i = 0; i < pair_count; i++)
        sum ^= vld1q_u8(pairs + 32 * i + 16);
    return sum;
}

/* The masks are doubled on the integer pipelines, which have nothing else to do. */
VECTOR_INLINE void otr_whole_groups(const struct aes_key *key, bool decrypting,
                                    struct otr_progress *progress, uint8_t *out, const uint8_t *in,
                                    size_t group_count)
{
    struct u128 mask = load_be128(progress->mask);
    uint8x16_t checksum = vld1q_u8(progress->checksum), masks[WAYS + 1];

    for (masks[WAYS] = big_endian(mask); group_count--; in += 32 * WAYS, out += 32 * WAYS) {
        masks[0] = masks[WAYS];
        for (size_t i = 1; i <= WAYS; i++)
            masks[i] = big_endian(mask = otr_double(mask));
        if (!decrypting)
            checksum ^= sum_of_second_blocks(in, WAYS);
        otr_group(key, decrypting, masks, out, in);
        if (decrypting)
            checksum ^= sum_of_second_blocks(out, WAYS);
    }
    store_be128(progress->mask, mask);
    vst1q_u8(progress->checksum, checksum);
}

VECTOR_INLINE void otr_pairs(const struct aes_key *key, bool decrypting,
                             struct otr_progress *progress, uint8_t *out, const uint8_t *in,
                             size_t pair_count)
{
    const size_t rest = pair_count % WAYS, done_bytes = 32 * (pair_count - rest);
    otr_whole_groups(key, decrypting, progress, out, in, pair_count / WAYS);
    if (!rest)
        return;

    uint8_t pairs[32 * WAYS] = { 0 };
    struct otr_progress overshot = *progress;
    memcpy(pairs, in + done_bytes, 32 * rest);
    const uint8x16_t sum_before = sum_of_second_blocks(pairs, rest);
    otr_whole_groups(key, decrypting, &overshot, pairs, pairs, 1);
    const uint8x16_t sum = decrypting ? sum_of_second_blocks(pairs, rest) : sum_before;
    memcpy(out + done_bytes, pairs, 32 * rest);

    struct u128 mask = load_be128(progress->mask);
    for (size_t i = 0; i < rest; i++)
        mask = otr_double(mask);
    store_be128(progress->mask, mask);
    vst1q_u8(progress->checksum, vld1q_u8(progress->checksum) ^ sum);
    explicit_bzero(pairs, sizeof pairs);
    explicit_bzero(&overshot, sizeof overshot);
}

static void otr_encrypt(const struct aes_key *key, struct otr_progress *progress, uint8_t *out,
                        const uint8_t *in, size_t pair_count)
{
    otr_pairs(key, false, progress, out, in, pair_count);
}

static void otr_decrypt(const struct aes_key *key, struct otr_progress *progress, uint8_t *out,
                        const uint8_t *in, size_t pair_count)
{
    otr_pairs(key, true, progress, out, in, pair_count);
}
