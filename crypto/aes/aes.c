#include "crypto/aes/aes.h"

#include "crypto/bytes.h"

/* FIPS 197, section 5.2, on little-endian words. */
void aes_set_key(struct aes_key *key, const struct simd_kernel *kernel, const uint8_t *bytes,
                 size_t key_bytes)
{
    uint8_t *schedule = (uint8_t *)key->round_keys;
    memset(key, 0, sizeof *key);
    memcpy(schedule, bytes, key_bytes);
    key->rounds = key_bytes / 4 + 6;

    uint32_t constant = 1;
    for (size_t at = key_bytes; at < 16 * (key->rounds + 1); at += 4) {
        uint32_t word = load_le32(schedule + at - 4);
        if (at % key_bytes == 0) {
            word = aes_substitute_word(word >> 8 | word << 24) ^ constant;
            constant = constant << 1 ^ (constant >> 7) * 0x11b;
        } else if (key_bytes == 32 && at % key_bytes == 16) {
            word = aes_substitute_word(word);
        }
        store_le32(schedule + at, word ^ load_le32(schedule + at - key_bytes));
    }

    key->ops = kernel->aes ? kernel->aes : &aes_ops_portable;
    if (key->ops->prepare)
        key->ops->prepare(key);
}
