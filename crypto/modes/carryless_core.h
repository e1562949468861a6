/* PolyHash and CLHASH over any carry-less multiplication. This defines carryless_polyhash and
 * carryless_clhash, for struct mode_ops. The includer first includes carryless.h and defines
 *
 *     poly128 multiply_low(poly128 a, poly128 b)      a[0] * b[0]
 *     poly128 multiply_high(poly128 a, poly128 b)     a[1] * b[1]
 *     poly128 multiply_across(poly128 a, poly128 b)   a[0] * b[1]
 *
 * and, before or after, the inner loop that is declared here. */
#pragma once

#include "crypto/modes/carryless.h"

/* For both passes p, and each block i with little-endian words a and b, XOR
 * (a ^ key[2i + 2p]) * (b ^ key[2i + 2p + 1]) into sums[p]. There are 1 to 64 blocks. */
static inline void clnh_add(const uint64_t *key, const uint8_t *data, size_t block_count,
                            poly128 sums[2]);

/* An unreduced sum of products: low + middle * x^64 + high * x^128. */
struct poly256 {
    poly128 low, middle, high;
};

static inline void poly256_add_product(struct poly256 *sum, poly128 a, poly128 b)
{
    sum->low ^= multiply_low(a, b);
    sum->middle ^= multiply_across(a, b) ^ multiply_across(b, a);
    sum->high ^= multiply_high(a, b);
}

/* Reduce modulo x^128 + tail, where the tail's degree is small. */
static inline poly128 poly256_reduce(struct poly256 sum, uint64_t tail)
{
    poly128 tails = { tail, tail };
    poly128 middle = sum.middle ^ multiply_high(sum.high, tails);
    poly128 high = sum.high ^ (poly128) { middle[1], 0 };
    return sum.low ^ (poly128) { 0, middle[0] } ^ multiply_low(high, tails);
}

static inline void carryless_polyhash(const uint8_t (*factors)[16], const uint8_t *blocks,
                                      size_t block_count, uint8_t sum[16])
{
    struct poly256 total = { .low = poly128_load(sum) };
    for (size_t i = 0; i < block_count; i++)
        poly256_add_product(&total, poly128_load(factors[i]), poly128_load(blocks + 16 * i));
    poly128_store(sum, poly256_reduce(total, 0x87));
}

/* Reduce modulo x^64 + x^4 + x^3 + x + 1. */
static inline uint64_t clhash_reduce(poly128 value)
{
    poly128 tails = { 27, 27 };
    poly128 once = multiply_high(value, tails);
    return (value ^ once ^ multiply_high(once, tails))[0];
}

/* Algorithm 1 of "RIV for Robust Authenticated Encryption". Horner's rule needs no sum of its own:
 * each CLHASH block's CLNH is added to the product of all before it. Starts as zeroes. */
struct clhash_progress {
    poly128 sums[2];
    uint64_t hashed; /* in blocks of 16 bytes */
};

#define CLHASH_BLOCK_UNITS (CLHASH_BLOCK_BYTES / 16)

/* Call once before each clnh_add. Returns the position within the CLHASH block. */
static inline size_t clhash_begin_part(const struct clhash_key *key,
                                       struct clhash_progress *progress)
{
    size_t at = progress->hashed % CLHASH_BLOCK_UNITS;
    for (size_t p = 0; p < 2 && progress->hashed && !at; p++) {
        struct poly256 product = { 0 };
        poly256_add_product(&product, progress->sums[p], poly128_of_words(key->polynomial[p]));
        progress->sums[p] = poly256_reduce(product, 6);
    }
    return at;
}

static inline void clhash_add_run(const struct clhash_key *key, struct clhash_progress *progress,
                                  struct block_run run)
{
    while (run.block_count) {
        size_t at = clhash_begin_part(key, progress);
        size_t count = min_size(run.block_count, CLHASH_BLOCK_UNITS - at);
        clnh_add(key->clnh + 2 * at, run.data, count, progress->sums);
        progress->hashed += count;
        run.data += 16 * count;
        run.block_count -= count;
    }
}

static inline void clhash_finish(const struct clhash_key *key,
                                 const struct clhash_progress *progress, uint8_t digest[16])
{
    for (size_t p = 0; p < 2; p++) {
        poly128 sum = progress->sums[p];
        if (progress->hashed > CLHASH_BLOCK_UNITS) {
            sum ^= poly128_of_words(key->final[p]);
            sum = multiply_across(sum, sum);
        }
        sum ^= multiply_low((poly128){ key->length[p] }, (poly128){ 16 * progress->hashed });
        store_le64(digest + 8 * p, clhash_reduce(sum));
    }
}

static inline void carryless_clhash(const struct clhash_key *key,
                                    const struct block_run runs[CLHASH_RUNS], uint8_t digest[16])
{
    struct clhash_progress progress = { 0 };
    for (size_t r = 0; r < CLHASH_RUNS; r++)
        clhash_add_run(key, &progress, runs[r]);
    clhash_finish(key, &progress, digest);
}
