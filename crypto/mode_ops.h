/* What a SIMD kernel supplies to VCV, TCT1, TCT2, RIV and OTR: their loops over one message.
 *
 * Any member may be null. The portable code then takes that step, and runs its AES on the SIMD
 * kernel's aes_ops, many blocks a call.
 *
 * Data has any alignment, and out equals in or does not overlap it. Counts may be zero. Counters
 * and masks are as secret as keys: no branch may depend on a carry. */
#pragma once

#include "crypto/aes_ops.h"
#include "crypto/bytes.h"

#define VHASH_BLOCK_BYTES 128
#define CLHASH_BLOCK_BYTES 1024
#define CLHASH_RUNS 4
#define CLHASH_TEXT_RUN 2

/* Block i of the stream, from 0, is computed as
 *
 *     x = (first + i, in 16 little-endian bytes) ^ masks[0]
 *     x = AES(keys[0], x) ^ masks[1]
 *     x = AES(keys[1], x) ^ masks[2]      unless keys[1] is null
 *
 * That is RIV's XOR-CTR, and TCTR over LRW or LRW2. Both keys have the same size. */
struct masked_counter {
    const struct aes_key *keys[2];
    uint64_t first; /* public */
    alignas(16) uint8_t masks[3][16];
};

/* The keys of VHASH-128. Its second pass shifts the NH key by two words. */
struct vhash_key {
    alignas(64) uint64_t nh[VHASH_BLOCK_BYTES / 8 + 2];
    struct u128 polynomial[2];
    uint64_t inner_product[2][2];
};

/* The keys of RIV's two-pass CLHASH, as little-endian words. */
struct clhash_key {
    alignas(64) uint64_t clnh[CLHASH_BLOCK_BYTES / 8 + 2];
    uint64_t polynomial[2][2];
    uint64_t final[2][2];
    uint64_t length[2];
};

/* A part of a hash's input. */
struct block_run {
    const uint8_t *data;
    size_t block_count; /* of 16 bytes */
};

/* OTR between two pairs of blocks. */
struct otr_progress {
    alignas(16) uint8_t mask[16]; /* L, big-endian: the next pair's rounds use L and 3L */
    uint8_t checksum[16];         /* the XOR of each pair's second block of plaintext */
};

struct mode_ops {
    /* XOR with AES(counter), AES(counter + 1) and so on: 128 bits, enciphered as big-endian. */
    void (*ctr_add)(const struct aes_key *key, struct u128 counter, uint8_t *out, const uint8_t *in,
                    size_t block_count);

    /* XOR with the stream of a masked_counter. */
    void (*ctr_masked)(const struct masked_counter *counter, uint8_t *out, const uint8_t *in,
                       size_t block_count);

    /* For each pass p, and each block i with little-endian words a and b, add
     * (a + key[2i + 2p]) * (b + key[2i + 2p + 1]) to sums[p]. There are 2 or 4 passes. */
    void (*nh64)(const uint64_t *key, size_t passes, const uint8_t *data, size_t block_count,
                 struct u128 *sums);

    /* VHASH's first two layers on whole blocks of VHASH_BLOCK_BYTES. For each block and pass p,
     * sums[p] = vhash_step(sums[p], key->polynomial[p], NH of the block); see modes/vhash.h. Any
     * number that is congruent to that modulo 2^127 - 1 will do. */
    void (*vhash)(const struct vhash_key *key, const uint8_t *data, size_t vhash_block_count,
                  struct u128 sums[2]);

    /* ctr_add, and vhash of its result, in one pass. Where this is null, the two run in turn. */
    void (*ctr_add_vhash)(const struct aes_key *key, struct u128 counter,
                          const struct vhash_key *hash_key, uint8_t *out, const uint8_t *in,
                          size_t vhash_block_count, struct u128 sums[2]);

    /* XOR into sum the products of block i and factor i, all little-endian, modulo
     * x^128 + x^7 + x^2 + x + 1. modes/carryless_core.h builds this and the next. */
    void (*polyhash)(const uint8_t (*factors)[16], const uint8_t *blocks, size_t block_count,
                     uint8_t sum[16]);

    /* Both passes of CLHASH, start to end, over the runs joined together. */
    void (*clhash)(const struct clhash_key *key, const struct block_run runs[CLHASH_RUNS],
                   uint8_t digest[16]);

    /* ctr_masked with one key into the text run, whose data is out, and clhash, in one pass. Where
     * this is null, the two run in turn. */
    void (*ctr_masked_clhash)(const struct masked_counter *counter, const struct clhash_key *key,
                              const struct block_run runs[CLHASH_RUNS], uint8_t *out,
                              const uint8_t *in, uint8_t digest[16]);

    /* For each pair: C1 = AES(L ^ M1) ^ M2;  C2 = AES(3L ^ C1) ^ M1;  checksum ^= M2;  L = 2L.
     * A message's last pair has its own rules, so a sector brings 15, 31, 63 or 127 pairs. */
    void (*otr_encrypt)(const struct aes_key *key, struct otr_progress *progress, uint8_t *out,
                        const uint8_t *in, size_t pair_count);
    void (*otr_decrypt)(const struct aes_key *key, struct otr_progress *progress, uint8_t *out,
                        const uint8_t *in, size_t pair_count);
};
