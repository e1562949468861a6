/* XChaCha in portable C. */
#pragma once

#include "crypto/hbsh_ops.h"

void xchacha_set_key(struct xchacha_key *key, const uint8_t bytes[32], unsigned rounds);

/* XOR the stream from its start. out equals in or does not overlap it. */
void xchacha_xor(const struct xchacha_key *key, const uint8_t nonce[24], uint8_t *out,
                 const uint8_t *in, size_t bytes);

/* hbsh_ops.xchacha_xor */
void xchacha_xor_portable(const struct xchacha_key *key, const uint8_t (*nonces)[16],
                          const struct spans *messages);
