#include "crypto/adiantum/encode_encipher.h"

#include "crypto/adiantum/hbsh.h"
#include "crypto/bytes.h"

#include <errno.h>

struct encode_encipher_state {
    struct aead_state aead;
    alignas(CIPHER_STATE_ALIGNMENT) uint8_t cipher[];
};

static const uint8_t padding[16] = { 0x80 };

static int set_key(void *opaque, const struct aead *aead, const struct simd_kernel *simd,
                   const uint8_t *key, size_t key_bytes)
{
    struct encode_encipher_state *state = opaque;
    return cipher_set_key(aead->variant, simd, state->cipher, key, key_bytes);
}

static int encipher(const void *state, const struct wide_ops *ops, enum direction direction,
                    const struct aead_batch *batch, struct wide_batch wide)
{
    size_t header_bytes = batch->header_bytes;
    if (header_bytes >= 16) { /* not sectors, so a single message */
        struct pieces tweak = {
            { batch->entries->nonce, batch->headers, padding },
            { AEAD_NONCE_BYTES, header_bytes, 16 - header_bytes % 16 },
        };
        return wide_crypt_one(state, direction, wide, &tweak);
    }

    alignas(32) uint8_t tweaks[AEAD_MAX_BATCH][WIDE_TWEAK_BYTES];
    for (size_t i = 0; i < wide.bulk.count; i++) {
        uint8_t *header = tweaks[i] + AEAD_NONCE_BYTES;
        memcpy(tweaks[i], batch->entries[i].nonce, AEAD_NONCE_BYTES);
        memset(header, 0, 16);
        for (size_t k = 0; k < header_bytes; k++)
            header[k] = batch->headers[i * header_bytes + k];
        header[header_bytes] = padding[0];
    }
    wide.tweaks = tweaks;
    ops->crypt(state, direction, &wide);
    return 0;
}

static int encode_encipher(const void *opaque, enum direction direction,
                           const struct aead_batch *batch, uint8_t (*results)[AEAD_TAG_BYTES])
{
    const struct encode_encipher_state *state = opaque;
    const struct wide_ops *ops = ((const struct cipher *)state->aead.aead->variant)->ops;
    const struct spans texts = batch->texts;
    size_t lead_bytes = ops->narrow_bytes - AEAD_TAG_BYTES;
    if (texts.bytes < lead_bytes || texts.bytes - lead_bytes > ops->max_bulk_bytes)
        return -EINVAL;

    uint8_t narrow[AEAD_MAX_BATCH][WIDE_MAX_NARROW_BYTES];
    for (size_t i = 0; i < texts.count; i++) {
        if (lead_bytes)
            memcpy(narrow[i], texts.in + i * texts.stride_bytes, lead_bytes);
        if (direction == ENCRYPT)
            memset(narrow[i] + lead_bytes, 0, AEAD_TAG_BYTES);
        else
            memcpy(narrow[i] + lead_bytes, batch->entries[i].tag, AEAD_TAG_BYTES);
    }

    struct wide_batch wide = {
        .narrow = { (uint8_t *)narrow, (uint8_t *)narrow, sizeof narrow[0], ops->narrow_bytes,
                    texts.count },
        .bulk = { texts.in + lead_bytes, texts.out + lead_bytes, texts.stride_bytes,
                  texts.bytes - lead_bytes, texts.count },
    };
    int result = encipher(state->cipher, ops, direction, batch, wide);
    if (result < 0)
        return result;

    for (size_t i = 0; i < texts.count; i++) {
        if (lead_bytes)
            memcpy(texts.out + i * texts.stride_bytes, narrow[i], lead_bytes);
        memcpy(results[i], narrow[i] + lead_bytes, AEAD_TAG_BYTES);
    }
    return 0;
}

const struct aead_ops encode_encipher_ops = {
    .min_nonce_bytes = AEAD_NONCE_BYTES,
    .min_tag_bytes = AEAD_TAG_BYTES,
    .set_key = set_key,
    .crypt = encode_encipher,
};

const struct aead aead_adiantum = {
    .name = "adiantum-ae",
    .key_bytes = CIPHER_KEY_BYTES,
    .nonce_bytes = AEAD_NONCE_BYTES,
    .state_bytes = ENCODE_ENCIPHER_STATE_BYTES(sizeof(struct hbsh_state)),
    .ops = &encode_encipher_ops,
    .variant = &cipher_adiantum,
    .known_answer = 0x22c41cde16499c1f,
};
