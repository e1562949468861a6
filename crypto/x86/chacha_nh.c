/* XChaCha, with NH of each chunk of its result between the rounds of the next.
 *
 * ChaCha's four chains of dependent steps leave some of a wide core's vector slots empty. NH has no
 * such chains, and fills them in part: with AVX2 on Zen 5, Adiantum takes about 7% less time. */
#include "crypto/x86/chacha_stream.h"
#include "crypto/x86/nh_core.h"

enum {
    SLICES = 8, /* the fewest rounds that a key may ask for */
    SLICE_BYTES = CHUNK_BYTES / SLICES,
    SLICE_VECTORS = SLICE_BYTES / VECTOR_BYTES,
};

_Static_assert(NH_CHUNK_BYTES % CHUNK_BYTES == 0, "NH's chunks end where ChaCha's do");

/* What is written and not yet hashed. It lies within one of NH's chunks. */
struct backlog {
    const uint8_t *next, *end;
    const vector_key *key;
};

/* ChaCha needs every register, so the sums stay in memory, and are fetched one at a time. */
INLINE void hash_slice(vec sums[PASSES], struct backlog *backlog)
{
    if (__builtin_expect(backlog->next == backlog->end, false))
        return;
    vec message[SLICE_VECTORS];
    UNROLLED
    for (size_t i = 0; i < SLICE_VECTORS; i++)
        message[i] = pair_factors(vec_load(backlog->next + i * VECTOR_BYTES));
    fetch_next_page(backlog->next, SLICE_BYTES, true);
    UNROLLED
    for (unsigned pass = 0; pass < PASSES; pass++) {
        __asm__ volatile("" : "+m"(sums[pass]));
        vec sum = sums[pass];
        UNROLLED
        for (size_t i = 0; i < SLICE_VECTORS; i++)
            add_pass(&sum, message[i], backlog->key[i][pass], pass);
        sums[pass] = sum;
        __asm__ volatile("" : "+m"(sums[pass]));
    }
    backlog->next += SLICE_BYTES;
    backlog->key += SLICE_VECTORS;
}

/* As later_rounds, clearing a backlog of up to one chunk. */
INLINE void later_rounds_and_hash(vec x[16], unsigned rounds, vec sums[PASSES],
                                  struct backlog *backlog)
{
    vec word8 = x[8];
    for (;;) {
        hash_slice(sums, backlog);
        whole_round(x, &word8, true);
        hash_slice(sums, backlog);
        rounds -= 2;
        if (rounds == 0)
            break;
        whole_round(x, &word8, false);
    }
    x[8] = word8;
}

INLINE void start_hash_chunk(const struct nhpoly1305_key *key, vec sums[PASSES],
                             struct backlog *backlog)
{
    backlog->key = (const vector_key *)key->tables;
    UNROLLED
    for (unsigned pass = 0; pass < PASSES; pass++)
        sums[pass] = vec_zero();
}

/* Whole chunks, of which the last may lack 16 bytes. */
NOINLINE void xor_and_hash(const uint32_t subkeys[8][WORDS32], size_t index, unsigned rounds,
                           const struct nhpoly1305_key *key, uint8_t *out, const uint8_t *in,
                           size_t bytes, uint8_t digest[16])
{
    struct stream stream;
    struct poly_sum h = { 0 };
    struct backlog backlog = { .next = out };
    vec sums[PASSES];
    start_hash_chunk(key, sums, &backlog);
    start_stream(&stream, subkeys, index, 0);
    for (size_t at = 0; at < bytes; at += CHUNK_BYTES) {
        vec x[16];
        backlog.end = out + at;
        start_chunk(&stream, x);
        later_rounds_and_hash(x, rounds, sums, &backlog);
        xor_chunk(&stream, x, out + at, in + at, bytes - at >= CHUNK_BYTES);
        advance_stream(&stream);
        if (at && at % NH_CHUNK_BYTES == 0) {
            absorb_sums(&h, key, sums);
            start_hash_chunk(key, sums, &backlog);
        }
    }
    vec in_registers[PASSES] = { sums[0], sums[1], sums[2], sums[3] };
    add_bytes(in_registers, backlog.key, backlog.next, out + bytes - backlog.next);
    absorb_sums(&h, key, in_registers);
    poly_finish(h, digest);
}

NOINLINE void xor_messages(const struct xchacha_key *key, const uint8_t (*nonces)[16],
                           const struct nhpoly1305_key *hash_key, const struct spans *messages,
                           uint8_t (*digests)[16])
{
    uint32_t subkeys[8][WORDS32];
    for (size_t i = 0; i < messages->count; i++) {
        size_t at = i * messages->stride_bytes;
        provide_subkey(key, nonces, messages->count, i, subkeys);
        xor_and_hash(subkeys, i % WORDS32, key->rounds, hash_key, messages->out + at,
                     messages->in + at, messages->bytes, digests[i]);
    }
}

void EXPORTED(xchacha_xor_nhpoly1305)(const struct xchacha_key *key, const uint8_t (*nonces)[16],
                                      const struct nhpoly1305_key *hash_key,
                                      const struct spans *messages, uint8_t (*digests)[16])
{
    if (messages->bytes > CHUNK_BYTES && -messages->bytes % CHUNK_BYTES <= 16) {
        xor_messages(key, nonces, hash_key, messages, digests);
        wipe_stack(80);
        return;
    }
    struct spans result = *messages;
    result.in = result.out;
    EXPORTED(xchacha_xor)(key, nonces, messages);
    EXPORTED(nhpoly1305)(hash_key, &result, digests);
}
