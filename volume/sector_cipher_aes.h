/* AES-XTS and AES-CBC-ESSIV over sectors, through OpenSSL. Only sector_cipher.c calls this. */
#pragma once

#include "base/secret.h"
#include "volume/cipher_spec.h"

struct aes_sectors;

enum aes_sectors_direction {
    AES_SECTORS_ENCRYPT,
    AES_SECTORS_DECRYPT,
};

/* The caller has checked the key's size. */
int aes_sectors_new(struct aes_sectors **aes, enum cipher_kind kind, const struct secret *key,
                    struct error *error);
void aes_sectors_free(struct aes_sectors *aes);
DEFINE_RELEASE(struct aes_sectors *, aes_sectors_free);

/* Thread-safe; does not allocate. Returns 0 or -EIO. */
int aes_sectors_apply(struct aes_sectors *aes, enum aes_sectors_direction direction, uint8_t *out,
                      const uint8_t *in, const struct sector_run *run);
