/* Adiantum's hash. */
#include "crypto/x86/nh_core.h"

void EXPORTED(prepare_nh)(struct nhpoly1305_key *key)
{
    vector_key *keys = (vector_key *)key->tables;
    for (size_t i = 0; i < CHUNK_VECTORS; i++)
        for (size_t pass = 0; pass < PASSES; pass++)
            keys[i][pass] = pair_factors(vec_load(key->nh + i * WORDS32 + 4 * pass));
}

NOINLINE void hash_messages(const struct nhpoly1305_key *key, const struct spans *messages,
                            uint8_t (*digests)[16])
{
    for (size_t i = 0; i < messages->count; i++) {
        const uint8_t *in = messages->in + i * messages->stride_bytes;
        struct poly_sum h = { 0 };
        for (size_t at = 0; at < messages->bytes; at += NH_CHUNK_BYTES) {
            vec sums[PASSES] = { 0 };
            fetch_next_page(in + at, NH_CHUNK_BYTES, false);
            add_bytes(sums, (const vector_key *)key->tables, in + at,
                      min_size(messages->bytes - at, NH_CHUNK_BYTES));
            absorb_sums(&h, key, sums);
        }
        poly_finish(h, digests[i]);
    }
}

void EXPORTED(nhpoly1305)(const struct nhpoly1305_key *key, const struct spans *messages,
                          uint8_t (*digests)[16])
{
    hash_messages(key, messages, digests);
    wipe_stack(256 / VECTOR_BYTES);
}
