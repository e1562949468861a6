/* One thing to time: a cipher of ours or of OpenSSL's, on requests of one shape. */
#pragma once

#include "crypto/aead.h"

enum {
    BUFFER_BYTES = 128 * 1024,
    MIN_SECTOR_BYTES = 512,
    MAX_SECTOR_BYTES = 4096,
};

#define DIRECTIONS 2

struct subject {
    const char *cipher;
    size_t key_bytes;
    size_t sector_bytes;
    size_t sectors_per_call;

    /* Process one call's sectors, the first of which has that number. Returns false if the cipher
     * reports a failure. */
    bool (*call)(struct subject *subject, enum direction direction, uint8_t *out, const uint8_t *in,
                 size_t sector);
    void *state[DIRECTIONS];
    struct aead_entry entries[BUFFER_BYTES / MIN_SECTOR_BYTES];
};

/* Each sets call and state, which last until the program ends. They return false for a cipher or
 * a size of key that they lack. */
bool subject_start_ours(struct subject *subject, const struct simd_kernel *simd,
                        const uint8_t *key);

/* With whole_calls, OpenSSL runs as one endless message, without a nonce or a tag for each sector.
 */
bool subject_start_peer(struct subject *subject, bool whole_calls, const uint8_t *key);
