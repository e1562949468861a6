/* The authenticated ciphers. */
#pragma once

#include "crypto/cipher.h"

#define AEAD_NONCE_BYTES 16
#define AEAD_TAG_BYTES 16

/* What is stored beside each sector's ciphertext. */
struct aead_entry {
    uint8_t nonce[AEAD_NONCE_BYTES];
    uint8_t tag[AEAD_TAG_BYTES];
};

/* Consecutive sectors. Each one's header (associated data) is its number, as 64 little-endian
 * bits. */
struct aead_run {
    uint64_t first_sector;
    size_t sector_bytes; /* a power of two, 512 to 4096 */
    size_t sector_count; /* any */
};

struct aead {
    const char *name;   /* as --cipher takes it: "adiantum-ae" */
    size_t key_bytes;   /* of a volume's key */
    size_t nonce_bytes; /* how much of an entry's nonce it uses; the rest must be zero */
    size_t state_bytes;

    /* Private to crypto/. */
    const struct aead_ops *ops;
    const void *variant;   /* for ops->set_key */
    uint64_t known_answer; /* see self_test.c */
};

/* One message of any length, with a header of any length. */
struct aead_message {
    const uint8_t *in;
    uint8_t *out; /* equals in or does not overlap it */
    size_t bytes;
    const uint8_t *header;
    size_t header_bytes;
    size_t nonce_bytes; /* how much of the entry's nonce counts */
    size_t tag_bytes;   /* and of its tag */
};

/* The table of authenticated ciphers, the default first; then NULL. */
const struct aead *aead_at(size_t index);

/* The cipher with that name, or NULL. */
const struct aead *aead_find(const char *name);

/* As cipher_set_key, but the size that each is sure to take is its own key_bytes. */
int aead_set_key(const struct aead *aead, const struct simd_kernel *simd, void *state,
                 const uint8_t *key, size_t key_bytes);

/* Encrypt sector i under entries[i].nonce, and fill in entries[i].tag.
 * Thread-safe. Any alignment; out equals in or does not overlap it. */
void aead_seal_sectors(const void *state, uint8_t *out, const uint8_t *in,
                       struct aead_entry *entries, const struct aead_run *run);

/* Decrypt and check. intact[i] tells whether sector i passed; one that did not is zeroed in out.
 * A nonce with a non-zero unused byte does not pass. */
void aead_open_sectors(const void *state, uint8_t *out, const uint8_t *in,
                       const struct aead_entry *entries, const struct aead_run *run, bool *intact);

/* Return 0, or -EINVAL for a length that the cipher does not define. A message that fails its check
 * gives -EBADMSG, and is zeroed in out. */
int aead_seal(const void *state, const struct aead_message *message, struct aead_entry *entry);
int aead_open(const void *state, const struct aead_message *message,
              const struct aead_entry *entry);

/* As cipher_self_test. */
bool aead_self_test(const struct aead *aead, const struct simd_kernel *simd, void *state);
