/* A block cipher in a mode, from a library, for sector_cipher_narrow.c. */
#pragma once

#include "base/secret.h"
#include "volume/cipher_spec_narrow.h"

enum block_direction {
    BLOCK_ENCRYPT,
    BLOCK_DECRYPT,
};

/* A context holds the expanded key, in locked memory, and the IV: threads cannot share one. */
struct block_library {
    const char *name;
    /* The context is the caller's to close even after a failure. */
    int (*open)(void **context, struct block_mode mode, const struct secret *key,
                struct error *error);
    /* count messages in a row, each of that many bytes in whole blocks, and with the next block of
     * ivs; that is NULL for ECB. Does not allocate. */
    bool (*apply)(void *context, enum block_direction direction, uint8_t *out, const uint8_t *in,
                  size_t bytes, size_t count, const uint8_t *ivs);
    /* Wipes the key. */
    void (*close)(void *context);
};

extern const struct block_library openssl_library; /* AES, but for XTS with 192-bit keys */
extern const struct block_library gcrypt_library;
extern const struct block_library nettle_library; /* only Twofish with 192-bit keys */

/* ESSIV's key: the hash of the data's key. */
int gcrypt_hash_key(struct secret **digest, const struct essiv_hash *hash, const struct secret *key,
                    struct error *error);
