/* What a SIMD kernel supplies for AES-128, AES-192 and AES-256. */
#pragma once

#include <stdalign.h>
#include <stddef.h>
#include <stdint.h>

struct aes_key {
    alignas(64) uint8_t round_keys[15][16]; /* FIPS 197's key schedule */
    unsigned rounds;
    const struct aes_ops *ops;
    alignas(64) uint8_t tables[2048]; /* the SIMD kernel's own: inverse or bit-sliced round keys */
};

/* out equals in or does not overlap it. */
struct aes_ops {
    /* Fill in the tables from the round keys. */
    void (*prepare)(struct aes_key *key);
    void (*encrypt)(const struct aes_key *key, uint8_t *out, const uint8_t *in, size_t block_count);
    void (*decrypt)(const struct aes_key *key, uint8_t *out, const uint8_t *in, size_t block_count);
};
