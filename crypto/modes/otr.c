#include "crypto/modes/otr.h"

#include "crypto/aead_ops.h"
#include "crypto/aes/aes.h"
#include "crypto/modes/modes.h"

#include <errno.h>

#define HEADER_GROUP_BLOCKS 16

struct otr_state {
    struct aead_state aead;
    struct mode_ops ops;
    bool serial;
    struct u128 gamma; /* E(0) */
    struct aes_key aes;
};

static struct u128 encipher(const struct otr_state *state, struct u128 value)
{
    uint8_t block[16];
    store_be128(block, value);
    aes_encrypt(&state->aes, block, block, 1);
    return load_be128(block);
}

/* A block of up to 16 bytes, with 10* padding if it is partial. */
static struct u128 load_padded(const uint8_t *data, size_t bytes)
{
    if (bytes == 8) /* a sector's header */
        return (struct u128){ .high = load_be64(data), .low = 1ULL << 63 };
    if (bytes == 16)
        return load_be128(data);
    uint8_t block[16] = { 0 };
    memcpy(block, data, bytes);
    block[bytes] = 0x80;
    return load_be128(block);
}

/* XOR up to 16 bytes with the start of a block. */
static void xor_partial(uint8_t *out, const uint8_t *in, struct u128 pad, size_t bytes)
{
    uint8_t block[16];
    store_be128(block, pad);
    xor_bytes(out, in, block, bytes);
}

/* These two take a header's blocks but the last, and return what the last is XORed with before it
 * is enciphered to give TA. */
static struct u128 parallel_header(const struct otr_state *state, const uint8_t *header,
                                   size_t block_count, bool last_is_full)
{
    struct u128 mask = state->gamma, sum = { 0 };
    for (size_t done = 0; done < block_count; done += HEADER_GROUP_BLOCKS) {
        size_t count = min_size(block_count - done, HEADER_GROUP_BLOCKS);
        uint8_t blocks[HEADER_GROUP_BLOCKS][16];
        for (size_t i = 0; i < count; i++, mask = otr_double(mask))
            store_be128(blocks[i], u128_xor(mask, load_be128(header + 16 * (done + i))));
        aes_encrypt(&state->aes, blocks, blocks, count);
        for (size_t i = 0; i < count; i++)
            sum = u128_xor(sum, load_be128(blocks[i]));
    }
    mask = otr_triple(mask);
    return u128_xor(sum, last_is_full ? otr_triple(mask) : mask);
}

static struct u128 serial_header(const struct otr_state *state, const uint8_t *header,
                                 size_t block_count, bool last_is_full)
{
    struct u128 mask = otr_double(state->gamma), chain = { 0 };
    for (size_t i = 0; i < block_count; i++)
        chain = encipher(state, u128_xor(chain, load_be128(header + 16 * i)));
    return u128_xor(chain, last_is_full ? otr_double(mask) : mask);
}

static void authenticate_headers(const struct otr_state *state, const struct aead_batch *batch,
                                 uint8_t (*header_tags)[16])
{
    if (!batch->header_bytes) {
        memset(header_tags, 0, 16 * batch->texts.count);
        return;
    }
    size_t block_count = (batch->header_bytes - 1) / 16;
    size_t last_bytes = batch->header_bytes - 16 * block_count;
    for (size_t i = 0; i < batch->texts.count; i++) {
        const uint8_t *header = batch->headers + i * batch->header_bytes;
        struct u128 sum = state->serial
                              ? serial_header(state, header, block_count, last_bytes == 16)
                              : parallel_header(state, header, block_count, last_bytes == 16);
        store_be128(header_tags[i],
                    u128_xor(sum, load_padded(header + 16 * block_count, last_bytes)));
    }
    aes_encrypt(&state->aes, header_tags, header_tags, batch->texts.count);
}

/* The tag's bits modulo 128 in seven bits, zeroes, a one, and the nonce. */
static void format_nonce(uint8_t block[16], const struct aead_batch *batch, size_t i)
{
    memset(block, 0, 16);
    memcpy(block + 16 - batch->nonce_bytes, batch->entries[i].nonce, batch->nonce_bytes);
    block[0] = batch->tag_bytes * 8 % 128 << 1;
    block[15 - batch->nonce_bytes] |= 1;
}

/* The last pair, whose second block may be partial and is therefore the first to be encrypted.
 * Returns its part of the checksum. */
