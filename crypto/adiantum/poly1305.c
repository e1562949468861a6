#include "crypto/adiantum/poly1305.h"

#include "crypto/bytes.h"

#define LIMB_MASK 0x3ffffffU
#define BIT_128 (1U << 24) /* in the top limb */

static inline void add_limbs(uint32_t limbs[5], const uint8_t block[16])
{
    limbs[0] += load_le32(block) & LIMB_MASK;
    limbs[1] += load_le32(block + 3) >> 2 & LIMB_MASK;
    limbs[2] += load_le32(block + 6) >> 4 & LIMB_MASK;
    limbs[3] += load_le32(block + 9) >> 6;
    limbs[4] += load_le32(block + 12) >> 8;
}

static void absorb(struct poly1305 *hash, const uint8_t *blocks, size_t count, uint32_t top_bit)
{
    /* factors[4 + k] is limb k of r; below it are the limbs that wrap around, as 2^130 = 5. */
    uint32_t factors[9], sum[5];
    for (size_t k = 0; k < 5; k++) {
        sum[k] = hash->sum[k];
        factors[4 + k] = hash->r[k];
        if (k)
            factors[k - 1] = 5 * hash->r[k];
    }
    for (; count; count--, blocks += 16) {
        add_limbs(sum, blocks);
        sum[4] += top_bit;

        uint32_t product[5];
        uint64_t column = 0;
        for (size_t k = 0; k < 5; k++) {
            for (size_t i = 0; i < 5; i++)
                column += (uint64_t)sum[i] * factors[4 + k - i];
            product[k] = column & LIMB_MASK;
            column >>= 26;
        }
        /* The top column has no wrapped terms and is below 2^55, so this fits in 32 bits. */
        product[0] += 5 * (uint32_t)column;
        product[1] += product[0] >> 26;
        product[0] &= LIMB_MASK;
        for (size_t k = 0; k < 5; k++)
            sum[k] = product[k];
    }
    memcpy(hash->sum, sum, sizeof sum);
}

void poly1305_set_key(struct poly1305_key *key, const uint8_t r[16])
{
    store_le64(key->r, load_le64(r) & 0x0ffffffc0fffffff);
    store_le64(key->r + 8, load_le64(r + 8) & 0x0ffffffc0ffffffc);
}

void poly1305_start(struct poly1305 *hash, const struct poly1305_key *key)
{
    *hash = (struct poly1305){ 0 };
    add_limbs(hash->r, key->r);
}

void poly1305_add(struct poly1305 *hash, const uint8_t *data, size_t bytes)
{
    while (bytes) {
        size_t taken = bytes & ~(size_t)15;
        if (taken && !hash->pending_bytes) {
            absorb(hash, data, taken / 16, BIT_128);
        } else {
            taken = min_size(bytes, 16 - hash->pending_bytes);
            memcpy(hash->pending + hash->pending_bytes, data, taken);
            hash->pending_bytes = (hash->pending_bytes + taken) % 16;
            if (!hash->pending_bytes)
                absorb(hash, hash->pending, 1, BIT_128);
        }
        data += taken;
        bytes -= taken;
    }
}

void poly1305_finish(struct poly1305 *hash, uint8_t digest[16])
{
    if (hash->pending_bytes) {
        uint8_t last[16] = { 0 };
        memcpy(last, hash->pending, hash->pending_bytes);
        last[hash->pending_bytes] = 1;
        absorb(hash, last, 1, 0);
    }

    /* The sum is below twice the prime. It reaches the prime if adding 5 carries into 2^130, and
     * modulo 2^128 subtracting the prime is adding 5. */
    const uint32_t *sum = hash->sum;
    uint32_t carry = 5;
    for (size_t k = 0; k < 5; k++)
        carry = (carry + sum[k]) >> 26;

    uint64_t word = sum[0] + 5 * carry;
    for (size_t k = 0; k < 4; k++) {
        word += (uint64_t)sum[k + 1] << (26 - 6 * k);
        store_le32(digest + 4 * k, (uint32_t)word);
        word >>= 32;
    }
}

void poly1305_portable(const struct poly1305_key *key, const uint8_t (*prefixes)[48],
                       const struct spans *messages, uint8_t (*digests)[16])
{
    for (size_t i = 0; i < messages->count; i++) {
        struct poly1305 hash;
        poly1305_start(&hash, key);
        poly1305_add(&hash, prefixes[i], sizeof prefixes[i]);
        if (messages->bytes)
            poly1305_add(&hash, messages->in + i * messages->stride_bytes, messages->bytes);
        poly1305_finish(&hash, digests[i]);
    }
}
