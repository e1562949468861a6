#include "crypto/modes/modes.h"

#include "crypto/aes/aes.h"
#include "crypto/modes/otr.h"

/* How much goes into one AES call. */
#define GROUP_BLOCKS 32
#define GROUP_PAIRS 16

static void ctr_add_portable(const struct aes_key *key, struct u128 counter, uint8_t *out,
                             const uint8_t *in, size_t block_count)
{
    alignas(64) uint8_t stream[GROUP_BLOCKS][16];
    for (size_t done = 0; done < block_count; done += GROUP_BLOCKS) {
        size_t count = min_size(block_count - done, GROUP_BLOCKS);
        for (size_t i = 0; i < count; i++) {
            store_be128(stream[i], counter);
            counter = u128_add(counter, (struct u128){ .low = 1 });
            /* Or the compiler ends the loop by comparing the secret counter. */
            counter.low = hide_from_optimizer(counter.low);
        }
        aes_encrypt(key, stream, stream, count);
        xor_bytes(out + 16 * done, in + 16 * done, (uint8_t *)stream, 16 * count);
    }
}

static void ctr_masked_portable(const struct masked_counter *counter, uint8_t *out,
                                const uint8_t *in, size_t block_count)
{
    alignas(64) uint8_t stream[GROUP_BLOCKS][16];
    for (size_t done = 0; done < block_count; done += GROUP_BLOCKS) {
        size_t count = min_size(block_count - done, GROUP_BLOCKS);
        for (size_t i = 0; i < count; i++) {
            struct u128 number = { .low = counter->first + done + i };
            store_le128(stream[i], u128_xor(number, load_le128(counter->masks[0])));
        }
        for (size_t stage = 0; stage < 2 && counter->keys[stage]; stage++) {
            aes_encrypt(counter->keys[stage], stream, stream, count);
            for (size_t i = 0; i < count; i++)
                xor_block(stream[i], stream[i], counter->masks[stage + 1]);
        }
        xor_bytes(out + 16 * done, in + 16 * done, (uint8_t *)stream, 16 * count);
    }
}

void ctr_add_bytes(const struct mode_ops *ops, const struct aes_key *key, struct u128 counter,
                   uint8_t *out, const uint8_t *in, size_t bytes)
{
    size_t whole = bytes - bytes % 16;
    if (whole)
        ops->ctr_add(key, counter, out, in, whole / 16);
    if (whole < bytes) {
        uint8_t stream[16] = { 0 };
        ops->ctr_add(key, u128_add(counter, (struct u128){ .low = whole / 16 }), stream, stream, 1);
        xor_bytes(out + whole, in + whole, stream, bytes - whole);
    }
}

void ctr_masked_bytes(const struct mode_ops *ops, const struct masked_counter *counter,
                      uint8_t *out, const uint8_t *in, size_t bytes)
{
    size_t whole = bytes - bytes % 16;
    ops->ctr_masked(counter, out, in, whole / 16);
    if (whole < bytes) {
        uint8_t stream[16] = { 0 };
        struct masked_counter last = *counter;
        last.first += whole / 16;
        ops->ctr_masked(&last, stream, stream, 1);
        xor_bytes(out + whole, in + whole, stream, bytes - whole);
    }
}

/* OTR's two-round Feistel network on whole pairs of blocks.
 *
 * Both directions are out1 = E(a ^ in1) ^ in2 and out2 = E(b ^ out1) ^ in1. Encrypting has a = L
 * and b = 3L; decrypting exchanges them. */
static void crypt_pairs(const struct aes_key *key, enum direction direction,
                        struct otr_progress *progress, uint8_t *out, const uint8_t *in,
                        size_t pair_count)
{
    alignas(64) uint8_t masks[2][GROUP_PAIRS][16], firsts[GROUP_PAIRS][16];
    uint8_t(*a)[16] = masks[direction == DECRYPT], (*b)[16] = masks[direction == ENCRYPT];
    struct u128 mask = load_be128(progress->mask);

    while (pair_count) {
        size_t count = min_size(pair_count, GROUP_PAIRS);
        for (size_t i = 0; i < count; i++, mask = otr_double(mask)) {
            store_be128(masks[0][i], mask);
            store_be128(masks[1][i], otr_triple(mask));
        }
        for (size_t i = 0; i < count; i++)
            xor_block(a[i], a[i], in + 32 * i);
        aes_encrypt(key, firsts, a, count);
        for (size_t i = 0; i < count; i++) {
            xor_block(firsts[i], firsts[i], in + 32 * i + 16);
            xor_block(b[i], b[i], firsts[i]);
        }
        aes_encrypt(key, b, b, count);
        for (size_t i = 0; i < count; i++, in += 32, out += 32) {
            xor_block(b[i], b[i], in);
            xor_block(progress->checksum, progress->checksum,
                      direction == ENCRYPT ? in + 16 : b[i]);
            memcpy(out, firsts[i], 16);
            memcpy(out + 16, b[i], 16);
        }
        pair_count -= count;
    }
    store_be128(progress->mask, mask);
}

static void otr_encrypt_portable(const struct aes_key *key, struct otr_progress *progress,
                                 uint8_t *out, const uint8_t *in, size_t pair_count)
{
    crypt_pairs(key, ENCRYPT, progress, out, in, pair_count);
}

static void otr_decrypt_portable(const struct aes_key *key, struct otr_progress *progress,
                                 uint8_t *out, const uint8_t *in, size_t pair_count)
{
    crypt_pairs(key, DECRYPT, progress, out, in, pair_count);
}

#define FILL_GAP(member) ops.member = ops.member ? ops.member : member##_portable

struct mode_ops mode_ops_of(const struct simd_kernel *simd)
{
    struct mode_ops ops = simd->modes ? *simd->modes : (struct mode_ops){ 0 };
    FILL_GAP(ctr_add);
    FILL_GAP(ctr_masked);
    FILL_GAP(nh64);
    FILL_GAP(vhash);
    FILL_GAP(polyhash);
    FILL_GAP(clhash);
    FILL_GAP(otr_encrypt);
    FILL_GAP(otr_decrypt);
    return ops;
}
