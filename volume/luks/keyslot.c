/* From "LUKS1 On-Disk Format Specification", section 2.4 (the anti-forensic splitter), which LUKS2
 * keeps. The stripes pass through one sector of locked memory, and never exist all at once. */
#include "volume/luks/keyslot.h"

#include "base/text.h"
#include "volume/luks/hash.h"
#include "volume/luks/key_area.h"
#include "volume/sector_cipher.h"

#include <endian.h>
#include <sodium.h>
#include <stdio.h>
#include <string.h>

#define NEW_CIPHER "aes-xts-plain64" /* which cryptsetup can use without the kernel's help */
#define NEW_CIPHER_KEY_BYTES 64
#define SALT_BYTES 32

struct splitter {
    struct sector_cipher *cipher;
    EVP_MD *hash;
    EVP_MD_CTX *hashing;
    struct secret *sum; /* of the stripes so far; after the last, the key */
    struct secret *sector;
    struct secret *digest;
};

static void splitter_clear(struct splitter *splitter)
{
    sector_cipher_free(splitter->cipher);
    EVP_MD_CTX_free(splitter->hashing);
    EVP_MD_free(splitter->hash);
    secret_free(splitter->sum);
    secret_free(splitter->sector);
    secret_free(splitter->digest);
    secret_wipe_stack();
}

static int splitter_start(struct splitter *splitter, const struct luks_keyslot *keyslot,
                          const struct secret *passphrase, struct error *error)
{
    auto_release(secret_free) struct secret *key = secret_new(keyslot->cipher_key_bytes);
    splitter->sum = secret_new(keyslot->key_bytes);
    splitter->sector = secret_new(LUKS_UNIT_BYTES);
    splitter->digest = secret_new(EVP_MAX_MD_SIZE);
    splitter->hashing = EVP_MD_CTX_new();
    if (!key || !splitter->sum || !splitter->sector || !splitter->digest || !splitter->hashing)
        return error_no_memory(error);

    struct volume_spec spec = { .sector_bytes = LUKS_UNIT_BYTES };
    memcpy(spec.cipher, keyslot->cipher, sizeof spec.cipher);
    int result;
    if ((result = hash_fetch(&splitter->hash, keyslot->stripe_hash, error)) < 0 ||
        (result = kdf_derive(&keyslot->kdf, passphrase, key, error)) < 0)
        return result;
    return sector_cipher_new(&splitter->cipher, &spec, key, error);
}

/* Replace each digest-sized piece of the sum with the hash of its index and itself. */
static bool diffuse(struct splitter *splitter)
{
    size_t step = EVP_MD_get_size(splitter->hash);
    for (size_t at = 0; at < splitter->sum->bytes; at += step) {
        uint32_t index = htobe32(at / step);
        size_t bytes = MIN(step, splitter->sum->bytes - at);
        if (!EVP_DigestInit_ex2(splitter->hashing, splitter->hash, NULL) ||
            !EVP_DigestUpdate(splitter->hashing, &index, sizeof index) ||
            !EVP_DigestUpdate(splitter->hashing, splitter->sum->data + at, bytes) ||
            !EVP_DigestFinal_ex(splitter->hashing, splitter->digest->data, NULL))
            return false;
        memcpy(splitter->sum->data + at, splitter->digest->data, bytes);
    }
    return true;
}

/* Add the sector, which starts at that offset of the stripes, to the sum. Given a key, first set
 * the sector's part of the last stripe so that the sum comes out as that key. */
static bool absorb(struct splitter *splitter, size_t offset, const struct secret *key)
{
    size_t key_bytes = splitter->sum->bytes;
    uint8_t *sum = splitter->sum->data, *sector = splitter->sector->data;
    for (size_t i = 0; i < LUKS_UNIT_BYTES && offset + i < key_bytes * LUKS_STRIPES; i++) {
        size_t place = (offset + i) % key_bytes;
        bool last_stripe = offset + i >= key_bytes * (LUKS_STRIPES - 1);
        if (key && last_stripe)
            sector[i] = sum[place] ^ key->data[place];
        sum[place] ^= sector[i];
        if (place == key_bytes - 1 && !last_stripe && !diffuse(splitter))
            return false;
    }
    return true;
}

int keyslot_check(const struct luks_keyslot *keyslot, struct error *error)
{
    if (keyslot->unsupported[0])
        return error_set(error, ENOTSUP, "%s is not supported", keyslot->unsupported);
    struct cipher_spec cipher;
    int result;
    if ((result = cipher_spec_parse(&cipher, keyslot->cipher, error)) < 0 ||
        (result = cipher_spec_check_key(&cipher, keyslot->cipher_key_bytes, error)) < 0 ||
        (result = hash_check(keyslot->stripe_hash, error)) < 0)
        return result;
    if (cipher.kind == CIPHER_AUTHENTICATED)
        return error_set(error, ENOTSUP, "%s is not supported in a keyslot", cipher.name);
    if (keyslot->key_bytes > VOLUME_MAX_KEY_BYTES)
        return error_set(error, ENOTSUP, "a key of %u bytes is above the limit of %d",
                         keyslot->key_bytes, VOLUME_MAX_KEY_BYTES);
    return kdf_check(&keyslot->kdf, error);
}

