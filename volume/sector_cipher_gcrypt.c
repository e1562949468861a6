/* libgcrypt's settings belong to the whole process, which may be an nbdkit whose plugin uses it
 * too. So its secure pool is left alone: that has one size for good, and is in core dumps. */
#include "volume/sector_cipher_library.h"

#include <gcrypt.h>
#include <pthread.h>
#include <string.h>

#define LEAST_VERSION "1.9.0" /* for SM3 */
#define MAX_DIGEST_BYTES 64

static pthread_mutex_t setup_mutex = PTHREAD_MUTEX_INITIALIZER;

/* The check is also libgcrypt's initialisation, which may be repeated but is not thread-safe. */
static int start(struct error *error)
{
    pthread_mutex_lock(&setup_mutex);
    bool usable = gcry_check_version(LEAST_VERSION);
    pthread_mutex_unlock(&setup_mutex);
    return usable ? 0 : error_set(error, ENOTSUP, "libgcrypt is older than " LEAST_VERSION);
}

/* A handle is one allocation, of a size that libgcrypt does not tell; it wipes it when closing.
 * Should another thread be given such pages meanwhile, they are freed like any others.
 * libgcrypt cannot tell its present allocators, so they are cleared, not restored: this cannot
 * share a process with code that installs its own, such as another plugin of nbdkit's. */
static gcry_error_t open_locked(gcry_cipher_hd_t *handle, int algorithm, int mode)
{
    pthread_mutex_lock(&setup_mutex);
    gcry_set_allocation_handler(secret_pages, secret_pages, NULL, NULL, NULL);
    gcry_error_t failure = gcry_cipher_open(handle, algorithm, mode, GCRY_CIPHER_SECURE);
    gcry_set_allocation_handler(NULL, NULL, NULL, NULL, NULL);
    pthread_mutex_unlock(&setup_mutex);
    return failure;
}

static int describe(gcry_error_t failure, const char *algorithm, struct error *error)
{
    if (gcry_err_code(failure) == GPG_ERR_ENOMEM)
        return error_no_memory(error);
    return error_set(error, ENOTSUP, "this system's libgcrypt refuses %s: %s", algorithm,
                     gcry_strerror(failure));
}

/* Serpent defines a short key as the long one that goes on with a 1 bit and zeroes. libgcrypt does
 * that only for some sizes, and takes others wrongly. */
static struct secret *lengthen_serpent_keys(const struct secret *keys, size_t count)
{
    size_t bytes = keys->bytes / count;
    struct secret *whole = secret_new(count * NARROW_MAX_KEY_BYTES);
    for (size_t i = 0; whole && i < count; i++) {
        uint8_t *key = whole->data + i * NARROW_MAX_KEY_BYTES;
        memcpy(key, keys->data + i * bytes, bytes);
        if (bytes < NARROW_MAX_KEY_BYTES)
            key[bytes] = 1;
    }
    return whole;
}

static int gcrypt_open(void **context, struct block_mode mode, const struct secret *key,
                       struct error *error)
{
    /* The key's size picks the variant, whichever one is named. */
    static const int algorithms[] = {
        [BLOCK_AES] = GCRY_CIPHER_AES192,
        [BLOCK_SERPENT] = GCRY_CIPHER_SERPENT256,
        [BLOCK_TWOFISH] = GCRY_CIPHER_TWOFISH,
    };
    static const int chainings[] = {
        [CHAINING_XTS] = GCRY_CIPHER_MODE_XTS,
        [CHAINING_CBC] = GCRY_CIPHER_MODE_CBC,
        [CHAINING_ECB] = GCRY_CIPHER_MODE_ECB,
    };
    int result = start(error);
    if (result < 0)
        return result;
    auto_release(secret_free) struct secret *lengthened = NULL;
    if (mode.cipher == BLOCK_SERPENT) {
        key = lengthened = lengthen_serpent_keys(key, mode.chaining == CHAINING_XTS ? 2 : 1);
        if (!key)
            return error_no_memory(error);
    }
    int algorithm = algorithms[mode.cipher];
    gcry_cipher_hd_t handle = NULL;
    gcry_error_t failure = open_locked(&handle, algorithm, chainings[mode.chaining])
                               ?: gcry_cipher_setkey(handle, key->data, key->bytes);
    *context = handle;
    return failure ? describe(failure, gcry_cipher_algo_name(algorithm), error) : 0;
}

static bool gcrypt_apply(void *context, enum block_direction direction, uint8_t *out,
                         const uint8_t *in, size_t bytes, size_t count, const uint8_t *ivs)
{
    for (size_t i = 0; i < count; i++, out += bytes, in += bytes) {
        if (ivs &&
            gcry_cipher_setiv(context, ivs + i * NARROW_BLOCK_BYTES, NARROW_BLOCK_BYTES) != 0)
            return false;
        gcry_error_t failure = direction == BLOCK_ENCRYPT
                                   ? gcry_cipher_encrypt(context, out, bytes, in, bytes)
                                   : gcry_cipher_decrypt(context, out, bytes, in, bytes);
        if (failure)
            return false;
    }
    return true;
}

static void gcrypt_close(void *context)
{
    gcry_cipher_close(context);
}

const struct block_library gcrypt_library = {
    .name = "libgcrypt",
    .open = gcrypt_open,
    .apply = gcrypt_apply,
    .close = gcrypt_close,
};

int gcrypt_hash_key(struct secret **made, const struct essiv_hash *hash, const struct secret *key,
                    struct error *error)
{
    int result = start(error);
    if (result < 0)
        return result;
    auto_release(secret_free) struct secret *digest = secret_new(MAX_DIGEST_BYTES);
    if (!digest)
        return error_no_memory(error);
    gcry_buffer_t input = { .len = key->bytes, .data = key->data };
    gcry_error_t failure = gcry_md_hash_buffers(hash->gcrypt_id, 0, digest->data, &input, 1);
    if (failure)
        return describe(failure, hash->name, error);
    digest->bytes = hash->bytes;
    *made = TAKE(digest);
    return 0;
}
