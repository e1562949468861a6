/* The Protected IV framework: section 4.3 of Terashima, "Tweakable Ciphers: Constructions and
 * Applications". It makes a wide-block cipher of a tweakable block cipher F and a stream V:
 *
 *     IV = F(T || X_R, X_L);   Y_R = V(IV, X_R);   Y_L = F(T || Y_R, IV)
 *
 * Every F here first hashes its long tweak to a digest. */
#pragma once

#include "crypto/modes/modes.h"
#include "crypto/wide.h"

#define PIV_MAX_MESSAGE_BYTES 4096

union piv_digest {
    uint64_t words[8];
    uint8_t bytes[64];
};

/* The first member of a PIV cipher's state. */
struct piv_state {
    struct wide_state wide;
    const struct piv_parts *parts;
    struct mode_ops ops;
};

struct piv_parts {
    /* The digest of T || right. */
    void (*hash)(const void *state, const uint8_t tweak[WIDE_TWEAK_BYTES], const uint8_t *right,
                 size_t bytes, union piv_digest *digest);

    /* F or its inverse, in place, on one left part for each digest. */
    void (*fixed)(const void *state, enum direction direction, const union piv_digest *digests,
                  uint8_t (*lefts)[WIDE_MAX_NARROW_BYTES], size_t count);

    /* V, which is its own inverse. */
    void (*variable)(const void *state, const uint8_t *iv, uint8_t *out, const uint8_t *in,
                     size_t bytes);

    /* Optional: variable, and hash of its result, in one pass. Returns false if it did nothing. */
    bool (*variable_and_hash)(const void *state, const uint8_t *iv,
                              const uint8_t tweak[WIDE_TWEAK_BYTES], uint8_t *out,
                              const uint8_t *in, size_t bytes, union piv_digest *digest);
};

/* Begin a state, and fill subkeys with AES-CTR under the key, from the counter identifier || 0.
 * Returns 0, or -EINVAL unless the key has 16 or 32 bytes. */
int piv_start(struct piv_state *state, const struct piv_parts *parts,
              const struct simd_kernel *simd, const uint8_t *key, size_t key_bytes,
              uint8_t identifier, uint8_t *subkeys, size_t subkey_bytes);

/* wide_ops.crypt */
void piv_crypt(const void *state, enum direction direction, const struct wide_batch *batch);
