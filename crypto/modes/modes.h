/* The portable members of struct mode_ops, and the streams' last partial blocks. */
#pragma once

#include "crypto/mode_ops.h"
#include "crypto/simd_kernel.h"

/* A SIMD kernel's table, with the portable code wherever a required step is missing. */
struct mode_ops mode_ops_of(const struct simd_kernel *simd);

/* As ops->ctr_add and ops->ctr_masked, for any number of bytes. */
void ctr_add_bytes(const struct mode_ops *ops, const struct aes_key *key, struct u128 counter,
                   uint8_t *out, const uint8_t *in, size_t bytes);
void ctr_masked_bytes(const struct mode_ops *ops, const struct masked_counter *counter,
                      uint8_t *out, const uint8_t *in, size_t bytes);

/* The portable hashes, from vhash.c and carryless.c. */
void nh64_portable(const uint64_t *key, size_t passes, const uint8_t *data, size_t block_count,
                   struct u128 *sums);
void vhash_portable(const struct vhash_key *key, const uint8_t *data, size_t vhash_block_count,
                    struct u128 sums[2]);
void polyhash_portable(const uint8_t (*factors)[16], const uint8_t *blocks, size_t block_count,
                       uint8_t sum[16]);
void clhash_portable(const struct clhash_key *key, const struct block_run runs[CLHASH_RUNS],
                     uint8_t digest[16]);