int keyslot_open(const struct luks_keyslot *keyslot, struct store *store,
                 const struct secret *passphrase, struct secret **key, struct error *error)
{
    size_t bytes = key_area_material_bytes(keyslot->key_bytes);
    int64_t store_bytes = store_size(store);
    if (store_bytes >= 0 && keyslot->offset_bytes + bytes > (uint64_t)store_bytes)
        return damaged(error, "it is cut short");
    auto_free uint8_t *material = malloc(bytes);
    if (!material)
        return error_no_memory(error);
    int result = store_read(store, material, bytes, keyslot->offset_bytes);
    if (result < 0)
        return error_system(error, result, "it cannot be read");
    /* No passphrase is to blame for that. */
    if (key_area_is_erased(material, bytes))
        return damaged(error, "it is damaged: part of it has been erased");

    auto_clear(splitter_clear) struct splitter splitter = { 0 };
    if ((result = splitter_start(&splitter, keyslot, passphrase, error)) < 0)
        return result;
    for (size_t at = 0; at < bytes; at += LUKS_UNIT_BYTES)
        if (sector_cipher_decrypt(splitter.cipher, splitter.sector->data, material + at,
                                  at / LUKS_UNIT_BYTES, 1) < 0 ||
            !absorb(&splitter, at, NULL))
            return error_no_memory(error);
    *key = TAKE(splitter.sum);
    return 0;
}

struct luks_keyslot keyslot_new(size_t key_bytes)
{
    return (struct luks_keyslot){
        .cipher = NEW_CIPHER,
        .cipher_key_bytes = NEW_CIPHER_KEY_BYTES,
        .key_bytes = key_bytes,
        .area_bytes = round_up(key_area_material_bytes(key_bytes), LUKS2_AREA_ALIGNMENT),
    };
}

int keyslot_seal(struct luks_keyslot *keyslot, const struct kdf_request *request,
                 const struct secret *key, const struct secret *passphrase, uint8_t **made,
                 struct error *error)
{
    int result = request ? kdf_choose(&keyslot->kdf, request, keyslot->cipher_key_bytes, error) : 0;
    if (result < 0)
        return result;
    if (request)
        memcpy(keyslot->stripe_hash, keyslot->kdf.hash, sizeof keyslot->stripe_hash);
    else
        randombytes_buf(keyslot->kdf.salt, keyslot->kdf.salt_bytes = SALT_BYTES);
    auto_free uint8_t *material = calloc(1, keyslot->area_bytes);
    if (!material)
        return error_no_memory(error);

    auto_clear(splitter_clear) struct splitter splitter = { 0 };
    if ((result = splitter_start(&splitter, keyslot, passphrase, error)) < 0)
        return result;
    for (size_t at = 0; at < keyslot->area_bytes; at += LUKS_UNIT_BYTES) {
        randombytes_buf(splitter.sector->data, LUKS_UNIT_BYTES);
        if (!absorb(&splitter, at, key) ||
            sector_cipher_encrypt(splitter.cipher, material + at, splitter.sector->data,
                                  at / LUKS_UNIT_BYTES, 1) < 0)
            return error_no_memory(error);
    }
    *made = TAKE(material);
    return 0;
}

int keyslot_write(const struct luks_keyslot *keyslot, const uint8_t *material, struct store *store,
                  const struct secret *passphrase, const struct secret *key, struct error *error)
{
    auto_release(secret_free) struct secret *found = NULL;
    int result = key_area_write(store, material, keyslot->area_bytes, keyslot->offset_bytes, error);
    if (result < 0)
        return result;
    if (keyslot_open(keyslot, store, passphrase, &found, error) < 0)
        return error_prefix(error, "the new keyslot");
    if (sodium_memcmp(found->data, key->data, key->bytes) == 0)
        return 0;
    return error_set(error, EIO,
                     "the new keyslot does not open when read back" HINT
                     "nothing was changed; test this machine's memory and the disk");
}

int digest_new(struct luks_digest *digest, const char *hash_name, const struct secret *key,
               struct error *error)
{
    auto_release(EVP_MD_free) EVP_MD *hash = NULL;
    int result = hash_fetch(&hash, hash_name, error);
    if (result < 0)
        return result;
    /* The key is random, so more iterations would slow only its owner. */
    *digest = (struct luks_digest){
        .kdf = { .type = "pbkdf2",
                 .iterations = KDF_MIN_PBKDF2_ITERATIONS,
                 .salt_bytes = SALT_BYTES },
        .value_bytes = EVP_MD_get_size(hash),
    };
    TEXT_COPY(digest->kdf.hash, hash_name);
    randombytes_buf(digest->kdf.salt, SALT_BYTES);
    struct secret value = { .data = digest->value, .bytes = digest->value_bytes };
    return kdf_derive(&digest->kdf, key, &value, error);
}

int digest_verify(const struct luks_digest *digest, const struct secret *key, struct error *error)
{
    uint8_t found[LUKS_MAX_DIGEST_BYTES];
    struct secret value = { .data = found, .bytes = digest->value_bytes };
    int result = kdf_check(&digest->kdf, error);
    if (result < 0 || (result = kdf_derive(&digest->kdf, key, &value, error)) < 0)
        return result;
    if (sodium_memcmp(found, digest->value, value.bytes) != 0)
        return error_set(error, EKEYREJECTED, "the key does not belong to this volume");
    return 0;
}
