/* Adiantum's NH (32-bit words, stride 2, four passes) in portable C. */
#pragma once

#include "crypto/hbsh_ops.h"

/* Hash up to NH_CHUNK_BYTES, padded with zeroes to a multiple of 16. */
void nh_chunk(const uint32_t key[NH_KEY_WORDS], const uint8_t *data, size_t bytes,
              uint8_t digest[32]);

/* hbsh_ops.nhpoly1305, for any length. */
void nhpoly1305_portable(const struct nhpoly1305_key *key, const struct spans *messages,
                         uint8_t (*digests)[16]);
