/* VHASH-128, from draft-krovetz-vmac-01. */
#pragma once

#include "crypto/mode_ops.h"
#include "crypto/simd_kernel.h"

/* VMAC's key derivation, from an AES key of 16, 24 or 32 bytes. */
void vhash_set_key(struct vhash_key *key, const struct simd_kernel *simd, const uint8_t *bytes,
                   size_t key_bytes);

/* The value of both sums before the first block. */
#define VHASH_START ((struct u128){ .low = 1 })

/* Hash the rest of a message whose earlier whole blocks are in sums, if it has any. The digest is
 * the two passes' words. */
void vhash_finish(const struct mode_ops *ops, const struct vhash_key *key, struct u128 sums[2],
                  bool has_earlier_blocks, const uint8_t *data, size_t bytes, uint64_t digest[2]);

/* sum * key + (nh mod 2^126), modulo 2^127 - 1 but not fully reduced. The sum is any number; the
 * key's halves are below 2^61. */
static inline struct u128 vhash_step(struct u128 sum, struct u128 key, struct u128 nh)
{
    struct u128 low =
        u128_add(u128_product(sum.low, key.low), u128_product(sum.high, 2 * key.high));
    struct u128 middle = u128_add(u128_product(sum.high, key.low), u128_product(sum.low, key.high));
    middle = u128_add(middle, (struct u128){ .low = low.high });

    struct u128 below = { low.low, middle.low & INT64_MAX };
    struct u128 above = { .low = middle.high << 1 | middle.low >> 63 };
    nh.high &= UINT64_MAX >> 2;
    return u128_add(u128_add(below, above), nh);
}
