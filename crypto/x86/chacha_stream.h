/* XChaCha's steps. HChaCha runs across the messages of a batch, the stream across one message's
 * blocks. */
#pragma once

#include "crypto/x86/chacha_core.h"

enum {
    BLOCK_BYTES = 64,
    CHUNK_BYTES = WORDS32 * BLOCK_BYTES
};

static const uint32_t sigma[4] = { 0x61707865, 0x3320646e, 0x79622d32, 0x6b206574 };

/* subkeys[w][i] = word w of HChaCha(key, nonces[i]), for up to WORDS32 nonces. */
NOINLINE void derive_subkeys(const struct xchacha_key *key, const uint8_t (*nonces)[16],
                             size_t count, uint32_t subkeys[8][WORDS32])
{
    vec x[16];
    UNROLLED
    for (unsigned i = 0; i < 12; i++)
        x[i] = vec_splat32(i < 4 ? sigma[i] : key->words[i - 4]);
    UNROLLED
    for (unsigned i = 0; i < 4; i++) {
        vec gathered = vec_zero();
        UNROLLED
        for (unsigned lane = 0; lane < LANES; lane++) {
            size_t index = 4 * lane + i;
            gathered = vec_with_lane(gathered, lane, lane_load(nonces[index < count ? index : 0]));
        }
        x[12 + i] = gathered;
    }
    vec_transpose_words(&x[12]);
    UNROLLED
    for (unsigned quarter = 0; quarter < 4; quarter++)
        quarter_round(x, quarter, false);
    later_rounds(x, key->rounds);
    UNROLLED
    for (unsigned i = 0; i < 8; i++)
        vec_store(subkeys[i], x[i < 4 ? i : 8 + i]);
}

/* The same for one nonce, a row to a vector: a quarter of the instructions. */
INLINE void derive_one_subkey(const struct xchacha_key *key, const uint8_t nonce[16],
                              uint32_t subkeys[8][WORDS32])
{
    vec x[16];
    x[0] = vec_splat_lane(lane_load(sigma));
    x[4] = vec_splat_lane(lane_load(key->words));
    x[8] = vec_splat_lane(lane_load(key->words + 4));
    x[12] = vec_splat_lane(lane_load(nonce));
    /* Row 1 is the last to be ready, so the other three turn instead. */
    for (unsigned round = 0; round < key->rounds; round += 2) {
        quarter_round(x, 0, false);
        x[0] = MM(shuffle_epi32)(x[0], 0x93);
        x[12] = MM(shuffle_epi32)(x[12], 0x4e);
        x[8] = MM(shuffle_epi32)(x[8], 0x39);
        quarter_round(x, 0, false);
        x[0] = MM(shuffle_epi32)(x[0], 0x39);
        x[12] = MM(shuffle_epi32)(x[12], 0x4e);
        x[8] = MM(shuffle_epi32)(x[8], 0x93);
    }
    UNROLLED
    for (unsigned i = 0; i < 4; i++) {
        subkeys[i][0] = ((__v4su)vec_lane(x[0], 0))[i];
        subkeys[4 + i][0] = ((__v4su)vec_lane(x[12], 0))[i];
    }
}

/* Call for each message of a batch in turn. Its subkey is then at index % WORDS32. */
INLINE void provide_subkey(const struct xchacha_key *key, const uint8_t (*nonces)[16], size_t count,
                           size_t index, uint32_t subkeys[8][WORDS32])
{
    if (index % WORDS32 == 0 && count - index == 1)
        derive_one_subkey(key, nonces[index], subkeys);
    else if (index % WORDS32 == 0)
        derive_subkeys(key, nonces + index, count - index, subkeys);
}

/* Only the first column sees the block counter, so the other three take their first round once a
 * message. */
struct stream {
    vec input[16];
    vec started[16];
};

INLINE void start_stream(struct stream *stream, const uint32_t subkeys[8][WORDS32], size_t index,
                         uint32_t first_block)
{
    static const uint32_t counters[16] = { 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15 };
    vec x[16];
    UNROLLED
    for (unsigned i = 0; i < 12; i++)
        x[i] = vec_splat32(i < 4 ? sigma[i] : subkeys[i - 4][index]);
    x[12] = MM(add_epi32)(vec_load(counters), vec_splat32(first_block));
    x[13] = x[15] = vec_zero();
    x[14] = vec_splat32(1);
    UNROLLED
    for (unsigned i = 4; i < 13; i++)
        stream->input[i] = x[i];
    UNROLLED
    for (unsigned quarter = 1; quarter < 4; quarter++)
        quarter_round(x, quarter, false);
    UNROLLED
    for (unsigned i = 0; i < 16; i++)
        stream->started[i] = x[i];
}

/* The next WORDS32 blocks, after their first round. */
INLINE void start_chunk(const struct stream *stream, vec x[16])
{
    UNROLLED
    for (unsigned i = 0; i < 16; i++)
        x[i] = stream->started[i];
    x[12] = stream->input[12];
    quarter_round(x, 0, false);
}

INLINE void advance_stream(struct stream *stream)
{
    stream->input[12] = MM(add_epi32)(stream->input[12], vec_splat32(WORDS32));
}

INLINE vec add_input(const struct stream *stream, vec word, unsigned index)
{
    if (index == 13 || index == 15)
        return word;
    if (index < 4 || index == 14)
        return MM(add_epi32)(word, vec_splat32(index < 4 ? sigma[index] : 1));
    return MM(add_epi32)(word, stream->input[index]);
}

/* Finish the blocks, put them in byte order, and XOR them onto a chunk: a whole one, or all but its
 * last 16 bytes. */
INLINE void xor_chunk(const struct stream *stream, vec x[16], uint8_t *out, const uint8_t *in,
                      bool whole)
{
    UNROLLED
    for (unsigned first = 0; first < 16; first += WORDS32) {
        UNROLLED
        for (unsigned i = first; i < first + WORDS32; i++)
            x[i] = add_input(stream, x[i], i);
        UNROLLED
        for (unsigned i = first; i < first + WORDS32; i += 4)
            vec_transpose_words(&x[i]);
        UNROLLED
        for (unsigned block = 0; block < 4; block++) {
            vec parts[LANES];
            UNROLLED
            for (unsigned lane = 0; lane < LANES; lane++)
                parts[lane] = x[first + 4 * lane + block];
            vec_transpose_lanes(parts);
            UNROLLED
            for (unsigned lane = 0; lane < LANES; lane++) {
                size_t at = (4 * lane + block) * BLOCK_BYTES + 4 * first;
                size_t lanes = at + VECTOR_BYTES < CHUNK_BYTES || whole ? LANES : LANES - 1;
                vec_store_lanes(out + at, parts[lane] ^ vec_load_lanes(in + at, lanes), lanes);
            }
        }
    }
}
