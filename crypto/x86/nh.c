/* Adiantum's hash: Poly1305 over NH.
 *
 * NH multiplies word 0 of each 16-byte unit by word 2, and word 1 by word 3. One shuffle puts the
 * factors side by side for all four passes; the key is stored in that order. */
#include "crypto/x86/poly1305_scalar.h"

enum {
    PASSES = 4,
    CHUNK_VECTORS = NH_CHUNK_BYTES / VECTOR_BYTES,
    UNROLLED_VECTORS = 4,
};

typedef vec vector_key[PASSES];

_Static_assert(CHUNK_VECTORS * sizeof(vector_key) <= sizeof((struct nhpoly1305_key *)0)->tables,
               "the shuffled key fits");

INLINE vec pair_factors(vec units)
{
    return MM(shuffle_epi32)(units, 0xd8);
}

void EXPORTED(prepare_nh)(struct nhpoly1305_key *key)
{
    vector_key *keys = (vector_key *)key->tables;
    for (size_t i = 0; i < CHUNK_VECTORS; i++)
        for (size_t pass = 0; pass < PASSES; pass++)
            keys[i][pass] = pair_factors(vec_load(key->nh + i * WORDS32 + 4 * pass));
}

INLINE void add_units(vec sums[PASSES], const vector_key key, const uint8_t *in, size_t units)
{
    vec message = pair_factors(vec_load_lanes(in, units));
    UNROLLED
    for (unsigned pass = 0; pass < PASSES; pass++) {
        vec factors = MM(add_epi32)(message, vec_load_lanes(&key[pass], units));
        vec second = pass % 2 ? MM(srli_epi64)(factors, 32) : MM(shuffle_epi32)(factors, 0xf5);
        sums[pass] = vec_add64(sums[pass], MM(mul_epu32)(factors, second));
        vec_settle(&sums[pass]);
    }
}

INLINE void hash_chunk(const struct nhpoly1305_key *key, const uint8_t *in, size_t bytes,
                       uint64_t hash[PASSES])
{
    const vector_key *next = (const vector_key *)key->tables;
    vec sums[PASSES] = { 0 };
    for (size_t steps = bytes / VECTOR_BYTES / UNROLLED_VECTORS; steps; steps--) {
        UNROLLED
        for (unsigned i = 0; i < UNROLLED_VECTORS; i++, in += VECTOR_BYTES)
            add_units(sums, *next++, in, LANES);
    }
    for (size_t left = bytes / VECTOR_BYTES % UNROLLED_VECTORS; left; left--, in += VECTOR_BYTES)
        add_units(sums, *next++, in, LANES);
    if (bytes / 16 % LANES)
        add_units(sums, *next, in, bytes / 16 % LANES);
    lane_store(hash, vec_sum_words(sums[0], sums[1]));
    lane_store(hash + 2, vec_sum_words(sums[2], sums[3]));
}

void EXPORTED(nhpoly1305)(const struct nhpoly1305_key *key, const struct spans *messages,
                          uint8_t (*digests)[16])
{
    for (size_t i = 0; i < messages->count; i++) {
        const uint8_t *in = messages->in + i * messages->stride_bytes;
        struct poly_sum h = { 0 };
        for (size_t at = 0; at < messages->bytes; at += NH_CHUNK_BYTES) {
            size_t left = messages->bytes - at;
            uint64_t hash[PASSES];
            hash_chunk(key, in + at, left < NH_CHUNK_BYTES ? left : NH_CHUNK_BYTES, hash);
            poly_block(&h, &key->poly1305, hash[0], hash[1]);
            poly_block(&h, &key->poly1305, hash[2], hash[3]);
        }
        poly_finish(h, digests[i]);
    }
}
