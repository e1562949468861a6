/* What a wide-block cipher supplies; cipher.c and adiantum/encode_encipher.c are written over it.
 *
 * Each of ours splits a message in two: a narrow part of fixed size, which goes through a block
 * cipher, and the bulk, which goes through a stream cipher. The parts need not be adjacent. */
#pragma once

#include "crypto/cipher.h"
#include "crypto/hbsh_ops.h"

#define WIDE_MAX_BATCH HBSH_MAX_BATCH
#define WIDE_TWEAK_BYTES 32
#define WIDE_MAX_NARROW_BYTES 32

/* A byte string in up to three pieces. Unused pieces are empty. */
struct pieces {
    const uint8_t *data[3];
    size_t bytes[3];
};

static inline size_t pieces_bytes(const struct pieces *pieces)
{
    return pieces->bytes[0] + pieces->bytes[1] + pieces->bytes[2];
}

struct wide_batch {
    struct spans narrow, bulk; /* of the same count */
    /* One tweak a message. Where null, there is one message, and odd_tweak is its tweak. */
    const uint8_t (*tweaks)[WIDE_TWEAK_BYTES];
    const struct pieces *odd_tweak;
};

/* The first member of every cipher's state. */
struct wide_state {
    const struct wide_ops *ops;
};

struct wide_ops {
    size_t narrow_bytes;
    bool narrow_first; /* where the narrow part lies in a whole message */
    uint64_t max_bulk_bytes;
    bool any_tweak; /* if not, tweaks have WIDE_TWEAK_BYTES, or 16 and are extended with zeroes */

    /* The state is zeroed. Returns 0 or -EINVAL. */
    int (*set_key)(void *state, const struct cipher *cipher, const struct simd_kernel *simd,
                   const uint8_t *key, size_t key_bytes);
    void (*crypt)(const void *state, enum direction direction, const struct wide_batch *batch);
};

/* Transform the one message of a batch under a tweak of any length, which replaces the batch's.
 * Returns 0, or -EINVAL for a length that the cipher does not define. */
int wide_crypt_one(const void *state, enum direction direction, struct wide_batch batch,
                   const struct pieces *tweak);
