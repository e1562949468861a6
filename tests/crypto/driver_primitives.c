/* The driver's operations on the ciphers' parts, where tests can choose the extreme inputs that a
 * whole cipher would hardly ever produce. A count splits the data into that many messages. */
#include "tests/crypto/driver.h"

#include "crypto/adiantum/hbsh.h"
#include "crypto/adiantum/nh.h"
#include "crypto/adiantum/poly1305.h"
#include "crypto/adiantum/xchacha.h"
#include "crypto/modes/lrw.h"
#include "crypto/modes/piv.h"
#include "crypto/modes/vhash.h"

#define LRW2_IDENTIFIER 4

static struct spans spans_of(struct buffer data, uint8_t *out, size_t count)
{
    return (struct spans){ data.data, out, data.bytes / count, data.bytes / count, count };
}

/* Key, direction, blocks. */
static int run_aes(const struct request *request)
{
    const struct buffer *a = request->arguments;
    struct aes_key key;
    aes_set_key(&key, request->simd, a[0].data, a[0].bytes);
    aes_crypt(&key, number(a[1]), result_for(a[2]), a[2].data, a[2].bytes / 16);
    return 0;
}

/* Key, rounds, 16-byte nonces, data. */
static int run_xchacha(const struct request *request)
{
    const struct buffer *a = request->arguments;
    struct xchacha_key key;
    struct spans messages = spans_of(a[3], result_for(a[3]), a[2].bytes / 16);
    xchacha_set_key(&key, a[0].data, number(a[1]));
    hbsh_ops_of(request->simd).xchacha_xor(&key, (const uint8_t(*)[16])a[2].data, &messages);
    return 0;
}

/* Key, rounds, a 24-byte nonce, data. Only the portable code takes such a nonce. */
static int run_xchacha_any_nonce(const struct request *request)
{
    const struct buffer *a = request->arguments;
    struct xchacha_key key;
    xchacha_set_key(&key, a[0].data, number(a[1]));
    xchacha_xor(&key, a[2].data, result_for(a[3]), a[3].data, a[3].bytes);
    return 0;
}

static void set_poly1305_key(const struct hbsh_ops *ops, struct poly1305_key *key, struct buffer r)
{
    poly1305_set_key(key, r.data);
    if (ops->prepare_poly1305)
        ops->prepare_poly1305(key);
}

/* Key, 48-byte prefixes, data. */
static int run_poly1305(const struct request *request)
{
    const struct buffer *a = request->arguments;
    struct hbsh_ops ops = hbsh_ops_of(request->simd);
    struct poly1305_key key;
    struct spans messages = spans_of(a[2], NULL, a[1].bytes / 48);
    set_poly1305_key(&ops, &key, a[0]);
    ops.poly1305(&key, (const uint8_t(*)[48])a[1].data, &messages,
                 (uint8_t(*)[16])result(16 * messages.count));
    return 0;
}

/* Poly1305 key, NH key, count, data. */
static int run_nhpoly1305(const struct request *request)
{
    const struct buffer *a = request->arguments;
    struct hbsh_ops ops = hbsh_ops_of(request->simd);
    struct nhpoly1305_key key;
    struct spans messages = spans_of(a[3], NULL, number(a[2]));
    set_poly1305_key(&ops, &key.poly1305, a[0]);
    for (size_t i = 0; i < NH_KEY_WORDS; i++)
        key.nh[i] = load_le32(a[1].data + 4 * i);
    if (ops.prepare_nh)
        ops.prepare_nh(&key);
    (messages.bytes % 16 ? nhpoly1305_portable : ops.nhpoly1305)(
        &key, &messages, (uint8_t(*)[16])result(16 * messages.count));
    return 0;
}

static void send_vhash(const struct mode_ops *ops, const struct vhash_key *key, struct u128 sums[2],
                       bool has_earlier_blocks, struct buffer rest)
{
    uint64_t digest[2];
    vhash_finish(ops, key, sums, has_earlier_blocks, rest.data, rest.bytes, digest);
    store_be128(result(16), (struct u128){ .high = digest[0], .low = digest[1] });
}

/* Key, message. */
static int run_vhash(const struct request *request)
{
    const struct buffer *a = request->arguments;
    struct mode_ops ops = mode_ops_of(request->simd);
    struct vhash_key key;
    vhash_set_key(&key, request->simd, a[0].data, a[0].bytes);
    send_vhash(&ops, &key, (struct u128[]){ VHASH_START, VHASH_START }, false, a[1]);
    return 0;
}

