/* What an authenticated cipher supplies; aead.c is written over it. */
#pragma once

#include "crypto/aead.h"
#include "crypto/wide.h"

#define AEAD_MAX_BATCH HBSH_MAX_BATCH

/* Messages whose parts are equally long. Headers are adjacent. */
struct aead_batch {
    struct spans texts;
    const struct aead_entry *entries;
    const uint8_t *headers;
    size_t header_bytes, nonce_bytes, tag_bytes;
};

/* The first member of every authenticated cipher's state. */
struct aead_state {
    const struct aead *aead;
};

/* All return 0, or -EINVAL for a length that the cipher does not define. Sectors are defined. */
struct aead_ops {
    size_t min_nonce_bytes, min_tag_bytes;

    /* The state is zeroed. */
    int (*set_key)(void *state, const struct aead *aead, const struct simd_kernel *simd,
                   const uint8_t *key, size_t key_bytes);

    /* Encrypting writes the tags to results. Decrypting reads the entries' tags, and writes a
     * result whose first tag_bytes are zero if and only if the message is intact. */
    int (*crypt)(const void *state, enum direction direction, const struct aead_batch *batch,
                 uint8_t (*results)[AEAD_TAG_BYTES]);
};
