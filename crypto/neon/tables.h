/* The operation tables that ARM's SIMD kernels are made of, and the parts that they take from other
 * files. */
#pragma once

#include "crypto/aes_ops.h"
#include "crypto/hbsh_ops.h"
#include "crypto/mode_ops.h"

extern const struct hbsh_ops hbsh_ops_armv6;
extern const struct hbsh_ops hbsh_ops_neon;
extern const struct aes_ops aes_ops_neon;
extern const struct aes_ops aes_ops_armv8;
extern const struct mode_ops mode_ops_neon;
extern const struct mode_ops mode_ops_armv8;

/* Constant-time AES for a lone block, where bit-slicing would waste seven eighths of its work. */
void aes_lookup_encrypt_neon(const struct aes_key *key, uint8_t out[16], const uint8_t in[16]);
void aes_lookup_decrypt_neon(const struct aes_key *key, uint8_t out[16], const uint8_t in[16]);

/* The members of struct mode_ops that multiply integers, which both tables share. */
void nh64_neon(const uint64_t *key, size_t passes, const uint8_t *data, size_t block_count,
               struct u128 *sums);
void vhash_neon(const struct vhash_key *key, const uint8_t *data, size_t vhash_block_count,
                struct u128 sums[2]);