/* Key, the second layer's sum. Gives the digest, as if both passes had reached that sum. */
static int run_vhash_finish(const struct request *request)
{
    const struct buffer *a = request->arguments;
    struct mode_ops ops = mode_ops_of(request->simd);
    struct vhash_key key;
    struct u128 sum = load_le128(a[1].data);
    vhash_set_key(&key, request->simd, a[0].data, a[0].bytes);
    send_vhash(&ops, &key, (struct u128[]){ sum, sum }, true, (struct buffer){ a[1].data, 0 });
    return 0;
}

/* Key, counter, data. */
static int run_ctr_add(const struct request *request)
{
    const struct buffer *a = request->arguments;
    struct mode_ops ops = mode_ops_of(request->simd);
    struct aes_key key;
    aes_set_key(&key, request->simd, a[0].data, a[0].bytes);
    ctr_add_bytes(&ops, &key, load_be128(a[1].data), result_for(a[2]), a[2].data, a[2].bytes);
    return 0;
}

/* The same for whole VHASH blocks; the key serves both. Gives the text and its digest. */
static int run_ctr_add_vhash(const struct request *request)
{
    const struct buffer *a = request->arguments;
    struct mode_ops ops = mode_ops_of(request->simd);
    struct aes_key key;
    struct vhash_key hash_key;
    struct u128 counter = load_be128(a[1].data), sums[2] = { VHASH_START, VHASH_START };
    size_t count = a[2].bytes / VHASH_BLOCK_BYTES;
    uint8_t *out = result_for(a[2]);
    aes_set_key(&key, request->simd, a[0].data, a[0].bytes);
    vhash_set_key(&hash_key, request->simd, a[0].data, a[0].bytes);
    if (ops.ctr_add_vhash) {
        ops.ctr_add_vhash(&key, counter, &hash_key, out, a[2].data, count, sums);
    } else {
        ops.ctr_add(&key, counter, out, a[2].data, a[2].bytes / 16);
        ops.vhash(&hash_key, out, count, sums);
    }
    send_vhash(&ops, &hash_key, sums, true, (struct buffer){ out, 0 });
    return 0;
}

/* Key words, passes, blocks. */
static int run_nh64(const struct request *request)
{
    const struct buffer *a = request->arguments;
    static alignas(64) uint64_t key[1024];
    struct u128 sums[4] = { 0 };
    size_t passes = number(a[1]);
    for (size_t i = 0; i < a[0].bytes / 8; i++)
        key[i] = load_le64(a[0].data + 8 * i);
    mode_ops_of(request->simd).nh64(key, passes, a[2].data, a[2].bytes / 16, sums);
    uint8_t *out = result(16 * passes);
    for (size_t pass = 0; pass < passes; pass++)
        store_le128(out + 16 * pass, sums[pass]);
    return 0;
}

/* Master key, direction, tweak, block. */
static int run_lrw2(const struct request *request)
{
    const struct buffer *a = request->arguments;
    struct piv_state piv;
    struct lrw_key key;
    struct lrw_masks masks = { 0 };
    uint8_t subkeys[LRW_MAX_KEY_BYTES];
    int status = piv_start(&piv, NULL, request->simd, a[0].data, a[0].bytes, LRW2_IDENTIFIER,
                           subkeys, sizeof subkeys);
    if (status < 0)
        return status;
    lrw_set_key(&key, 2, request->simd, &piv.ops, subkeys, a[0].bytes);
    lrw_add_tweak(&key, &masks, 0, a[2].data, a[2].bytes / 16);
    lrw_crypt(&key, number(a[1]), &masks, memcpy(result(16), a[3].data, 16), 1);
    return 0;
}

const struct operation primitive_operations[] = {
    { "aes", run_aes },
    { "xchacha", run_xchacha },
    { "xchacha_any_nonce", run_xchacha_any_nonce },
    { "poly1305", run_poly1305 },
    { "nhpoly1305", run_nhpoly1305 },
    { "vhash", run_vhash },
    { "vhash_finish", run_vhash_finish },
    { "ctr_add", run_ctr_add },
    { "ctr_add_vhash", run_ctr_add_vhash },
    { "nh64", run_nh64 },
    { "lrw2", run_lrw2 },
    { 0 },
};
