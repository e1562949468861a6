/* AES (FIPS 197) on a SIMD kernel's instructions, or else bit-sliced. Constant-time either way. */
#pragma once

#include "crypto/aes_ops.h"
#include "crypto/cipher.h"

/* key_bytes is 16, 24 or 32. */
void aes_set_key(struct aes_key *key, const struct simd_kernel *simd, const uint8_t *bytes,
                 size_t key_bytes);

static inline void aes_encrypt(const struct aes_key *key, void *out, const void *in,
                               size_t block_count)
{
    key->ops->encrypt(key, out, in, block_count);
}

static inline void aes_crypt(const struct aes_key *key, enum direction direction, void *out,
                             const void *in, size_t block_count)
{
    (direction == ENCRYPT ? key->ops->encrypt : key->ops->decrypt)(key, out, in, block_count);
}
