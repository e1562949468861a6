#include "crypto/cipher.h"

#include "crypto/bytes.h"
#include "crypto/wide.h"

#include <errno.h>

extern const struct cipher cipher_adiantum, cipher_adiantum20, cipher_adiantum8, cipher_hpolyc,
    cipher_hpolyc8, cipher_hpolyc20, cipher_vcv, cipher_tct1, cipher_tct2;

static const struct cipher *const ciphers[] = {
    &cipher_adiantum, &cipher_adiantum20, &cipher_adiantum8, &cipher_hpolyc, &cipher_hpolyc8,
    &cipher_hpolyc20, &cipher_vcv,        &cipher_tct1,      &cipher_tct2,
};

const struct cipher *cipher_at(size_t index)
{
    return index < ARRAY_COUNT(ciphers) ? ciphers[index] : NULL;
}

const struct cipher *cipher_find(const char *name)
{
    for (size_t i = 0; i < ARRAY_COUNT(ciphers); i++)
        if (strcmp(ciphers[i]->name, name) == 0)
            return ciphers[i];
    return NULL;
}

int cipher_set_key(const struct cipher *cipher, const struct simd_kernel *simd, void *state,
                   const uint8_t *key, size_t key_bytes)
{
    memset(state, 0, cipher->state_bytes);
    ((struct wide_state *)state)->ops = cipher->ops;
    return cipher->ops->set_key(state, cipher, simd, key, key_bytes);
}

static const struct wide_ops *ops_of(const void *state)
{
    return ((const struct wide_state *)state)->ops;
}

/* Split `count` adjacent messages of `bytes` each into their two parts. */
static struct wide_batch split(const struct wide_ops *ops, uint8_t *out, const uint8_t *in,
                               size_t bytes, size_t count)
{
    size_t bulk_bytes = bytes - ops->narrow_bytes;
    size_t narrow_at = ops->narrow_first ? 0 : bulk_bytes;
    size_t bulk_at = ops->narrow_first ? ops->narrow_bytes : 0;
    return (struct wide_batch){
        .narrow = { in + narrow_at, out + narrow_at, bytes, ops->narrow_bytes, count },
        .bulk = { in + bulk_at, out + bulk_at, bytes, bulk_bytes, count },
    };
}

static void crypt_sectors(const void *state, enum direction direction, uint8_t *out,
                          const uint8_t *in, const struct sector_run *run)
{
    const struct wide_ops *ops = ops_of(state);
    alignas(32) uint8_t tweaks[WIDE_MAX_BATCH][WIDE_TWEAK_BYTES];
    uint64_t iv = run->first_iv;

    for (size_t done = 0; done < run->sector_count; done += WIDE_MAX_BATCH) {
        size_t count = min_size(run->sector_count - done, WIDE_MAX_BATCH);
        for (size_t i = 0; i < count; i++, iv += run->iv_step) {
            store_le128(tweaks[i], (struct u128){ .low = iv & run->iv_mask });
            memset(tweaks[i] + 16, 0, 16);
        }
        size_t at = done * run->sector_bytes;
        struct wide_batch batch = split(ops, out + at, in + at, run->sector_bytes, count);
        batch.tweaks = tweaks;
        ops->crypt(state, direction, &batch);
    }
}

void cipher_encrypt_sectors(const void *state, uint8_t *out, const uint8_t *in,
                            const struct sector_run *run)
{
    crypt_sectors(state, ENCRYPT, out, in, run);
}

void cipher_decrypt_sectors(const void *state, uint8_t *out, const uint8_t *in,
                            const struct sector_run *run)
{
    crypt_sectors(state, DECRYPT, out, in, run);
}

int wide_crypt_one(const void *state, enum direction direction, struct wide_batch batch,
                   const struct pieces *tweak)
{
    const struct wide_ops *ops = ops_of(state);
    size_t tweak_bytes = pieces_bytes(tweak);
    uint8_t joined[1][WIDE_TWEAK_BYTES] = { 0 };

    if (batch.bulk.bytes > ops->max_bulk_bytes)
        return -EINVAL;
    if (tweak_bytes == WIDE_TWEAK_BYTES || (tweak_bytes == 16 && !ops->any_tweak)) {
        for (size_t i = 0, at = 0; i < ARRAY_COUNT(tweak->data); at += tweak->bytes[i++])
            if (tweak->bytes[i])
                memcpy(joined[0] + at, tweak->data[i], tweak->bytes[i]);
        batch.tweaks = joined;
    } else if (ops->any_tweak && tweak_bytes <= UINT32_MAX / 8) {
        batch.tweaks = NULL;
        batch.odd_tweak = tweak;
    } else {
        return -EINVAL;
    }
    ops->crypt(state, direction, &batch);
    return 0;
}

static int crypt_message(const void *state, enum direction direction, uint8_t *out,
                         const uint8_t *in, size_t bytes, const uint8_t *tweak, size_t tweak_bytes)
{
    if (bytes < ops_of(state)->narrow_bytes)
        return -EINVAL;
    return wide_crypt_one(state, direction, split(ops_of(state), out, in, bytes, 1),
                          &(struct pieces){ { tweak }, { tweak_bytes } });
}

int cipher_encrypt(const void *state, uint8_t *out, const uint8_t *in, size_t bytes,
                   const uint8_t *tweak, size_t tweak_bytes)
{
    return crypt_message(state, ENCRYPT, out, in, bytes, tweak, tweak_bytes);
}

int cipher_decrypt(const void *state, uint8_t *out, const uint8_t *in, size_t bytes,
                   const uint8_t *tweak, size_t tweak_bytes)
{
    return crypt_message(state, DECRYPT, out, in, bytes, tweak, tweak_bytes);
}
