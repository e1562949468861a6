/* OpenSSL's ciphers, through EVP, with the key expanded once. */
#include "bench/cipher/subject.h"

#include <openssl/evp.h>
#include <string.h>

static bool call_whole(struct subject *subject, enum direction direction, uint8_t *out,
                       const uint8_t *in, size_t sector)
{
    EVP_CIPHER_CTX *context = subject->state[direction];
    int bytes = (int)(subject->sector_bytes * subject->sectors_per_call);
    static const uint8_t iv[EVP_MAX_IV_LENGTH];
    if (sector == 0 && !EVP_CipherInit_ex2(context, NULL, NULL, iv, -1, NULL))
        return false;
    return EVP_CipherUpdate(context, out, &bytes, in, bytes);
}

static bool crypt_sector(struct subject *subject, enum direction direction, uint8_t *out,
                         const uint8_t *in, uint64_t sector)
{
    EVP_CIPHER_CTX *context = subject->state[direction];
    uint8_t iv[EVP_MAX_IV_LENGTH] = { 0 }, *tag = subject->entries[sector].tag;
    int bytes = (int)subject->sector_bytes, done;
    memcpy(iv, &sector, sizeof sector);
    if (!EVP_CipherInit_ex2(context, NULL, NULL, iv, -1, NULL))
        return false;
    if (!(EVP_CIPHER_get_flags(EVP_CIPHER_CTX_get0_cipher(context)) & EVP_CIPH_FLAG_AEAD_CIPHER))
        return EVP_CipherUpdate(context, out, &done, in, bytes);
    return (direction == ENCRYPT ||
            EVP_CIPHER_CTX_ctrl(context, EVP_CTRL_AEAD_SET_TAG, AEAD_TAG_BYTES, tag)) &&
           EVP_CipherUpdate(context, out, &done, in, bytes) &&
           EVP_CipherFinal_ex(context, out + done, &done) &&
           (direction == DECRYPT ||
            EVP_CIPHER_CTX_ctrl(context, EVP_CTRL_AEAD_GET_TAG, AEAD_TAG_BYTES, tag));
}

static bool call_by_sector(struct subject *subject, enum direction direction, uint8_t *out,
                           const uint8_t *in, size_t sector)
{
    for (size_t i = 0; i < subject->sectors_per_call; i++) {
        size_t at = i * subject->sector_bytes;
        if (!crypt_sector(subject, direction, out + at, in + at, sector + i))
            return false;
    }
    return true;
}

bool subject_start_peer(struct subject *subject, bool whole_calls, const uint8_t *key)
{
    EVP_CIPHER *cipher = EVP_CIPHER_fetch(NULL, subject->cipher, NULL);
    bool started = cipher && (size_t)EVP_CIPHER_get_key_length(cipher) == subject->key_bytes;
    for (enum direction direction = 0; started && direction < DIRECTIONS; direction++) {
        EVP_CIPHER_CTX *context = subject->state[direction] = EVP_CIPHER_CTX_new();
        started =
            context && EVP_CipherInit_ex2(context, cipher, key, NULL, direction == ENCRYPT, NULL);
    }
    EVP_CIPHER_free(cipher);
    subject->call = whole_calls ? call_whole : call_by_sector;
    return started;
}
