/* AES-OTR, version 3. Figure 1 of Minematsu, "Parallelizable Rate-1 Authenticated Encryption from
 * Pseudorandom Functions", with the masks that the designer corrected after Bost and Sanders. */
#pragma once

#include "crypto/aead.h"
#include "crypto/bytes.h"

/* Volumes use aead_otr, which processes the header in parallel. */
extern const struct aead aead_otr, aead_otr_serial;

/* Multiply by x, modulo x^128 + x^7 + x^2 + x + 1. */
static inline struct u128 otr_double(struct u128 a)
{
    return (struct u128){ a.low << 1 ^ (0x87 & -(a.high >> 63)), a.high << 1 | a.low >> 63 };
}

static inline struct u128 otr_triple(struct u128 a)
{
    return u128_xor(otr_double(a), a);
}
