/* VCV, TCT1, TCT2, RIV and OTR on NEON alone: bit-sliced AES, and carry-less products of bytes. */
#include "crypto/modes/carryless.h"
#include "crypto/neon/tables.h"
#include "crypto/neon/vector.h"

VECTOR_INLINE void encrypt_vectors(const struct aes_key *key, uint8x16_t blocks[8])
{
    aes_ops_neon.encrypt(key, (uint8_t *)blocks, (const uint8_t *)blocks, 8);
}

#include "crypto/neon/modes_core.h"

/* Lane i of row j is the 16-bit product of byte i of one factor and byte j of the other. Products
 * are summed in this form, and moved to their places once. */
struct byte_products {
    uint8x16_t rows[8];
};

#define ROW(j) vreinterpretq_u8_p16(vmull_p8(x, vdup_lane_p8(y, j)))

VECTOR_INLINE void add_product(struct byte_products *sum, uint64x1_t a, uint64x1_t b)
{
    const poly8x8_t x = vreinterpret_p8_u64(a), y = vreinterpret_p8_u64(b);
    const uint8x16_t rows[8] = { ROW(0), ROW(1), ROW(2), ROW(3), ROW(4), ROW(5), ROW(6), ROW(7) };
    for (size_t j = 0; j < 8; j++)
        sum->rows[j] ^= rows[j];
}

VECTOR_INLINE uint8x16_t times_x8(uint8x16_t value)
{
    return vextq_u8(vdupq_n_u8(0), value, 15);
}

/* Horner's rule, for the products' lower and upper bytes apart. */
VECTOR_INLINE poly128 total(const struct byte_products *sum)
{
    uint8x16_t lower = { 0 }, upper = { 0 };
    for (size_t j = 8; j--;) {
        const uint8x16x2_t bytes = vuzpq_u8(sum->rows[j], vdupq_n_u8(0));
        lower = times_x8(lower) ^ bytes.val[0];
        upper = times_x8(upper) ^ bytes.val[1];
    }
    return vreinterpretq_u64_u8(lower ^ times_x8(upper));
}

static poly128 multiply(uint64x1_t a, uint64x1_t b)
{
    struct byte_products product = { 0 };
    add_product(&product, a, b);
    return total(&product);
}

VECTOR_INLINE poly128 multiply_low(poly128 a, poly128 b)
{
    return multiply(vget_low_u64(a), vget_low_u64(b));
}

VECTOR_INLINE poly128 multiply_high(poly128 a, poly128 b)
{
    return multiply(vget_high_u64(a), vget_high_u64(b));
}

VECTOR_INLINE poly128 multiply_across(poly128 a, poly128 b)
{
    return multiply(vget_low_u64(a), vget_high_u64(b));
}

#include "crypto/modes/carryless_core.h"

static inline void clnh_add(const uint64_t *key, const uint8_t *data, size_t block_count,
                            poly128 sums[2])
{
    for (size_t pass = 0; pass < 2; pass++) {
        struct byte_products sum = { 0 };
        for (size_t i = 0; i < block_count; i++) {
            const uint64x2_t factors = load_halves(data + 16 * i) ^ vld1q_u64(key + 2 * (i + pass));
            add_product(&sum, vget_low_u64(factors), vget_high_u64(factors));
        }
        sums[pass] ^= total(&sum);
    }
}

const struct mode_ops mode_ops_neon = {
    .ctr_add = ctr_add,
    .ctr_masked = ctr_masked,
    .nh64 = nh64_neon,
    .vhash = vhash_neon,
    .polyhash = carryless_polyhash,
    .clhash = carryless_clhash,
    .otr_encrypt = otr_encrypt,
    .otr_decrypt = otr_decrypt,
};
