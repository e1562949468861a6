/* Deriving keys from passphrases: Argon2id, Argon2i and PBKDF2. */
#pragma once

#include "base/error.h"
#include "base/secret.h"

#define KDF_MAX_SALT_BYTES 64
#define KDF_MIN_PBKDF2_ITERATIONS 1000

/* Each is some minutes of a fast core, and hundreds of times what cryptsetup picks. */
#define KDF_MAX_PBKDF2_ITERATIONS 1000000000
#define KDF_MAX_ARGON2_WORK_KIB (UINT64_C(1) << 30) /* memory times passes */

/* As a header states it; nothing here is trusted before kdf_check. */
struct kdf {
    char type[33];
    char hash[33];       /* for PBKDF2 */
    uint32_t iterations; /* Argon2's passes */
    uint32_t memory_kib; /* for Argon2, like lanes */
    uint32_t lanes;
    size_t salt_bytes;
    uint8_t salt[KDF_MAX_SALT_BYTES];
};

/* How to derive a new keyslot's key. Zero or null picks the default, which fits a 512 MB board. */
struct kdf_request {
    const char *type; /* "argon2id", "argon2i" or "pbkdf2" */
    const char *hash;
    uint32_t time_ms;
    uint32_t iterations; /* instead of calibrating by time */
    uint32_t memory_kib; /* calibration may lower it, as cryptsetup's does */
    uint32_t lanes;
};

bool kdf_is_argon2(const struct kdf *kdf);
bool kdf_is_pbkdf2(const struct kdf *kdf);

/* Returns 0; -ENOMEM if it needs more memory than there is now; or -ENOTSUP. */
int kdf_check(const struct kdf *kdf, struct error *error);

/* How many threads kdf_derive will use. */
uint32_t kdf_threads(const struct kdf *kdf);

/* Fill key, after kdf_check. */
int kdf_derive(const struct kdf *kdf, const struct secret *passphrase, struct secret *key,
               struct error *error);

/* -EINVAL names what is wrong with a request. */
int kdf_request_check(const struct kdf_request *request, struct error *error);

/* Turn a request into parameters and a fresh salt, timing this machine if need be. */
int kdf_choose(struct kdf *kdf, const struct kdf_request *request, size_t key_bytes,
               struct error *error);
