/* Encode-then-encipher (chapter 5 of Terashima, "Tweakable Ciphers: Constructions and
 * Applications"): authenticated encryption from any wide-block cipher.
 *
 * The tweak is the nonce, the header, a byte 0x80 and zeroes up to a multiple of 16 bytes. The
 * cipher's bulk is the text. The last 16 bytes of its narrow part are zeroes going in, and the tag
 * coming out; a longer narrow part starts with the first bytes of the text. */
#pragma once

#include "crypto/aead_ops.h"

/* An aead with these ops has its `struct cipher` as the variant. */
extern const struct aead_ops encode_encipher_ops;

#define ENCODE_ENCIPHER_STATE_BYTES(cipher_state_bytes)                                            \
    (CIPHER_STATE_ALIGNMENT + (cipher_state_bytes))
