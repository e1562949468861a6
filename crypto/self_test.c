/* Known-answer tests through the sector calls.
 *
 * Keys, texts and nonces are a fixed pattern. A cipher's known answer is the 64-bit FNV-1a checksum
 * of all that it outputs for the runs below; the test suite derives the same from its model. */
#include "crypto/aead.h"
#include "crypto/bytes.h"
#include "crypto/cipher.h"

#define MAX_SECTORS 19
#define MAX_BYTES (5 * 4096)
#define FIRST_SECTOR 0x0123456789abcdf8
#define CHECKSUM_START 0xcbf29ce484222325

/* More than a batch of the smallest sectors, and an odd number of the largest. */
static const struct {
    size_t sector_bytes, sector_count;
} runs[] = { { 512, MAX_SECTORS }, { 4096, MAX_BYTES / 4096 } };

static uint8_t pattern(size_t index)
{
    return (uint8_t)(index * 167 + index / 251);
}

static void fill(void *data, size_t bytes)
{
    for (size_t i = 0; i < bytes; i++)
        ((uint8_t *)data)[i] = pattern(i);
}

static bool is_filled(const uint8_t *data, size_t bytes)
{
    for (size_t i = 0; i < bytes; i++)
        if (data[i] != pattern(i))
            return false;
    return true;
}

static uint64_t add_to_checksum(uint64_t checksum, const void *data, size_t bytes)
{
    for (size_t i = 0; i < bytes; i++)
        checksum = (checksum ^ ((const uint8_t *)data)[i]) * 0x100000001b3;
    return checksum;
}

bool cipher_self_test(const struct cipher *cipher, const struct simd_kernel *simd, void *state)
{
    uint8_t text[MAX_BYTES];
    uint64_t checksum = CHECKSUM_START;
    fill(text, sizeof text);
    if (cipher_set_key(cipher, simd, state, text, CIPHER_KEY_BYTES) < 0)
        return false;

    for (size_t i = 0; i < ARRAY_COUNT(runs); i++) {
        struct sector_run run = { FIRST_SECTOR, 1, UINT64_MAX, runs[i].sector_bytes,
                                  runs[i].sector_count };
        cipher_encrypt_sectors(state, text, text, &run);
        checksum = add_to_checksum(checksum, text, run.sector_bytes * run.sector_count);
        cipher_decrypt_sectors(state, text, text, &run);
        if (!is_filled(text, sizeof text))
            return false;
    }
    return checksum == cipher->known_answer;
}

bool aead_self_test(const struct aead *aead, const struct simd_kernel *simd, void *state)
{
    uint8_t text[MAX_BYTES];
    struct aead_entry entries[MAX_SECTORS];
    bool intact[MAX_SECTORS];
    uint64_t checksum = CHECKSUM_START;
    fill(text, sizeof text);
    fill(entries, sizeof entries);
    for (size_t i = 0; i < MAX_SECTORS; i++)
        memset(entries[i].nonce + aead->nonce_bytes, 0, AEAD_NONCE_BYTES - aead->nonce_bytes);
    if (aead_set_key(aead, simd, state, text, aead->key_bytes) < 0)
        return false;

    for (size_t i = 0; i < ARRAY_COUNT(runs); i++) {
        struct aead_run run = { FIRST_SECTOR, runs[i].sector_bytes, runs[i].sector_count };
        size_t last = run.sector_count - 1, bytes = run.sector_bytes * run.sector_count;
        fill(text, bytes);
        aead_seal_sectors(state, text, text, entries, &run);
        checksum = add_to_checksum(checksum, text, bytes);
        checksum = add_to_checksum(checksum, entries, run.sector_count * sizeof entries[0]);

        /* The last sector is damaged, and must be the only one to fail. */
        text[bytes - 1] ^= 1;
        aead_open_sectors(state, text, text, entries, &run, intact);
        for (size_t sector = 0; sector <= last; sector++)
            if (intact[sector] != (sector != last))
                return false;
        if (!is_filled(text, last * run.sector_bytes))
            return false;
    }
    return checksum == aead->known_answer;
}
