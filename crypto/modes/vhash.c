#include "crypto/modes/vhash.h"

#include "crypto/aes/aes.h"
#include "crypto/modes/modes.h"

#define P64_GAP 257 /* the third layer's prime is 2^64 - 257 */
#define POLYNOMIAL_KEY_MASK 0x1fffffff1fffffff

/* The draft draws third-layer keys until two pairs lie below the prime. Drawing a fixed number
 * takes constant time, and falls short with a probability below 2^-270. */
#define CANDIDATES 6

static struct u128 small(uint64_t value)
{
    return (struct u128){ .low = value };
}

/* 1 if the value is at least the third layer's prime, else 0. */
static uint64_t reaches_p64(uint64_t value)
{
    return hide_from_optimizer(u128_add(small(value), small(P64_GAP)).high);
}

static void derive(const struct aes_key *aes, uint8_t index, uint64_t *words, size_t word_count)
{
    for (size_t i = 0; i < word_count; i += 2) {
        uint8_t block[16] = { [0] = index, [15] = i / 2 };
        aes_encrypt(aes, block, block, 1);
        words[i] = load_be64(block);
        words[i + 1] = load_be64(block + 8);
        explicit_bzero(block, sizeof block);
    }
}

void vhash_set_key(struct vhash_key *key, const struct simd_kernel *simd, const uint8_t *bytes,
                   size_t key_bytes)
{
    struct aes_key aes;
    uint64_t words[2 * CANDIDATES];
    aes_set_key(&aes, simd, bytes, key_bytes);
    memset(key, 0, sizeof *key);
    derive(&aes, 0x80, key->nh, ARRAY_COUNT(key->nh));

    derive(&aes, 0xc0, words, 4);
    for (size_t p = 0; p < 2; p++)
        key->polynomial[p] = (struct u128){ .high = words[2 * p] & POLYNOMIAL_KEY_MASK,
                                            .low = words[2 * p + 1] & POLYNOMIAL_KEY_MASK };

    /* From the last candidate to the first, each good one pushes the others back. */
    derive(&aes, 0xe0, words, ARRAY_COUNT(words));
    uint64_t(*chosen)[2] = key->inner_product;
    for (size_t i = CANDIDATES; i--;) {
        uint64_t good = (reaches_p64(words[2 * i]) | reaches_p64(words[2 * i + 1])) - 1;
        for (size_t k = 0; k < 2; k++) {
            chosen[1][k] ^= (chosen[1][k] ^ chosen[0][k]) & good;
            chosen[0][k] ^= (chosen[0][k] ^ words[2 * i + k]) & good;
        }
    }
    explicit_bzero(&aes, sizeof aes);
    explicit_bzero(words, sizeof words);
}

/* NH on 64-bit words, as mode_ops.nh64, which both TCTs use too. Meant to be inlined with a
 * constant number of passes. */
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

/* Two passes at a time are what fits in the registers. */
void nh64_portable(const uint64_t *key, size_t passes, const uint8_t *data, size_t block_count,
                   struct u128 *sums)
{
    for (size_t p = 0; p < passes; p += 2)
        nh64_add(key + 2 * p, 2, data, block_count, sums + p);
}

static inline void absorb(const struct vhash_key *key, const struct u128 nh[2], struct u128 sums[2])
{
    for (size_t p = 0; p < 2; p++)
        sums[p] = vhash_step(sums[p], key->polynomial[p], nh[p]);
}

void vhash_portable(const struct vhash_key *key, const uint8_t *data, size_t vhash_block_count,
                    struct u128 sums[2])
{
    for (; vhash_block_count; vhash_block_count--, data += VHASH_BLOCK_BYTES) {
        struct u128 nh[2] = { 0 };
        nh64_add(key->nh, 2, data, VHASH_BLOCK_BYTES / 16, nh);
        absorb(key, nh, sums);
    }
}

/* A smaller number that is congruent modulo 2^127 - 1. */
static struct u128 fold_p127(struct u128 y)
{
    return u128_add((struct u128){ y.low, y.high & INT64_MAX }, small(y.high >> 63));
}

/* A smaller number that is congruent modulo 2^64 - 257. */
static struct u128 fold_p64(struct u128 y)
{
    return u128_add(small(y.low), u128_product(hide_from_optimizer(y.high), P64_GAP));
}

/* The end of the second layer, and the third. */
static uint64_t finish_pass(struct u128 y, size_t last_block_bits, const uint64_t key[2])
{
    /* Folding y + 1 and taking the 1 away again reduces fully. */
    y = u128_add(fold_p127(y), (struct u128){ .low = 1, .high = last_block_bits });
    y = u128_subtract(fold_p127(y), small(1));

    /* Divide by 2^64 - 2^32: that is, the upper 96 bits by 2^32 - 1, through their digit sum. */
    uint64_t digit_sum = (y.high >> 32) + (uint32_t)y.high + (y.low >> 32);
    uint64_t extra = (digit_sum + (digit_sum >> 32) + 1) >> 32;
    uint64_t quotient = y.high + (y.high >> 32) + extra;
    uint64_t remainder = (digit_sum + extra) << 32 | (uint32_t)y.low;

    uint64_t a = fold_p64(u128_add(small(quotient), small(key[0]))).low;
    uint64_t b = fold_p64(u128_add(small(remainder), small(key[1]))).low;
    uint64_t product = fold_p64(fold_p64(fold_p64(u128_product(a, b)))).low;
    return product + (P64_GAP & -reaches_p64(product));
}

void vhash_finish(const struct mode_ops *ops, const struct vhash_key *key, struct u128 sums[2],
                  bool has_earlier_blocks, const uint8_t *data, size_t bytes, uint64_t digest[2])
{
    size_t rest = bytes % VHASH_BLOCK_BYTES;
    if (bytes >= VHASH_BLOCK_BYTES)
        ops->vhash(key, data, bytes / VHASH_BLOCK_BYTES, sums);

    if (rest || !(bytes || has_earlier_blocks)) {
        struct u128 nh[2] = { 0 };
        ops->nh64(key->nh, 2, data + bytes - rest, rest / 16, nh);
        if (rest % 16) {
            uint8_t last[16] = { 0 };
            memcpy(last, data + bytes - rest % 16, rest % 16);
            ops->nh64(key->nh + rest / 16 * 2, 2, last, 1, nh);
        }
        absorb(key, nh, sums);
    }
    for (size_t p = 0; p < 2; p++)
        digest[p] = finish_pass(sums[p], 8 * rest, key->inner_product[p]);
}
