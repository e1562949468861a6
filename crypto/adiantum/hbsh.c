#include "crypto/adiantum/hbsh.h"

#include "crypto/adiantum/nh.h"
#include "crypto/adiantum/poly1305.h"
#include "crypto/adiantum/xchacha.h"
#include "crypto/aes/aes.h"
#include "crypto/bytes.h"

#include <errno.h>

/* The hash H(T, L) of a batch, as the sum of two terms. Adiantum's first is the tweak's hash,
 * which both passes share. HPolyC's is zero. */
struct hashes {
    alignas(64) uint8_t prefixes[HBSH_MAX_BATCH][48];
    alignas(64) uint8_t of_tweak[HBSH_MAX_BATCH][16];
    alignas(64) uint8_t of_bulk[HBSH_MAX_BATCH][16];
};

struct hbsh_ops hbsh_ops_of(const struct simd_kernel *simd)
{
    struct hbsh_ops ops = simd->hbsh ? *simd->hbsh : (struct hbsh_ops){ 0 };
    if (!ops.poly1305)
        ops.poly1305 = poly1305_portable;
    if (!ops.nhpoly1305)
        ops.nhpoly1305 = nhpoly1305_portable;
    if (!ops.xchacha_xor)
        ops.xchacha_xor = xchacha_xor_portable;
    return ops;
}

static void set_poly1305_key(const struct hbsh_ops *ops, struct poly1305_key *key,
                             const uint8_t r[16])
{
    poly1305_set_key(key, r);
    if (ops->prepare_poly1305)
        ops->prepare_poly1305(key);
}

static int set_key(struct hbsh_state *state, bool uses_nh, unsigned rounds,
                   const struct simd_kernel *simd, const uint8_t *key, size_t key_bytes)
{
    if (key_bytes != CIPHER_KEY_BYTES)
        return -EINVAL;
    state->ops = hbsh_ops_of(simd);
    state->uses_nh = uses_nh;
    xchacha_set_key(&state->stream_key, key, rounds);

    /* The other keys are the stream under the empty nonce. */
    static const uint8_t nonce[24] = { 1 };
    struct {
        uint8_t block[32], tweak[16], bulk[16], nh[NH_KEY_WORDS][4];
    } keys = { 0 };
    xchacha_xor(&state->stream_key, nonce, (uint8_t *)&keys, (uint8_t *)&keys, sizeof keys);

    aes_set_key(&state->block_key, simd, keys.block, sizeof keys.block);
    set_poly1305_key(&state->ops, &state->tweak_key, keys.tweak);
    if (uses_nh) {
        set_poly1305_key(&state->ops, &state->bulk_key.poly1305, keys.bulk);
        for (size_t i = 0; i < NH_KEY_WORDS; i++)
            state->bulk_key.nh[i] = load_le32(keys.nh[i]);
        if (state->ops.prepare_nh)
            state->ops.prepare_nh(&state->bulk_key);
    }
    explicit_bzero(&keys, sizeof keys);
    return 0;
}

static void add_pieces(struct poly1305 *hash, const struct pieces *pieces)
{
    for (size_t i = 0; i < ARRAY_COUNT(pieces->data); i++)
        poly1305_add(hash, pieces->data[i], pieces->bytes[i]);
}

/* Adiantum: H_T = Poly1305(bits of L, in 16 bytes || T). */
static void adiantum_hash_tweaks(const struct hbsh_state *state, const struct wide_batch *batch,
                                 struct hashes *hashes)
{
    uint8_t length[16];
    store_le128(length, (struct u128){ .low = 8 * (uint64_t)batch->bulk.bytes });

    if (!batch->tweaks) {
        struct poly1305 hash;
        poly1305_start(&hash, &state->tweak_key);
        poly1305_add(&hash, length, sizeof length);
        add_pieces(&hash, batch->odd_tweak);
        poly1305_finish(&hash, hashes->of_tweak[0]);
        return;
    }
    struct spans nothing = batch->bulk;
    nothing.bytes = 0;
    for (size_t i = 0; i < nothing.count; i++) {
        memcpy(hashes->prefixes[i], length, sizeof length);
        memcpy(hashes->prefixes[i] + sizeof length, batch->tweaks[i], WIDE_TWEAK_BYTES);
    }
    state->ops.poly1305(&state->tweak_key, hashes->prefixes, &nothing, hashes->of_tweak);
}

/* HPolyC: H = Poly1305(pad(bits of T, in 4 bytes || T) || L). */
static void hpolyc_encode_tweaks(const struct wide_batch *batch, struct hashes *hashes)
{
    for (size_t i = 0; i < batch->bulk.count; i++) {
        memset(hashes->of_tweak[i], 0, 16);
        if (!batch->tweaks)
            continue;
        memset(hashes->prefixes[i] + 32, 0, 16);
        store_le32(hashes->prefixes[i], 8 * WIDE_TWEAK_BYTES);
        memcpy(hashes->prefixes[i] + 4, batch->tweaks[i], WIDE_TWEAK_BYTES);
    }
}

static void hpolyc_hash_odd(const struct hbsh_state *state, const struct pieces *tweak,
                            const struct spans *bulk, uint8_t digest[16])
{
    static const uint8_t zeroes[16];
    uint8_t length[4];
    store_le32(length, 8 * pieces_bytes(tweak));

    struct poly1305 hash;
    poly1305_start(&hash, &state->tweak_key);
    poly1305_add(&hash, length, sizeof length);
    add_pieces(&hash, tweak);
    poly1305_add(&hash, zeroes, -(sizeof length + pieces_bytes(tweak)) % 16);
    poly1305_add(&hash, bulk->in, bulk->bytes);
    poly1305_finish(&hash, digest);
}

