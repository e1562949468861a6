/* RIV over CLHASH and AES-128: Algorithm 3 of Abed, Forler, List, Lucks and Wenzel, "RIV for Robust
 * Authenticated Encryption".
 *
 *     IV = EHE(1, N, H, M);   C = XOR-CTR(IV, M);   T = EHE(2, N, H, C) ^ IV */
#include "crypto/aead_ops.h"
#include "crypto/aes/aes.h"
#include "crypto/modes/modes.h"

#include <errno.h>

#define KEY_BYTES 16

enum domain {
    PLAINTEXT = 1,
    CIPHERTEXT = 2,
};

struct riv_state {
    struct aead_state aead;
    struct mode_ops ops;
    struct aes_key aes;
    struct clhash_key hash_key;
};

static const uint8_t *take_words(uint64_t *words, size_t bytes, const uint8_t *from)
{
    for (size_t i = 0; i < bytes / 8; i++)
        words[i] = load_le64(from + 8 * i);
    return from + bytes;
}

static int set_key(void *opaque, const struct aead *aead, const struct simd_kernel *simd,
                   const uint8_t *key, size_t key_bytes)
{
    struct riv_state *state = opaque;
    struct clhash_key *hash = &state->hash_key;
    if (key_bytes != aead->key_bytes)
        return -EINVAL;
    state->ops = mode_ops_of(simd);

    uint8_t subkeys[71 * 16] = { 0 };
    aes_set_key(&state->aes, simd, key, KEY_BYTES);
    state->ops.ctr_masked(&(struct masked_counter){ .keys = { &state->aes } }, subkeys, subkeys,
                          sizeof subkeys / 16);

    aes_set_key(&state->aes, simd, subkeys, KEY_BYTES);
    const uint8_t *next = take_words(hash->clnh, sizeof hash->clnh, subkeys + KEY_BYTES);
    next = take_words((uint64_t *)hash->polynomial, sizeof hash->polynomial, next);
    next = take_words((uint64_t *)hash->final, sizeof hash->final, next);
    take_words(hash->length, sizeof hash->length, next);
    for (size_t pass = 0; pass < 2; pass++)
        hash->polynomial[pass][1] &= UINT64_MAX >> 2;
    explicit_bzero(subkeys, sizeof subkeys);
    return 0;
}

/* Pad what follows the whole blocks, if anything does, with zeroes. Returns the number of
 * blocks that it takes. */
static size_t pad_rest(uint8_t block[16], const uint8_t *data, size_t bytes)
{
    if (bytes % 16 == 0)
        return 0;
    memset(block, 0, 16);
    if (bytes == 8) /* a sector's header */
        memcpy(block, data, 8);
    else
        memcpy(block, data + bytes - bytes % 16, bytes % 16);
    return 1;
}

/* ENCODE(domain, N, H, text), without a copy of the header or the text. */
struct encoding {
    alignas(32) uint8_t middle[2][16], end[2][16];
    struct block_run runs[CLHASH_RUNS];
};

static void encode(struct encoding *encoding, enum domain domain, const struct aead_batch *batch,
                   size_t i, const uint8_t *text)
{
    const uint8_t *header = batch->headers + i * batch->header_bytes;
    size_t bytes = batch->texts.bytes;

    size_t middle_count = pad_rest(encoding->middle[0], header, batch->header_bytes);
    if (batch->nonce_bytes)
        memcpy(encoding->middle[middle_count++], batch->entries[i].nonce, AEAD_NONCE_BYTES);
    size_t end_count = pad_rest(encoding->end[0], text, bytes);
    struct u128 lengths = { .high = (uint64_t)domain << 60 | batch->header_bytes, .low = bytes };
    store_be128(encoding->end[end_count++], lengths);

    encoding->runs[0] = (struct block_run){ header, batch->header_bytes / 16 };
    encoding->runs[1] = (struct block_run){ (uint8_t *)encoding->middle, middle_count };
    encoding->runs[CLHASH_TEXT_RUN] = (struct block_run){ text, bytes / 16 };
    encoding->runs[3] = (struct block_run){ (uint8_t *)encoding->end, end_count };
}

static void hash(const struct riv_state *state, enum domain domain, const struct aead_batch *batch,
                 size_t i, const uint8_t *text, uint8_t digest[16])
{
    struct encoding encoding;
    encode(&encoding, domain, batch, i, text);
    state->ops.clhash(&state->hash_key, encoding.runs, digest);
}

/* XOR-CTR on message i, from the enciphered IV, and the hash of the result. */
static void stream_and_hash(const struct riv_state *state, enum domain domain,
                            const struct aead_batch *batch, size_t i, const uint8_t base[16],
                            uint8_t digest[16])
{
    const uint8_t *in = batch->texts.in + i * batch->texts.stride_bytes;
    uint8_t *out = batch->texts.out + i * batch->texts.stride_bytes;
    struct masked_counter counter = { .keys = { &state->aes } };
    memcpy(counter.masks[0], base, 16);

    if (state->ops.ctr_masked_clhash && batch->texts.bytes % 16 == 0) {
        struct encoding encoding;
        encode(&encoding, domain, batch, i, out);
        state->ops.ctr_masked_clhash(&counter, &state->hash_key, encoding.runs, out, in, digest);
    } else {
        ctr_masked_bytes(&state->ops, &counter, out, in, batch->texts.bytes);
        hash(state, domain, batch, i, out, digest);
    }
}

/* Decrypting has the same shape: IV = EHE(2, N, H, C) ^ T, and EHE(1, N, H, M) ^ IV must be zero.
 */
static int riv_crypt(const void *opaque, enum direction direction, const struct aead_batch *batch,
                     uint8_t (*results)[AEAD_TAG_BYTES])
{
    const struct riv_state *state = opaque;
    const struct spans texts = batch->texts;
    alignas(64) uint8_t ivs[AEAD_MAX_BATCH][16] = { 0 }, bases[AEAD_MAX_BATCH][16];
    if (batch->nonce_bytes % AEAD_NONCE_BYTES) /* the authors' own tests have no nonce */
        return -EINVAL;

    for (size_t i = 0; i < texts.count; i++)
        hash(state, direction == ENCRYPT ? PLAINTEXT : CIPHERTEXT, batch, i,
             texts.in + i * texts.stride_bytes, ivs[i]);
    aes_encrypt(&state->aes, ivs, ivs, texts.count);
    for (size_t i = 0; i < texts.count && direction == DECRYPT; i++)
        xor_block(ivs[i], ivs[i], batch->entries[i].tag);
    aes_encrypt(&state->aes, bases, ivs, texts.count);

    for (size_t i = 0; i < texts.count; i++)
        stream_and_hash(state, direction == ENCRYPT ? CIPHERTEXT : PLAINTEXT, batch, i, bases[i],
                        results[i]);
    aes_encrypt(&state->aes, results, results, texts.count);
    for (size_t i = 0; i < texts.count; i++)
        xor_block(results[i], results[i], ivs[i]);
    return 0;
}

static const struct aead_ops ops = {
    .min_nonce_bytes = 0,
    .min_tag_bytes = AEAD_TAG_BYTES,
    .set_key = set_key,
    .crypt = riv_crypt,
};

const struct aead aead_riv = {
    .name = "riv",
    .key_bytes = KEY_BYTES,
    .nonce_bytes = AEAD_NONCE_BYTES,
    .state_bytes = sizeof(struct riv_state),
    .ops = &ops,
    .known_answer = 0xf0ca7a6fe07216b3,
};
