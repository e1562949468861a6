/* The narrow-block ciphers, and the kernel's names for them. Only cipher_spec.c calls this. */
#pragma once

#include "base/error.h"

#include <stdbool.h>
#include <stddef.h>

#define NARROW_BLOCK_BYTES 16
#define NARROW_MAX_KEY_BYTES 32 /* of a block cipher; XTS takes two */

enum block_cipher {
    BLOCK_AES,
    BLOCK_SERPENT,
    BLOCK_TWOFISH,
};

enum chaining {
    CHAINING_XTS,
    CHAINING_CBC,
    CHAINING_ECB, /* only for ESSIV's one block */
};

struct block_mode {
    enum block_cipher cipher;
    enum chaining chaining;
};

struct essiv_hash {
    const char *name; /* the kernel's */
    int gcrypt_id;
    size_t bytes; /* the kernel's hash is that much of libgcrypt's */
};

/* The IV is the sector's number, or with benbi its first block's. ESSIV encrypts either. */
struct narrow_spec {
    struct block_mode mode;
    bool benbi;
    const struct essiv_hash *essiv; /* or NULL */
};

/* Read the name of an algorithm in the kernel's crypto API, such as "xts(aes)" or
 * "essiv(cbc(serpent),sha256)". Returns whether we have it. */
bool narrow_spec_parse(struct narrow_spec *spec, const char *algorithm);

/* "aes-xts", or "serpent-cbc-essiv". */
const char *narrow_spec_name(const struct narrow_spec *spec);

/* The shortest spelling that dm-crypt takes. iv_mode says how the sectors are counted. */
void narrow_spec_spell(const struct narrow_spec *spec, const char *iv_mode, char *text,
                       size_t text_bytes);

/* Returns 0, or -ENOTSUP with the sizes that there are. */
int narrow_spec_check_key(const struct narrow_spec *spec, size_t key_bytes, struct error *error);