static void hash_bulk(const struct hbsh_state *state, const struct wide_batch *batch,
                      const struct spans *bulk, struct hashes *hashes)
{
    if (state->uses_nh && bulk->bytes % 16 == 0)
        state->ops.nhpoly1305(&state->bulk_key, bulk, hashes->of_bulk);
    else if (state->uses_nh)
        nhpoly1305_portable(&state->bulk_key, bulk, hashes->of_bulk);
    else if (batch->tweaks)
        state->ops.poly1305(&state->tweak_key, hashes->prefixes, bulk, hashes->of_bulk);
    else
        hpolyc_hash_odd(state, batch->odd_tweak, bulk, hashes->of_bulk[0]);
}

static void stream_and_hash(const struct hbsh_state *state, const struct wide_batch *batch,
                            const uint8_t (*nonces)[16], struct hashes *hashes)
{
    if (state->uses_nh && batch->bulk.bytes % 16 == 0 && state->ops.xchacha_xor_nhpoly1305) {
        state->ops.xchacha_xor_nhpoly1305(&state->stream_key, nonces, &state->bulk_key,
                                          &batch->bulk, hashes->of_bulk);
        return;
    }
    struct spans result = batch->bulk;
    result.in = result.out;
    state->ops.xchacha_xor(&state->stream_key, nonces, &batch->bulk);
    hash_bulk(state, batch, &result, hashes);
}

static inline struct u128 hash_at(const struct hashes *hashes, size_t i)
{
    return u128_add(load_le128(hashes->of_tweak[i]), load_le128(hashes->of_bulk[i]));
}

/* Encrypting:  P_M = P_R + H(T, P_L);  C_M = E(P_M);  C_L = P_L ^ S(C_M);  C_R = C_M - H(T, C_L).
 * Decrypting is the same with P and C exchanged, but the stream's nonce is still C_M. */
static void hbsh_crypt(const void *opaque, enum direction direction, const struct wide_batch *batch)
{
    const struct hbsh_state *state = opaque;
    const struct spans narrow = batch->narrow;
    alignas(64) uint8_t before[HBSH_MAX_BATCH][16], after[HBSH_MAX_BATCH][16];
    struct hashes hashes;

    if (state->uses_nh)
        adiantum_hash_tweaks(state, batch, &hashes);
    else
        hpolyc_encode_tweaks(batch, &hashes);

    hash_bulk(state, batch, &batch->bulk, &hashes);
    for (size_t i = 0; i < narrow.count; i++)
        store_le128(before[i],
                    u128_add(load_le128(narrow.in + i * narrow.stride_bytes), hash_at(&hashes, i)));

    aes_crypt(&state->block_key, direction, after, before, narrow.count);
    stream_and_hash(state, batch, direction == ENCRYPT ? after : before, &hashes);
    for (size_t i = 0; i < narrow.count; i++)
        store_le128(narrow.out + i * narrow.stride_bytes,
                    u128_subtract(load_le128(after[i]), hash_at(&hashes, i)));
}

static int adiantum_set_key(void *state, const struct cipher *cipher,
                            const struct simd_kernel *simd, const uint8_t *key, size_t key_bytes)
{
    return set_key(state, true, cipher->variant, simd, key, key_bytes);
}

static int hpolyc_set_key(void *state, const struct cipher *cipher, const struct simd_kernel *simd,
                          const uint8_t *key, size_t key_bytes)
{
    return set_key(state, false, cipher->variant, simd, key, key_bytes);
}

/* SIMD kernels count XChaCha's blocks in 32 bits. */
#define MAX_BULK_BYTES ((1ULL << 38) - 64)

static const struct wide_ops adiantum = { 16,        false, MAX_BULK_BYTES, true, adiantum_set_key,
                                          hbsh_crypt };
static const struct wide_ops hpolyc = {
    16, false, MAX_BULK_BYTES, true, hpolyc_set_key, hbsh_crypt
};

#define STATE_BYTES sizeof(struct hbsh_state)

/* The variant is XChaCha's number of rounds. */
const struct cipher cipher_adiantum = {
    "adiantum", "xchacha12,aes-adiantum", true, STATE_BYTES, &adiantum, 12, 0x10dd11b9bdbab0bb,
};
const struct cipher cipher_adiantum20 = {
    "adiantum20", "xchacha20,aes-adiantum", true, STATE_BYTES, &adiantum, 20, 0x2e50dc68f02b19f4,
};
const struct cipher cipher_adiantum8 = {
    "adiantum8", "nbdcrypt-adiantum8", false, STATE_BYTES, &adiantum, 8, 0x2558460f6c04a1cc,
};
const struct cipher cipher_hpolyc = {
    "hpolyc", "nbdcrypt-hpolyc", false, STATE_BYTES, &hpolyc, 12, 0x525b31fb96c64748,
};
const struct cipher cipher_hpolyc8 = {
    "hpolyc8", "nbdcrypt-hpolyc8", false, STATE_BYTES, &hpolyc, 8, 0xbb3aa9ceb364f85c,
};
const struct cipher cipher_hpolyc20 = {
    "hpolyc20", "nbdcrypt-hpolyc20", false, STATE_BYTES, &hpolyc, 20, 0x29229ea4d65a3790,
};
