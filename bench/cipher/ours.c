/* Our ciphers, through the calls that a volume makes. */
#include "bench/cipher/subject.h"

#include <stdlib.h>
#include <string.h>

static bool call_cipher(struct subject *subject, enum direction direction, uint8_t *out,
                        const uint8_t *in, size_t sector)
{
    const struct sector_run run = {
        .first_iv = sector,
        .iv_step = 1,
        .iv_mask = UINT64_MAX,
        .sector_bytes = subject->sector_bytes,
        .sector_count = subject->sectors_per_call,
    };
    if (direction == ENCRYPT)
        cipher_encrypt_sectors(subject->state[direction], out, in, &run);
    else
        cipher_decrypt_sectors(subject->state[direction], out, in, &run);
    return true;
}

static bool call_aead(struct subject *subject, enum direction direction, uint8_t *out,
                      const uint8_t *in, size_t sector)
{
    const struct aead_run run = {
        .first_sector = sector,
        .sector_bytes = subject->sector_bytes,
        .sector_count = subject->sectors_per_call,
    };
    if (direction == ENCRYPT) {
        aead_seal_sectors(subject->state[direction], out, in, &subject->entries[sector], &run);
        return true;
    }
    bool intact[BUFFER_BYTES / MIN_SECTOR_BYTES];
    aead_open_sectors(subject->state[direction], out, in, &subject->entries[sector], &run, intact);
    return !memchr(intact, false, run.sector_count);
}

bool subject_start_ours(struct subject *subject, const struct simd_kernel *simd, const uint8_t *key)
{
    const struct cipher *cipher = cipher_find(subject->cipher);
    const struct aead *aead = aead_find(subject->cipher);
    void *state;
    if ((!cipher && !aead) || posix_memalign(&state, CIPHER_STATE_ALIGNMENT,
                                             cipher ? cipher->state_bytes : aead->state_bytes))
        return false;
    subject->state[ENCRYPT] = subject->state[DECRYPT] = state;
    subject->call = cipher ? call_cipher : call_aead;
    return (cipher ? cipher_set_key(cipher, simd, state, key, subject->key_bytes)
                   : aead_set_key(aead, simd, state, key, subject->key_bytes)) == 0;
}
