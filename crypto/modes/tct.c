/* Sections 4.4.1 and 4.4.2 of "Tweakable Ciphers: Constructions and Applications":
 *
 *     TCT1 = PIV[LRW with its tweak through NH,        TCTR[LRW]]
 *     TCT2 = PIV[CDMS[LRW2] with its tweak through NH, TCTR[LRW2]]
 *
 * Their width, 1 or 2, is the number of blocks in the left part, of LRW stages, and of pairs of NH
 * passes. It is also their identifier in the key derivation. */
#include "crypto/modes/lrw.h"
#include "crypto/modes/piv.h"

#define NH_KEY_WORDS_MAX 520
#define SECTOR_SIZES 4 /* 512 to 4096 */
#define CDMS_ROUNDS 3

struct tct_state {
    struct piv_state piv;
    size_t width;
    struct lrw_key fixed_key, stream_key;
    alignas(64) uint64_t nh_key[NH_KEY_WORDS_MAX];
    struct u128 padding_sums[SECTOR_SIZES][4]; /* hash_padding for each size of sector */
    struct lrw_masks round_masks[CDMS_ROUNDS]; /* the hash of each round's number */
};

/* NH's input has a fixed size: a block more than the longest that there is to hash. */
static size_t nh_blocks(const struct tct_state *state)
{
    return (WIDE_TWEAK_BYTES + PIV_MAX_MESSAGE_BYTES) / 16 - state->width + 1;
}

static void add_to_nh(const struct tct_state *state, size_t first, const uint8_t *blocks,
                      size_t block_count, struct u128 sums[4])
{
    state->piv.ops.nh64(state->nh_key + 2 * first, 2 * state->width, blocks, block_count, sums);
}

/* NH of what follows the right part's whole blocks: its last bytes, 0x80, and zeroes. */
static void hash_padding(const struct tct_state *state, const uint8_t *right, size_t bytes,
                         struct u128 sums[4])
{
    static const uint8_t zeroes[512];
    uint8_t last[16] = { 0 };
    for (size_t i = 0; i < bytes % 16; i++)
        last[i] = right[bytes - bytes % 16 + i];
    last[bytes % 16] = 0x80;

    size_t at = (WIDE_TWEAK_BYTES + bytes) / 16;
    memset(sums, 0, 4 * sizeof *sums);
    add_to_nh(state, at, last, 1, sums);
    for (at++; at < nh_blocks(state); at += sizeof zeroes / 16)
        add_to_nh(state, at, zeroes, min_size(nh_blocks(state) - at, sizeof zeroes / 16), sums);
}

static size_t sector_right_bytes(const struct tct_state *state, size_t size_index)
{
    return ((size_t)512 << size_index) - 16 * state->width;
}

static void hash(const void *opaque, const uint8_t tweak[WIDE_TWEAK_BYTES], const uint8_t *right,
                 size_t bytes, union piv_digest *digest)
{
    const struct tct_state *state = opaque;
    struct u128 sums[4];
    size_t size_index = 0;
    while (size_index < SECTOR_SIZES && bytes != sector_right_bytes(state, size_index))
        size_index++;
    if (size_index < SECTOR_SIZES)
        memcpy(sums, state->padding_sums[size_index], sizeof sums);
    else
        hash_padding(state, right, bytes, sums);

    add_to_nh(state, 0, tweak, WIDE_TWEAK_BYTES / 16, sums);
    add_to_nh(state, WIDE_TWEAK_BYTES / 16, right, bytes / 16, sums);
    for (size_t pass = 0; pass < 2 * state->width; pass++)
        store_le128(digest->bytes + 16 * pass, sums[pass]);
}

/* Encipher one 16-byte half of each left part. */
static void crypt_halves(const struct tct_state *state, enum direction direction,
                         const struct lrw_masks *masks, uint8_t (*lefts)[WIDE_MAX_NARROW_BYTES],
                         size_t half, size_t count)
{
    alignas(64) uint8_t blocks[WIDE_MAX_BATCH][16];
    for (size_t i = 0; i < count; i++)
        memcpy(blocks[i], lefts[i] + 16 * half, 16);
    lrw_crypt(&state->fixed_key, direction, masks, blocks, count);
    for (size_t i = 0; i < count; i++)
        memcpy(lefts[i] + 16 * half, blocks[i], 16);
}

