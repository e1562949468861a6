/* HBSH's batch operations for 32-bit ARM without NEON, one message at a time.
 *
 * ChaCha and NH move their data with ldm and stm, which need whole words. Data that lies otherwise
 * goes through a buffer. */
#include "crypto/bytes.h"
#include "crypto/neon/tables.h"

#include <stdbool.h>

#define BLOCK_BYTES 64
#define BOUNCE_BYTES 1024

/* In assembly. Every count is at least 1, and only Poly1305's bytes may be unaligned. */

/* Advances the state's counter. out equals in or does not overlap it. */
void chacha_xor_armv6(uint32_t state[16], unsigned rounds, void *out, const void *in,
                      size_t block_count);

/* The pass that starts at key, and the one after it, over units of 16 bytes. */
void nh_two_passes_armv6(const uint32_t *key, const void *chunk, size_t unit_count,
                         uint32_t sums[4]);

/* The factors are prepare_poly1305's. The top bit, 0 or 1, is each block's 2^128. */
void poly1305_blocks_armv6(const uint8_t *factors, uint32_t sum[5], const void *blocks,
                           size_t block_count, uint32_t top_bit);
void poly1305_finish_armv6(const uint32_t sum[5], uint8_t digest[16]);

static bool is_aligned(const void *data)
{
    return (uintptr_t)data % sizeof(uint32_t) == 0;
}

/* Clear the 64 bytes below the caller's frame. Some of libc's memcpys save registers there, which
 * may hold a word of the text. */
static inline __attribute__((always_inline)) void wipe_below_frame(void)
{
#ifdef __arm__ /* the linter reads this file as the host's */
    __asm__ volatile(".rept 16; push {%0}; .endr; add sp, sp, #64" : : "r"(0) : "memory");
#endif
}

/* Column k of the product takes limb i of the sum times word k - i of r. Below word 0 they wrap
 * around: 2^128 is 5/4, and clamping makes those words multiples of 4. Limb 4 times word 0 is
 * column 4 by itself, since word 0 is no such multiple. */
static void prepare_poly1305(struct poly1305_key *key)
{
    uint8_t *factor = key->tables;
    for (size_t k = 0; k < 4; k++) {
        for (size_t i = 0; i < (k ? 5 : 4); i++, factor += 4) {
            const uint32_t word = load_le32(key->r + 4 * ((k - i) % 4));
            store_le32(factor, i > k ? word + word / 4 : word);
        }
    }
    memcpy(factor, key->r, 4);
}

static void poly1305(const struct poly1305_key *key, const uint8_t (*prefixes)[48],
                     const struct spans *messages, uint8_t (*digests)[16])
{
    const size_t tail_bytes = messages->bytes % 16, whole_bytes = messages->bytes - tail_bytes;
    uint32_t sum[5];

    for (size_t i = 0; i < messages->count; i++) {
        const size_t at = i * messages->stride_bytes;
        memset(sum, 0, sizeof sum);
        poly1305_blocks_armv6(key->tables, sum, prefixes[i], 3, 1);
        if (whole_bytes)
            poly1305_blocks_armv6(key->tables, sum, messages->in + at, whole_bytes / 16, 1);
        if (tail_bytes) {
            uint8_t last[16] = { 0 };
            memcpy(last, messages->in + at + whole_bytes, tail_bytes);
            last[tail_bytes] = 1;
            poly1305_blocks_armv6(key->tables, sum, last, 1, 0);
            explicit_bzero(last, sizeof last);
        }
        poly1305_finish_armv6(sum, digests[i]);
    }
    explicit_bzero(sum, sizeof sum);
}

static void hash_message(const struct nhpoly1305_key *key, const uint8_t *message, size_t bytes,
                         uint8_t digest[16])
{
    uint32_t bounce[NH_CHUNK_BYTES / 4];
    struct {
        uint32_t nh[8], sum[5];
    } hashes = { 0 };

    for (size_t at = 0; at < bytes; at += NH_CHUNK_BYTES) {
        const size_t chunk_bytes = min_size(bytes - at, NH_CHUNK_BYTES);
        const void *chunk = message + at;
        if (!is_aligned(chunk))
            chunk = memcpy(bounce, chunk, chunk_bytes);
        nh_two_passes_armv6(key->nh, chunk, chunk_bytes / 16, hashes.nh);
        nh_two_passes_armv6(key->nh + 8, chunk, chunk_bytes / 16, hashes.nh + 4);
        poly1305_blocks_armv6(key->poly1305.tables, hashes.sum, hashes.nh, 2, 1);
    }
    poly1305_finish_armv6(hashes.sum, digest);
    explicit_bzero(&hashes, sizeof hashes);
    if (!is_aligned(message))
        explicit_bzero(bounce, min_size(bytes, sizeof bounce));
}

