/* VCV = PIV[LRW[VHASH, AES], CTR]: section 4.5 of "Tweakable Ciphers: Constructions and
 * Applications". */
#include "crypto/aes/aes.h"
#include "crypto/modes/piv.h"
#include "crypto/modes/vhash.h"

#define IDENTIFIER 3

/* How much of the right part shares VHASH's first block with the tweak. */
#define HEAD_BYTES (VHASH_BLOCK_BYTES - WIDE_TWEAK_BYTES)

struct vcv_state {
    struct piv_state piv;
    struct aes_key fixed_key, stream_key;
    struct vhash_key hash_key;
};

static void join_head(uint8_t block[VHASH_BLOCK_BYTES], const uint8_t *tweak, const uint8_t *right,
                      size_t bytes)
{
    memcpy(block, tweak, WIDE_TWEAK_BYTES);
    memcpy(block + WIDE_TWEAK_BYTES, right, bytes);
}

static void hash_head(const struct vcv_state *state, const uint8_t *tweak, const uint8_t *right,
                      struct u128 sums[2])
{
    alignas(64) uint8_t block[VHASH_BLOCK_BYTES];
    join_head(block, tweak, right, HEAD_BYTES);
    state->piv.ops.vhash(&state->hash_key, block, 1, sums);
}

static void hash(const void *opaque, const uint8_t tweak[WIDE_TWEAK_BYTES], const uint8_t *right,
                 size_t bytes, union piv_digest *digest)
{
    const struct vcv_state *state = opaque;
    struct u128 sums[2] = { VHASH_START, VHASH_START };
    if (bytes < HEAD_BYTES) {
        uint8_t block[VHASH_BLOCK_BYTES];
        join_head(block, tweak, right, bytes);
        vhash_finish(&state->piv.ops, &state->hash_key, sums, false, block,
                     WIDE_TWEAK_BYTES + bytes, digest->words);
        return;
    }
    hash_head(state, tweak, right, sums);
    vhash_finish(&state->piv.ops, &state->hash_key, sums, true, right + HEAD_BYTES,
                 bytes - HEAD_BYTES, digest->words);
}

/* VHASH's group: two separate 64-bit additions. */
static void apply_digest(uint8_t *out, const uint8_t *in, enum direction direction,
                         const union piv_digest *digest)
{
    for (size_t half = 0; half < 2; half++) {
        uint64_t word = direction == ENCRYPT ? digest->words[half] : -digest->words[half];
        store_be64(out + 8 * half, load_be64(in + 8 * half) + word);
    }
}

/* LRW: E(X + H) + H. */
static void fixed(const void *opaque, enum direction direction, const union piv_digest *digests,
                  uint8_t (*lefts)[WIDE_MAX_NARROW_BYTES], size_t count)
{
    const struct vcv_state *state = opaque;
    alignas(64) uint8_t blocks[WIDE_MAX_BATCH][16];
    for (size_t i = 0; i < count; i++)
        apply_digest(blocks[i], lefts[i], direction, &digests[i]);
    aes_crypt(&state->fixed_key, direction, blocks, blocks, count);
    for (size_t i = 0; i < count; i++)
        apply_digest(lefts[i], blocks[i], direction, &digests[i]);
}

/* The counter for the right part from byte `at` on. */
static struct u128 counter_at(const uint8_t iv[16], size_t at)
{
    return u128_add(load_be128(iv), (struct u128){ .low = 1 + at / 16 });
}

static void variable(const void *opaque, const uint8_t *iv, uint8_t *out, const uint8_t *in,
                     size_t bytes)
{
    const struct vcv_state *state = opaque;
    ctr_add_bytes(&state->piv.ops, &state->stream_key, counter_at(iv, 0), out, in, bytes);
}

static bool variable_and_hash(const void *opaque, const uint8_t *iv,
                              const uint8_t tweak[WIDE_TWEAK_BYTES], uint8_t *out,
                              const uint8_t *in, size_t bytes, union piv_digest *digest)
{
    const struct vcv_state *state = opaque;
    const struct mode_ops *ops = &state->piv.ops;
    if (!ops->ctr_add_vhash || bytes < HEAD_BYTES)
        return false;

    /* Both ends go first, so that they have left the pipeline when the hash reads them. */
    size_t block_count = (bytes - HEAD_BYTES) / VHASH_BLOCK_BYTES;
    size_t tail = HEAD_BYTES + block_count * VHASH_BLOCK_BYTES;
    ops->ctr_add(&state->stream_key, counter_at(iv, 0), out, in, HEAD_BYTES / 16);
    ctr_add_bytes(ops, &state->stream_key, counter_at(iv, tail), out + tail, in + tail,
                  bytes - tail);

    struct u128 sums[2] = { VHASH_START, VHASH_START };
    hash_head(state, tweak, out, sums);
    ops->ctr_add_vhash(&state->stream_key, counter_at(iv, HEAD_BYTES), &state->hash_key,
                       out + HEAD_BYTES, in + HEAD_BYTES, block_count, sums);
    vhash_finish(ops, &state->hash_key, sums, true, out + tail, bytes - tail, digest->words);
    return true;
}

static int set_key(void *opaque, const struct cipher *cipher, const struct simd_kernel *simd,
                   const uint8_t *key, size_t key_bytes)
{
    static const struct piv_parts parts = { hash, fixed, variable, variable_and_hash };
    struct vcv_state *state = opaque;
    uint8_t subkeys[3 * 32];
    int result = piv_start(&state->piv, &parts, simd, key, key_bytes, cipher->variant, subkeys,
                           sizeof subkeys);
    if (result < 0)
        return result;
    aes_set_key(&state->fixed_key, simd, subkeys, key_bytes);
    aes_set_key(&state->stream_key, simd, subkeys + key_bytes, key_bytes);
    vhash_set_key(&state->hash_key, simd, subkeys + 2 * key_bytes, key_bytes);
    explicit_bzero(subkeys, sizeof subkeys);
    return 0;
}

static const struct wide_ops ops = {
    16, true, PIV_MAX_MESSAGE_BYTES - 16, false, set_key, piv_crypt
};

const struct cipher cipher_vcv = {
    "vcv", "nbdcrypt-vcv", false, sizeof(struct vcv_state), &ops, IDENTIFIER, 0xca57832b19b67aa3,
};
