/* The Poly1305 hash, without the MAC's mask, in portable C. */
#pragma once

#include "crypto/hbsh_ops.h"

/* A hash in progress. Numbers are five limbs of 26 bits. */
struct poly1305 {
    uint32_t r[5];
    uint32_t sum[5];
    uint8_t pending[16];
    size_t pending_bytes;
};

/* Clamps r. The tables are the SIMD kernel's to fill. */
void poly1305_set_key(struct poly1305_key *key, const uint8_t r[16]);

void poly1305_start(struct poly1305 *hash, const struct poly1305_key *key);
void poly1305_add(struct poly1305 *hash, const uint8_t *data, size_t bytes);
void poly1305_finish(struct poly1305 *hash, uint8_t digest[16]);

/* hbsh_ops.poly1305 */
void poly1305_portable(const struct poly1305_key *key, const uint8_t (*prefixes)[48],
                       const struct spans *messages, uint8_t (*digests)[16]);
