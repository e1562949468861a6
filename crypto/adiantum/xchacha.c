#include "crypto/adiantum/xchacha.h"

#include "crypto/bytes.h"

static inline uint32_t rotate(uint32_t word, unsigned bits)
{
    return word << bits | word >> (32 - bits);
}

static inline void quarter_round(uint32_t x[16], unsigned a, unsigned b, unsigned c, unsigned d)
{
    x[a] += x[b];
    x[d] = rotate(x[d] ^ x[a], 16);
    x[c] += x[d];
    x[b] = rotate(x[b] ^ x[c], 12);
    x[a] += x[b];
    x[d] = rotate(x[d] ^ x[a], 8);
    x[c] += x[d];
    x[b] = rotate(x[b] ^ x[c], 7);
}

static inline void permute(uint32_t x[16], unsigned rounds)
{
    for (unsigned round = 0; round < rounds; round += 2) {
        quarter_round(x, 0, 4, 8, 12);
        quarter_round(x, 1, 5, 9, 13);
        quarter_round(x, 2, 6, 10, 14);
        quarter_round(x, 3, 7, 11, 15);
        quarter_round(x, 0, 5, 10, 15);
        quarter_round(x, 1, 6, 11, 12);
        quarter_round(x, 2, 7, 8, 13);
        quarter_round(x, 3, 4, 9, 14);
    }
}

/* The state of the first block: its key is HChaCha of the first 16 bytes of the nonce. */
static void start(uint32_t state[16], const struct xchacha_key *key, const uint8_t nonce[24])
{
    static const uint32_t constants[4] = { 0x61707865, 0x3320646e, 0x79622d32, 0x6b206574 };
    memcpy(state, constants, sizeof constants);
    memcpy(state + 4, key->words, sizeof key->words);
    for (size_t i = 0; i < 4; i++)
        state[12 + i] = load_le32(nonce + 4 * i);
    permute(state, key->rounds);

    memcpy(state + 4, state, 16);
    memcpy(state + 8, state + 12, 16);
    memcpy(state, constants, sizeof constants);
    state[12] = state[13] = 0;
    state[14] = load_le32(nonce + 16);
    state[15] = load_le32(nonce + 20);
}

static void xor_stream_block(const uint32_t state[16], unsigned rounds, uint8_t *out,
                             const uint8_t *in)
{
    uint32_t x[16];
    for (size_t i = 0; i < 16; i++)
        x[i] = state[i];
    permute(x, rounds);
    for (size_t i = 0; i < 16; i++)
        store_le32(out + 4 * i, load_le32(in + 4 * i) ^ (x[i] + state[i]));
}

void xchacha_set_key(struct xchacha_key *key, const uint8_t bytes[32], unsigned rounds)
{
    for (size_t i = 0; i < 8; i++)
        key->words[i] = load_le32(bytes + 4 * i);
    key->rounds = rounds;
}

void xchacha_xor(const struct xchacha_key *key, const uint8_t nonce[24], uint8_t *out,
                 const uint8_t *in, size_t bytes)
{
    uint32_t state[16];
    start(state, key, nonce);
    for (; bytes >= 64; bytes -= 64, in += 64, out += 64) {
        xor_stream_block(state, key->rounds, out, in);
        state[13] += ++state[12] == 0;
    }
    if (bytes) {
        uint8_t last[64] = { 0 };
        memcpy(last, in, bytes);
        xor_stream_block(state, key->rounds, last, last);
        memcpy(out, last, bytes);
    }
}

void xchacha_xor_portable(const struct xchacha_key *key, const uint8_t (*nonces)[16],
                          const struct spans *messages)
{
    uint8_t nonce[24] = { [16] = 1 };
    for (size_t i = 0; i < messages->count; i++) {
        size_t at = i * messages->stride_bytes;
        memcpy(nonce, nonces[i], 16);
        xchacha_xor(key, nonce, messages->out + at, messages->in + at, messages->bytes);
    }
}
