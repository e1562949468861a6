/* Carry-less multiplication from integer multiplication, without tables. */
#include "crypto/modes/carryless.h"

#include "crypto/modes/modes.h"

/* With only every fourth bit of each factor kept, at most eight terms meet in a bit of the
 * product, and their carries end in the three unused bits above it. */
static inline uint64_t multiply_32(uint32_t a, uint32_t b)
{
    uint64_t product = 0;
    for (unsigned k = 0; k < 4; k++) {
        uint64_t column = 0;
        for (unsigned i = 0; i < 4; i++)
            column ^= (uint64_t)(a & 0x11111111U << i) * (b & 0x11111111U << (k - i) % 4);
        product |= column & 0x1111111111111111U << k;
    }
    return product;
}

/* Karatsuba. */
static poly128 multiply_64(uint64_t a, uint64_t b)
{
    uint64_t low = multiply_32(a, b), high = multiply_32(a >> 32, b >> 32);
    uint64_t middle = multiply_32(a ^ a >> 32, b ^ b >> 32) ^ low ^ high;
    return (poly128){ low ^ middle << 32, high ^ middle >> 32 };
}

static inline poly128 multiply_low(poly128 a, poly128 b)
{
    return multiply_64(a[0], b[0]);
}

static inline poly128 multiply_high(poly128 a, poly128 b)
{
    return multiply_64(a[1], b[1]);
}

static inline poly128 multiply_across(poly128 a, poly128 b)
{
    return multiply_64(a[0], b[1]);
}

#include "crypto/modes/carryless_core.h"

static inline void clnh_add(const uint64_t *key, const uint8_t *data, size_t block_count,
                            poly128 sums[2])
{
    for (size_t i = 0; i < block_count; i++) {
        for (size_t p = 0; p < 2; p++) {
            poly128 pair = poly128_load(data + 16 * i) ^ poly128_of_words(key + 2 * (i + p));
            sums[p] ^= multiply_across(pair, pair);
        }
    }
}

void polyhash_portable(const uint8_t (*factors)[16], const uint8_t *blocks, size_t block_count,
                       uint8_t sum[16])
{
    carryless_polyhash(factors, blocks, block_count, sum);
}

void clhash_portable(const struct clhash_key *key, const struct block_run runs[CLHASH_RUNS],
                     uint8_t digest[16])
{
    carryless_clhash(key, runs, digest);
}
