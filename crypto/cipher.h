/* The wide-block ciphers: tweakable, length-preserving, and pure functions of their input. */
#pragma once

#include "crypto/simd_kernel.h"

#include <stdint.h>

#define CIPHER_KEY_BYTES 32
#define CIPHER_STATE_ALIGNMENT 64

enum direction {
    ENCRYPT,
    DECRYPT,
};

/* Consecutive sectors. The tweak of sector i is (first_iv + i * iv_step) & iv_mask as 64
 * little-endian bits, and 24 zero bytes: dm-crypt's plain64, or plain with a 32-bit mask. */
struct sector_run {
    uint64_t first_iv;
    uint64_t iv_step;
    uint64_t iv_mask;
    size_t sector_bytes; /* a power of two, 512 to 4096 */
    size_t sector_count; /* any */
};

struct cipher {
    const char *name;      /* as --cipher takes it: "adiantum" */
    const char *luks_name; /* in a header, before the IV mode: "xchacha12,aes-adiantum" */
    bool in_dm_crypt;
    size_t state_bytes;

    /* Private to crypto/. */
    const struct wide_ops *ops;
    unsigned variant;      /* for ops->set_key */
    uint64_t known_answer; /* see self_test.c */
};

/* The table of ciphers, the default first; then NULL. */
const struct cipher *cipher_at(size_t index);

/* The cipher with that name, or NULL. */
const struct cipher *cipher_find(const char *name);

/* Expand a key into state: cipher->state_bytes of the caller's, aligned to
 * CIPHER_STATE_ALIGNMENT, which the caller wipes. Returns 0, or -EINVAL for a key of a size that
 * the cipher lacks; all take CIPHER_KEY_BYTES. */
int cipher_set_key(const struct cipher *cipher, const struct simd_kernel *simd, void *state,
                   const uint8_t *key, size_t key_bytes);

/* Thread-safe. Any alignment; out equals in or does not overlap it. */
void cipher_encrypt_sectors(const void *state, uint8_t *out, const uint8_t *in,
                            const struct sector_run *run);
void cipher_decrypt_sectors(const void *state, uint8_t *out, const uint8_t *in,
                            const struct sector_run *run);

/* One message of any length under any tweak. Returns 0, or -EINVAL for a length that the cipher
 * does not define. */
int cipher_encrypt(const void *state, uint8_t *out, const uint8_t *in, size_t bytes,
                   const uint8_t *tweak, size_t tweak_bytes);
int cipher_decrypt(const void *state, uint8_t *out, const uint8_t *in, size_t bytes,
                   const uint8_t *tweak, size_t tweak_bytes);

/* Check the cipher on this SIMD kernel against known answers, through the sector calls. state is
 * scratch space, as for cipher_set_key. */
bool cipher_self_test(const struct cipher *cipher, const struct simd_kernel *simd, void *state);
