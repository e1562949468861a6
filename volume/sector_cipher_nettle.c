/* Twofish with 192-bit keys, which the kernel has and libgcrypt lacks. */
#include "volume/sector_cipher_library.h"

#include <nettle/cbc.h>
#include <nettle/twofish.h>
#include <nettle/xts.h>
#include <string.h>

struct twofish_keys {
    struct twofish_ctx data, tweak;
    enum chaining chaining;
};

static void encrypt_blocks(const void *key, size_t bytes, uint8_t *out, const uint8_t *in)
{
    twofish_encrypt(key, bytes, out, in);
}

static void decrypt_blocks(const void *key, size_t bytes, uint8_t *out, const uint8_t *in)
{
    twofish_decrypt(key, bytes, out, in);
}

/* The context is a secret that holds the expanded keys. */
static int nettle_open(void **context, struct block_mode mode, const struct secret *key,
                       struct error *error)
{
    struct secret *secret = secret_new(sizeof(struct twofish_keys));
    if (!(*context = secret))
        return error_no_memory(error);
    struct twofish_keys *keys = (struct twofish_keys *)secret->data;
    keys->chaining = mode.chaining;
    twofish192_set_key(&keys->data, key->data);
    if (mode.chaining == CHAINING_XTS)
        twofish192_set_key(&keys->tweak, key->data + TWOFISH192_KEY_SIZE);
    secret_wipe_stack();
    return 0;
}

static bool nettle_apply(void *context, enum block_direction direction, uint8_t *out,
                         const uint8_t *in, size_t bytes, size_t count, const uint8_t *ivs)
{
    const struct twofish_keys *keys = (struct twofish_keys *)((struct secret *)context)->data;
    bool is_xts = keys->chaining == CHAINING_XTS;
    for (size_t i = 0; ivs && i < count; i++, out += bytes, in += bytes) {
        uint8_t iv[TWOFISH_BLOCK_SIZE];
        memcpy(iv, ivs + i * sizeof iv, sizeof iv);
        if (is_xts && direction == BLOCK_ENCRYPT)
            xts_encrypt_message(&keys->data, &keys->tweak, encrypt_blocks, iv, bytes, out, in);
        else if (is_xts)
            xts_decrypt_message(&keys->data, &keys->tweak, decrypt_blocks, encrypt_blocks, iv,
                                bytes, out, in);
        else if (direction == BLOCK_ENCRYPT)
            cbc_encrypt(&keys->data, encrypt_blocks, sizeof iv, iv, bytes, out, in);
        else
            cbc_decrypt(&keys->data, decrypt_blocks, sizeof iv, iv, bytes, out, in);
    }
    return ivs; /* ECB is for ESSIV, which has no hash of 192 bits */
}

static void nettle_close(void *context)
{
    secret_free(context);
}

const struct block_library nettle_library = {
    .name = "nettle",
    .open = nettle_open,
    .apply = nettle_apply,
    .close = nettle_close,
};
