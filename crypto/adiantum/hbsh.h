/* HBSH: hash, block cipher, stream cipher, hash. From Crowley and Biggers, "Adiantum:
 * length-preserving encryption for entry-level processors". */
#pragma once

#include "crypto/aes_ops.h"
#include "crypto/wide.h"

struct hbsh_state {
    struct wide_state wide;
    struct hbsh_ops ops; /* the SIMD kernel's, with the portable code in its gaps */
    bool uses_nh;        /* Adiantum, not HPolyC */
    struct xchacha_key stream_key;
    struct aes_key block_key;
    struct poly1305_key tweak_key;  /* Adiantum's K_T; all of HPolyC's K_H */
    struct nhpoly1305_key bulk_key; /* Adiantum's K_L and K_N */
};

/* A SIMD kernel's table, with the portable code wherever a required step is missing. */
struct hbsh_ops hbsh_ops_of(const struct simd_kernel *simd);

extern const struct cipher cipher_adiantum;