static void nhpoly1305(const struct nhpoly1305_key *key, const struct spans *messages,
                       uint8_t (*digests)[16])
{
    for (size_t i = 0; i < messages->count; i++)
        hash_message(key, messages->in + i * messages->stride_bytes, messages->bytes, digests[i]);
}

/* The state of the first block. Its key is HChaCha: rows 0 and 3 of a block, less the state that
 * ChaCha added to them. */
static void start_stream(uint32_t state[16], const struct xchacha_key *key, const uint8_t nonce[16])
{
    static const uint32_t constants[4] = { 0x61707865, 0x3320646e, 0x79622d32, 0x6b206574 };
    static const uint32_t zeroes[16], last_row[4] = { 0, 0, 1, 0 };
    uint32_t block[16];

    memcpy(state, constants, sizeof constants);
    memcpy(state + 4, key->words, sizeof key->words);
    memcpy(state + 12, nonce, 16);
    chacha_xor_armv6(state, key->rounds, block, zeroes, 1);
    for (size_t i = 0; i < 4; i++) {
        state[4 + i] = block[i] - constants[i];
        state[8 + i] = block[12 + i] - load_le32(nonce + 4 * i);
    }
    memcpy(state + 12, last_row, sizeof last_row);
    explicit_bzero(block, sizeof block);
}

static void xor_message(const struct xchacha_key *key, const uint8_t nonce[16], uint8_t *out,
                        const uint8_t *in, size_t bytes)
{
    uint32_t state[16], bounce[BOUNCE_BYTES / 4];
    const size_t direct_blocks = is_aligned(in) && is_aligned(out) ? bytes / BLOCK_BYTES : 0;
    size_t most_blocks = 0;

    start_stream(state, key, nonce);
    if (direct_blocks)
        chacha_xor_armv6(state, key->rounds, out, in, direct_blocks);
    for (size_t at = direct_blocks * BLOCK_BYTES; at < bytes; at += sizeof bounce) {
        const size_t piece_bytes = min_size(bytes - at, sizeof bounce);
        const size_t block_count = (piece_bytes + BLOCK_BYTES - 1) / BLOCK_BYTES;
        memcpy(bounce, in + at, piece_bytes);
        chacha_xor_armv6(state, key->rounds, bounce, bounce, block_count);
        memcpy(out + at, bounce, piece_bytes);
        most_blocks = most_blocks ? most_blocks : block_count;
    }
    wipe_below_frame();
    explicit_bzero(bounce, most_blocks * BLOCK_BYTES);
    explicit_bzero(state, sizeof state);
}

/* A batch of 4096-byte sectors outgrows the level 1 cache, so each is hashed as soon as it is
 * written. Without a hash key this is the plain XOR. */
static void xchacha_xor_nhpoly1305(const struct xchacha_key *key, const uint8_t (*nonces)[16],
                                   const struct nhpoly1305_key *hash_key,
                                   const struct spans *messages, uint8_t (*digests)[16])
{
    for (size_t i = 0; i < messages->count; i++) {
        const size_t at = i * messages->stride_bytes;
        xor_message(key, nonces[i], messages->out + at, messages->in + at, messages->bytes);
        if (hash_key)
            hash_message(hash_key, messages->out + at, messages->bytes, digests[i]);
    }
}

static void xchacha_xor(const struct xchacha_key *key, const uint8_t (*nonces)[16],
                        const struct spans *messages)
{
    xchacha_xor_nhpoly1305(key, nonces, NULL, messages, NULL);
}

const struct hbsh_ops hbsh_ops_armv6 = {
    .prepare_poly1305 = prepare_poly1305,
    .poly1305 = poly1305,
    .nhpoly1305 = nhpoly1305,
    .xchacha_xor = xchacha_xor,
    .xchacha_xor_nhpoly1305 = xchacha_xor_nhpoly1305,
};
