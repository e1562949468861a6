/* What a SIMD kernel supplies to HBSH, the construction behind Adiantum and HPolyC.
 *
 * Every call works on a batch of equally long messages, so that the serial steps of one message
 * can run beside those of the others. */
#pragma once

#include <stdalign.h>
#include <stddef.h>
#include <stdint.h>

#define HBSH_MAX_BATCH 16
#define NH_CHUNK_BYTES 1024
#define NH_KEY_WORDS 268

/* Message i is the `bytes` bytes, zero or more, at in + i * stride_bytes. Its result goes to the
 * same place in out, which equals in or does not overlap it. Hashes read in and ignore out. */
struct spans {
    const uint8_t *in;
    uint8_t *out;
    size_t stride_bytes;
    size_t bytes;
    size_t count; /* 1 to HBSH_MAX_BATCH */
};

struct xchacha_key {
    uint32_t words[8];
    unsigned rounds; /* 8, 12 or 20 */
};

struct poly1305_key {
    uint8_t r[16];                    /* clamped */
    alignas(64) uint8_t tables[1024]; /* the SIMD kernel's own: powers of r */
};

struct nhpoly1305_key {
    struct poly1305_key poly1305;
    alignas(64) uint32_t nh[NH_KEY_WORDS];
    alignas(64) uint8_t tables[4352]; /* the SIMD kernel's own: the NH key in its lanes' order */
};

/* Digests are little-endian and reduced modulo 2^128. Any member may be null: the portable code
 * then takes that step, and it uses no tables. */
struct hbsh_ops {
    /* Fill in the tables from the rest of the key. prepare_poly1305 is called on every Poly1305
     * key, that of an nhpoly1305_key included, before prepare_nh. */
    void (*prepare_poly1305)(struct poly1305_key *key);
    void (*prepare_nh)(struct nhpoly1305_key *key);

    /* digests[i] = Poly1305(prefixes[i] || message i), without a mask. Adiantum hashes a sector's
     * tweak as a prefix with an empty message; HPolyC hashes tweak and message together. */
    void (*poly1305)(const struct poly1305_key *key, const uint8_t (*prefixes)[48],
                     const struct spans *messages, uint8_t (*digests)[16]);

    /* digests[i] = Poly1305(NH(message i)). The length is a multiple of 16. */
    void (*nhpoly1305)(const struct nhpoly1305_key *key, const struct spans *messages,
                       uint8_t (*digests)[16]);

    /* XOR message i with the XChaCha stream whose nonce is nonces[i], a byte 1 and seven zeroes. */
    void (*xchacha_xor)(const struct xchacha_key *key, const uint8_t (*nonces)[16],
                        const struct spans *messages);

    /* xchacha_xor, and nhpoly1305 of its result, in one pass. The length is a multiple of 16.
     * Where this is null, the two run one after the other. */
    void (*xchacha_xor_nhpoly1305)(const struct xchacha_key *key, const uint8_t (*nonces)[16],
                                   const struct nhpoly1305_key *hash_key,
                                   const struct spans *messages, uint8_t (*digests)[16]);
};
