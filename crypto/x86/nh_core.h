/* The steps of Adiantum's hash: Poly1305 over NH.
 *
 * NH multiplies word 0 of each 16-byte unit by word 2, and word 1 by word 3. One shuffle puts the
 * factors side by side for all four passes; the key is stored in that order. */
#pragma once

#include "crypto/x86/poly1305_scalar.h"

enum {
    PASSES = 4,
    CHUNK_VECTORS = NH_CHUNK_BYTES / VECTOR_BYTES,
    UNROLLED_VECTORS = 4,
};

typedef vec vector_key[PASSES];

_Static_assert(CHUNK_VECTORS * sizeof(vector_key) <= sizeof((struct nhpoly1305_key *)0)->tables,
               "the shuffled key fits");

INLINE vec pair_factors(vec units)
{
    return MM(shuffle_epi32)(units, 0xd8);
}

INLINE void add_pass(vec *sum, vec message, vec key, unsigned pass)
{
    vec factors = MM(add_epi32)(message, key);
    vec second = pass % 2 ? MM(srli_epi64)(factors, 32) : MM(shuffle_epi32)(factors, 0xf5);
    *sum = vec_add64(*sum, MM(mul_epu32)(factors, second));
    vec_settle(sum);
}

INLINE void add_units(vec sums[PASSES], const vector_key key, const uint8_t *in, size_t units)
{
    vec message = pair_factors(vec_load_lanes(in, units));
    UNROLLED
    for (unsigned pass = 0; pass < PASSES; pass++)
        add_pass(&sums[pass], message, vec_load_lanes(&key[pass], units), pass);
}

/* Whole units, from the vector that `next` serves to the end of NH's chunk at most. */
INLINE void add_bytes(vec sums[PASSES], const vector_key *next, const uint8_t *in, size_t bytes)
{
    for (size_t steps = bytes / VECTOR_BYTES / UNROLLED_VECTORS; steps; steps--) {
        UNROLLED
        for (unsigned i = 0; i < UNROLLED_VECTORS; i++, in += VECTOR_BYTES)
            add_units(sums, *next++, in, LANES);
    }
    for (size_t left = bytes / VECTOR_BYTES % UNROLLED_VECTORS; left; left--, in += VECTOR_BYTES)
        add_units(sums, *next++, in, LANES);
    if (bytes / 16 % LANES)
        add_units(sums, *next, in, bytes / 16 % LANES);
}

/* End one of NH's chunks. */
INLINE void absorb_sums(struct poly_sum *h, const struct nhpoly1305_key *key,
                        const vec sums[PASSES])
{
    uint64_t hash[PASSES];
    lane_store(hash, vec_sum_words(sums[0], sums[1]));
    lane_store(hash + 2, vec_sum_words(sums[2], sums[3]));
    poly_block(h, &key->poly1305, hash[0], hash[1]);
    poly_block(h, &key->poly1305, hash[2], hash[3]);
}

/* A disk's data is in no cache, and the CPU's own prefetcher stops at the end of each page. A
 * prefetch never faults. */
INLINE void fetch_next_page(const uint8_t *here, size_t bytes, bool for_writing)
{
    UNROLLED
    for (size_t line = 0; line < bytes; line += 64) {
        if (for_writing)
            __asm__("prefetchw 4096(%0)" : : "r"(here + line));
        else
            __asm__("prefetcht0 4096(%0)" : : "r"(here + line));
    }
}
