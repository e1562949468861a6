/* Cipher names: ours, cryptsetup's and the kernel's. Only what is on our list parses. */
#pragma once

#include "base/error.h"
#include "crypto/aead.h"
#include "volume/cipher_spec_narrow.h"
#include "volume/spec.h"

enum cipher_kind {
    CIPHER_WIDE,
    CIPHER_NARROW,
    CIPHER_AUTHENTICATED,
};

struct cipher_spec {
    enum cipher_kind kind;
    const struct cipher *wide; /* for CIPHER_WIDE */
    struct narrow_spec narrow; /* for CIPHER_NARROW */
    const struct aead *aead;   /* for CIPHER_AUTHENTICATED */
    uint64_t iv_mask;
    size_t key_bytes; /* of a new volume's key */
    bool in_dm_crypt;
    const char *name;                         /* the short one: "adiantum", "aes-xts" */
    char luks_name[VOLUME_CIPHER_NAME_BYTES]; /* the one spelling that a new header gets */
};

/* Returns 0, or -ENOTSUP with a message that names the cipher. */
int cipher_spec_parse(struct cipher_spec *spec, const char *text, struct error *error);

/* The same for a user's choice of a new cipher: those that are only opened are refused too. */
int cipher_spec_parse_new(struct cipher_spec *spec, const char *text, struct error *error);

/* Returns 0, or -ENOTSUP if the cipher has no key of that size. */
int cipher_spec_check_key(const struct cipher_spec *spec, size_t key_bytes, struct error *error);

/* The short names that users choose from, the default first; then NULL. */
const char *cipher_spec_name_at(size_t index);
