/* XChaCha on messages of any length. */
#include "crypto/x86/chacha_stream.h"

/* Whole chunks, of which the last may lack 16 bytes, as a sector's does. The block counter has 32
 * bits, which is enough for the longest message. */
NOINLINE void xor_chunks(const uint32_t subkeys[8][WORDS32], size_t index, unsigned rounds,
                         uint32_t first_block, uint8_t *out, const uint8_t *in, size_t bytes)
{
    struct stream stream;
    start_stream(&stream, subkeys, index, first_block);
    for (size_t at = 0; at < bytes; at += CHUNK_BYTES) {
        vec x[16];
        start_chunk(&stream, x);
        later_rounds(x, rounds);
        xor_chunk(&stream, x, out + at, in + at, bytes - at >= CHUNK_BYTES);
        advance_stream(&stream);
    }
}

INLINE void xor_message(const uint32_t subkeys[8][WORDS32], size_t index, unsigned rounds,
                        uint8_t *out, const uint8_t *in, size_t bytes)
{
    size_t rest = bytes % CHUNK_BYTES == CHUNK_BYTES - 16 ? 0 : bytes % CHUNK_BYTES;
    size_t whole = bytes - rest;
    xor_chunks(subkeys, index, rounds, 0, out, in, whole);
    if (rest) {
        uint8_t last[CHUNK_BYTES] = { 0 };
        memcpy(last, in + whole, rest);
        xor_chunks(subkeys, index, rounds, whole / BLOCK_BYTES, last, last, CHUNK_BYTES);
        memcpy(out + whole, last, rest);
    }
}

NOINLINE void xor_messages(const struct xchacha_key *key, const uint8_t (*nonces)[16],
                           const struct spans *messages)
{
    uint32_t subkeys[8][WORDS32];
    for (size_t i = 0; i < messages->count; i++) {
        size_t at = i * messages->stride_bytes;
        provide_subkey(key, nonces, messages->count, i, subkeys);
        xor_message(subkeys, i % WORDS32, key->rounds, messages->out + at, messages->in + at,
                    messages->bytes);
    }
}

void EXPORTED(xchacha_xor)(const struct xchacha_key *key, const uint8_t (*nonces)[16],
                           const struct spans *messages)
{
#if VECTOR_BYTES == 64
    if (messages->bytes <= CHUNK_BYTES / 2) {
        x86_xchacha_xor_avx512vl(key, nonces, messages);
        return;
    }
#endif
    xor_messages(key, nonces, messages);
    wipe_stack(80);
}
