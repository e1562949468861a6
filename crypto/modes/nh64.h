/* NH on 64-bit words, which VHASH and both TCTs share. */
#pragma once

#include "crypto/bytes.h"

/* As mode_ops.nh64. Meant to be inlined with a constant number of passes. */
static inline void nh64_add(const uint64_t *key, size_t passes, const uint8_t *data,
                            size_t block_count, struct u128 *sums)
{
#ifdef __SIZEOF_INT128__ /* gcc keeps to one carry chain only in its own 128-bit type */
    unsigned __int128 totals[4] = { 0 };
#pragma GCC unroll 8
    for (size_t i = 0; i < block_count; i++) {
        uint64_t a = load_le64(data + 16 * i), b = load_le64(data + 16 * i + 8);
        for (size_t p = 0; p < passes; p++)
            totals[p] += (unsigned __int128)(a + key[2 * (i + p)]) * (b + key[2 * (i + p) + 1]);
    }
    for (size_t p = 0; p < passes; p++)
        sums[p] = u128_add(sums[p], (struct u128){ totals[p], totals[p] >> 64 });
#else
    for (size_t p = 0; p < passes; p++) {
        struct u128 total = sums[p];
        for (size_t i = 0; i < block_count; i++)
            total =
                u128_add(total, u128_product(load_le64(data + 16 * i) + key[2 * (i + p)],
                                             load_le64(data + 16 * i + 8) + key[2 * (i + p) + 1]));
        sums[p] = total;
    }
#endif
}
