/* What the builds of this folder's files export to each other and to the table of SIMD kernels. The
 * headers of the tables give the contracts. */
#pragma once

#include "crypto/aes_ops.h"
#include "crypto/hbsh_ops.h"
#include "crypto/mode_ops.h"

#include <stdbool.h>

/* Declare x86_NAME_VARIANT as the function that a member of a table points to. */
#define DECLARE_OP(table, name, variant)                                                           \
    __typeof__(*((struct table *)0)->name) x86_##name##_##variant

#define DECLARE_VARIANT(variant)                                                                   \
    DECLARE_OP(hbsh_ops, prepare_poly1305, variant);                                               \
    DECLARE_OP(hbsh_ops, prepare_nh, variant);                                                     \
    DECLARE_OP(hbsh_ops, poly1305, variant);                                                       \
    DECLARE_OP(hbsh_ops, nhpoly1305, variant);                                                     \
    DECLARE_OP(hbsh_ops, xchacha_xor, variant);                                                    \
    DECLARE_OP(hbsh_ops, xchacha_xor_nhpoly1305, variant);                                         \
    DECLARE_OP(mode_ops, ctr_add, variant);                                                        \
    DECLARE_OP(mode_ops, ctr_masked, variant);                                                     \
    DECLARE_OP(mode_ops, nh64, variant);                                                           \
    DECLARE_OP(mode_ops, vhash, variant);                                                          \
    DECLARE_OP(mode_ops, ctr_add_vhash, variant);                                                  \
    DECLARE_OP(mode_ops, polyhash, variant);                                                       \
    DECLARE_OP(mode_ops, clhash, variant);                                                         \
    DECLARE_OP(mode_ops, ctr_masked_clhash, variant);                                              \
    DECLARE_OP(mode_ops, otr_encrypt, variant);                                                    \
    DECLARE_OP(mode_ops, otr_decrypt, variant);                                                    \
    extern const struct aes_ops x86_aes_hardware_##variant, x86_aes_permute_##variant

DECLARE_VARIANT(ssse3);
DECLARE_VARIANT(avx2);
DECLARE_VARIANT(vaes);
DECLARE_VARIANT(avx512);

/* AVX-512's instructions and registers at half its width: for messages that would not fill it, and
 * for VHASH. */
DECLARE_OP(hbsh_ops, xchacha_xor, avx512vl);
DECLARE_OP(mode_ops, nh64, avx512vl);
DECLARE_OP(mode_ops, vhash, avx512vl);