static void fixed_lrw(const void *opaque, enum direction direction, const union piv_digest *digests,
                      uint8_t (*lefts)[WIDE_MAX_NARROW_BYTES], size_t count)
{
    const struct tct_state *state = opaque;
    struct lrw_masks masks[WIDE_MAX_BATCH] = { 0 };
    for (size_t i = 0; i < count; i++)
        lrw_add_tweak(&state->fixed_key, &masks[i], 0, digests[i].bytes, 2);
    crypt_halves(state, direction, masks, lefts, 0, count);
}

/* Round r enciphers half r mod 2 under the tweak r || digest || the other half. */
static void fixed_cdms(const void *opaque, enum direction direction,
                       const union piv_digest *digests, uint8_t (*lefts)[WIDE_MAX_NARROW_BYTES],
                       size_t count)
{
    const struct tct_state *state = opaque;
    struct lrw_masks shared[WIDE_MAX_BATCH] = { 0 }, masks[WIDE_MAX_BATCH];
    for (size_t i = 0; i < count; i++)
        lrw_add_tweak(&state->fixed_key, &shared[i], 1, digests[i].bytes, 4);

    for (size_t step = 0; step < CDMS_ROUNDS; step++) {
        size_t round = direction == ENCRYPT ? step : CDMS_ROUNDS - 1 - step, half = round % 2;
        for (size_t i = 0; i < count; i++) {
            for (size_t stage = 0; stage < 2; stage++)
                xor_block(masks[i].of_stage[stage], shared[i].of_stage[stage],
                          state->round_masks[round].of_stage[stage]);
            lrw_add_tweak(&state->fixed_key, &masks[i], 5, lefts[i] + 16 * (1 - half), 1);
        }
        crypt_halves(state, direction, masks, lefts, half, count);
    }
}

static void variable(const void *opaque, const uint8_t *iv, uint8_t *out, const uint8_t *in,
                     size_t bytes)
{
    const struct tct_state *state = opaque;
    lrw_tctr(&state->stream_key, iv, state->width, out, in, bytes);
}

static int set_key(void *opaque, const struct cipher *cipher, const struct simd_kernel *simd,
                   const uint8_t *key, size_t key_bytes)
{
    static const struct piv_parts parts[] = {
        [1] = { hash, fixed_lrw, variable, NULL },
        [2] = { hash, fixed_cdms, variable, NULL },
    };
    struct tct_state *state = opaque;
    const struct mode_ops *ops = &state->piv.ops;
    size_t width = state->width = cipher->variant;
    uint8_t subkeys[2 * LRW_MAX_KEY_BYTES + sizeof state->nh_key];
    int result =
        piv_start(&state->piv, &parts[width], simd, key, key_bytes, width, subkeys, sizeof subkeys);
    if (result < 0)
        return result;

    const uint8_t *next = lrw_set_key(&state->fixed_key, width, simd, ops, subkeys, key_bytes);
    next = lrw_set_key(&state->stream_key, width, simd, ops, next, key_bytes);
    for (size_t i = 0; i < NH_KEY_WORDS_MAX; i++)
        state->nh_key[i] = load_le64(next + 8 * i);
    explicit_bzero(subkeys, sizeof subkeys);

    for (size_t i = 0; i < SECTOR_SIZES; i++)
        hash_padding(state, NULL, sector_right_bytes(state, i), state->padding_sums[i]);
    for (size_t round = 0; round < CDMS_ROUNDS; round++)
        lrw_add_tweak(&state->fixed_key, &state->round_masks[round], 0, (uint8_t[16]){ round }, 1);
    return 0;
}

static const struct wide_ops tct1 = { 16,    true,    PIV_MAX_MESSAGE_BYTES - 16,
                                      false, set_key, piv_crypt };
static const struct wide_ops tct2 = { 32,    true,    PIV_MAX_MESSAGE_BYTES - 32,
                                      false, set_key, piv_crypt };

const struct cipher cipher_tct1 = {
    "tct1", "nbdcrypt-tct1", false, sizeof(struct tct_state), &tct1, 1, 0x2cd182924b6d957e,
};
const struct cipher cipher_tct2 = {
    "tct2", "nbdcrypt-tct2", false, sizeof(struct tct_state), &tct2, 2, 0x56967ae97e45c31a,
};
