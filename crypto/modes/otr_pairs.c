/* OTR's two-round Feistel network on whole pairs of blocks, many pairs to an AES call. */
#include "crypto/aes/aes.h"
#include "crypto/modes/modes.h"
#include "crypto/modes/otr.h"

#define GROUP_PAIRS 16

/* Both directions are out1 = E(a ^ in1) ^ in2 and out2 = E(b ^ out1) ^ in1. Encrypting has a = L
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

void otr_encrypt_portable(const struct aes_key *key, struct otr_progress *progress, uint8_t *out,
                          const uint8_t *in, size_t pair_count)
{
    crypt_pairs(key, ENCRYPT, progress, out, in, pair_count);
}

void otr_decrypt_portable(const struct aes_key *key, struct otr_progress *progress, uint8_t *out,
                          const uint8_t *in, size_t pair_count)
{
    crypt_pairs(key, DECRYPT, progress, out, in, pair_count);
}
