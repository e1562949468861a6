/* VCV, TCT1, TCT2, RIV and OTR on the ARMv8 AES and PMULL instructions. */
#include "crypto/modes/carryless.h"
#include "crypto/neon/aes_armv8.h"
#include "crypto/neon/tables.h"

VECTOR_INLINE void encrypt_vectors(const struct aes_key *key, uint8x16_t blocks[AES_WAYS])
{
    aes_encrypt_vectors(key, blocks, AES_WAYS);
}

#include "crypto/neon/modes_core.h"

/* clang has no intrinsics for these on 32-bit ARM. */
#ifdef __aarch64__
#define PMULL_LOW "pmull %0.1q, %1.1d, %2.1d"
#define PMULL_HIGH "pmull2 %0.1q, %1.2d, %2.2d"
#else
#define PMULL_LOW "vmull.p64 %q0, %e1, %e2"
#define PMULL_HIGH "vmull.p64 %q0, %f1, %f2"
#endif

VECTOR_INLINE poly128 multiply_low(poly128 a, poly128 b)
{
    poly128 product;
    __asm__(PMULL_LOW : "=w"(product) : "w"(a), "w"(b));
    return product;
}

VECTOR_INLINE poly128 multiply_high(poly128 a, poly128 b)
{
    poly128 product;
    __asm__(PMULL_HIGH : "=w"(product) : "w"(a), "w"(b));
    return product;
}

VECTOR_INLINE poly128 multiply_across(poly128 a, poly128 b)
{
    return multiply_low(a, vextq_u64(b, b, 1));
}

#include "crypto/modes/carryless_core.h"

static inline void clnh_add(const uint64_t *key, const uint8_t *data, size_t block_count,
                            poly128 sums[2])
{
    poly128 first = sums[0], second = sums[1], key_words = vld1q_u64(key);
#pragma GCC unroll 4
    for (size_t i = 0; i < block_count; i++) {
        const poly128 block = load_halves(data + 16 * i), x = block ^ key_words;
        key_words = vld1q_u64(key + 2 * i + 2);
        /* One shuffle brings both passes' factors into line. */
        const poly128 y = block ^ key_words, between = vextq_u64(x, y, 1);
        first ^= multiply_low(x, between);
        second ^= multiply_high(between, y);
    }
    sums[0] = first;
    sums[1] = second;
}

const struct mode_ops mode_ops_armv8 = {
    .ctr_add = ctr_add,
    .ctr_masked = ctr_masked,
    .nh64 = nh64_neon,
    .vhash = vhash_neon,
    .polyhash = carryless_polyhash,
    .clhash = carryless_clhash,
    .otr_encrypt = otr_encrypt,
    .otr_decrypt = otr_decrypt,
};