static struct u128 crypt_last_pair(const struct otr_state *state, enum direction direction,
                                   struct u128 mask, uint8_t *out, const uint8_t *in,
                                   size_t last_bytes)
{
    struct u128 first = load_be128(in), z, padded;
    if (direction == ENCRYPT) {
        z = encipher(state, u128_xor(mask, first));
        xor_partial(out + 16, in + 16, z, last_bytes);
        padded = load_padded(out + 16, last_bytes);
        first = u128_xor(first, encipher(state, u128_xor(otr_triple(mask), padded)));
    } else {
        padded = load_padded(in + 16, last_bytes);
        first = u128_xor(first, encipher(state, u128_xor(otr_triple(mask), padded)));
        z = encipher(state, u128_xor(mask, first));
        xor_partial(out + 16, in + 16, z, last_bytes);
    }
    store_be128(out, first);
    return u128_xor(z, padded);
}

/* A last block without a partner. Returns its part of the checksum. */
static struct u128 crypt_single(const struct otr_state *state, enum direction direction,
                                struct u128 mask, uint8_t *out, const uint8_t *in, size_t bytes)
{
    struct u128 before = load_padded(in, bytes);
    xor_partial(out, in, encipher(state, mask), bytes);
    return direction == ENCRYPT ? before : load_padded(out, bytes);
}

/* Transform a text, from its first mask. Returns what is enciphered to give TE. */
static struct u128 crypt_text(const struct otr_state *state, enum direction direction,
                              struct otr_progress *progress, uint8_t *out, const uint8_t *in,
                              size_t bytes)
{
    size_t pair_count = bytes ? (bytes - 1) / 32 : 0, at = 32 * pair_count, rest = bytes - at;
    if (direction == ENCRYPT)
        state->ops.otr_encrypt(&state->aes, progress, out, in, pair_count);
    else
        state->ops.otr_decrypt(&state->aes, progress, out, in, pair_count);

    struct u128 mask = load_be128(progress->mask), sum = load_be128(progress->checksum);
    if (rest > 16) {
        sum = u128_xor(sum, crypt_last_pair(state, direction, mask, out + at, in + at, rest - 16));
        mask = otr_triple(mask);
    } else {
        sum = u128_xor(sum, crypt_single(state, direction, mask, out + at, in + at, rest));
    }

    /* 5 L* after a partial or empty last block, 7 L* after a full one. */
    sum = u128_xor(sum, otr_triple(otr_triple(mask)));
    return bytes && bytes % 16 == 0 ? u128_xor(sum, otr_double(mask)) : sum;
}

static int otr_crypt(const void *opaque, enum direction direction, const struct aead_batch *batch,
                     uint8_t (*results)[AEAD_TAG_BYTES])
{
    const struct otr_state *state = opaque;
    const struct spans texts = batch->texts;
    alignas(64) uint8_t deltas[AEAD_MAX_BATCH][16], header_tags[AEAD_MAX_BATCH][16];

    for (size_t i = 0; i < texts.count; i++)
        format_nonce(deltas[i], batch, i);
    authenticate_headers(state, batch, header_tags);
    aes_encrypt(&state->aes, deltas, deltas, texts.count);

    for (size_t i = 0; i < texts.count; i++) {
        struct otr_progress progress = { 0 };
        memcpy(progress.mask, deltas[i], 16);
        if (state->serial) {
            xor_block(progress.mask, progress.mask, header_tags[i]);
            store_be128(progress.mask, otr_double(load_be128(progress.mask)));
        }
        size_t at = i * texts.stride_bytes;
        store_be128(results[i], crypt_text(state, direction, &progress, texts.out + at,
                                           texts.in + at, texts.bytes));
    }
    aes_encrypt(&state->aes, results, results, texts.count);

    for (size_t i = 0; i < texts.count; i++) {
        if (!state->serial)
            xor_block(results[i], results[i], header_tags[i]);
        if (direction == DECRYPT)
            xor_block(results[i], results[i], batch->entries[i].tag);
    }
    return 0;
}

static int set_key(void *opaque, const struct aead *aead, const struct simd_kernel *simd,
                   const uint8_t *key, size_t key_bytes)
{
    struct otr_state *state = opaque;
    if (key_bytes != 16 && key_bytes != 24 && key_bytes != 32)
        return -EINVAL;
    state->ops = mode_ops_of(simd);
    state->serial = aead == &aead_otr_serial;
    aes_set_key(&state->aes, simd, key, key_bytes);
    state->gamma = encipher(state, (struct u128){ 0 });
    return 0;
}

static const struct aead_ops ops = {
    .min_nonce_bytes = 1,
    .min_tag_bytes = 4,
    .set_key = set_key,
    .crypt = otr_crypt,
};

const struct aead aead_otr = {
    .name = "otr",
    .key_bytes = 16,
    .nonce_bytes = 15,
    .state_bytes = sizeof(struct otr_state),
    .ops = &ops,
    .known_answer = 0xe2f056938387d440,
};

const struct aead aead_otr_serial = {
    .name = "otr-serial",
    .key_bytes = 16,
    .nonce_bytes = 15,
    .state_bytes = sizeof(struct otr_state),
    .ops = &ops,
    .known_answer = 0x76b99f4cdc8972dc,
};
