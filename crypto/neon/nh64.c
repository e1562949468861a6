/* NH on 64-bit words, from NEON's 32-bit products. ARMv7 has no wider ones, and on the Cortex-A72
 * and A76 the two halves of a 128-bit product hold the one integer multiplier for several cycles
 * each. LLVM models that only for the Neoverse N1, the A76's sibling. */
#include "crypto/modes/vhash.h"
#include "crypto/neon/tables.h"
#include "crypto/neon/vector.h"

/* Sums of products modulo 2^64, and exact sums of their upper halves, which recover the carries. */
struct wide_sum {
    uint64x2_t wrapped, upper;
};

/* With factors a1:a0 and b1:b0, the lanes are a0 b0 and a1 b1, and a0 b1 and a1 b0. */
struct pass {
    struct wide_sum straight, crossed;
};

VECTOR_INLINE void accumulate(struct wide_sum *sum, uint64x2_t products)
{
    sum->wrapped += products;
    sum->upper = vsraq_n_u64(sum->upper, products, 32);
}

VECTOR_INLINE void add_product(struct pass *pass, uint64x2_t factors)
{
    const uint32x4_t words = vreinterpretq_u32_u64(factors);
    const uint32x2_t a = vget_low_u32(words), b = vget_high_u32(words);
    accumulate(&pass->straight, vmull_u32(a, b));
    accumulate(&pass->crossed, vmull_u32(vrev64_u32(a), b));
}

VECTOR_INLINE uint64x2_t lower(struct wide_sum sum)
{
    return sum.wrapped - (sum.upper << 32);
}

VECTOR_INLINE uint64x2_t lane_sums(uint64x2_t a, uint64x2_t b)
{
    return low_halves(a, b) + high_halves(a, b);
}

/* Two passes; from the columns on, each has a lane. A column's name gives its weight in bits. */
VECTOR_INLINE void two_passes(const uint64_t *key, const uint8_t *data, size_t block_count,
                              struct u128 results[2])
{
    struct pass p = { 0 }, q = { 0 };
    uint64x2_t key_words = vld1q_u64(key);

#pragma GCC unroll 4
    for (size_t i = 0; i < block_count; i++) {
        const uint64x2_t block = load_halves(data + 16 * i);
        add_product(&p, block + key_words);
        key_words = vld1q_u64(key + 2 * i + 2);
        add_product(&q, block + key_words);
    }

    const uint64x2_t column_0 = low_halves(lower(p.straight), lower(q.straight));
    const uint64x2_t column_32 = (column_0 >> 32) + low_halves(p.straight.upper, q.straight.upper) +
                                 lane_sums(lower(p.crossed), lower(q.crossed));
    const uint64x2_t high = (column_32 >> 32) + lane_sums(p.crossed.upper, q.crossed.upper) +
                            high_halves(p.straight.wrapped, q.straight.wrapped);
    const uint64x2_t low = vsliq_n_u64(column_0, column_32, 32);
    results[0] = (struct u128){ low[0], high[0] };
    results[1] = (struct u128){ low[1], high[1] };
}

void nh64_neon(const uint64_t *key, size_t passes, const uint8_t *data, size_t block_count,
               struct u128 *sums)
{
    for (size_t pass = 0; pass < passes && block_count; pass += 2) {
        struct u128 results[2];
        two_passes(key + 2 * pass, data, block_count, results);
        for (size_t i = 0; i < 2; i++)
            sums[pass + i] = u128_add(sums[pass + i], results[i]);
    }
}

void vhash_neon(const struct vhash_key *key, const uint8_t *data, size_t vhash_block_count,
                struct u128 sums[2])
{
    for (; vhash_block_count; vhash_block_count--, data += VHASH_BLOCK_BYTES) {
        struct u128 results[2];
        two_passes(key->nh, data, VHASH_BLOCK_BYTES / 16, results);
        for (size_t i = 0; i < 2; i++)
            sums[i] = vhash_step(sums[i], key->polynomial[i], results[i]);
    }
}
