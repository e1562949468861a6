/* The provider's functions (provider-cipher(7)) are called directly, not through EVP, for two
 * reasons: EVP hides where the key schedule lies, so that it could not be locked in memory; and it
 * looks parameters up by name for each new IV, which costs as much as a small sector. */
#include "volume/sector_cipher_library.h"

#include <malloc.h>
#include <openssl/core_dispatch.h>
#include <openssl/evp.h>
#include <openssl/provider.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

struct openssl_aes {
    EVP_CIPHER *cipher; /* keeps the provider loaded */
    void *provider;
    OSSL_FUNC_cipher_newctx_fn *new_context;
    OSSL_FUNC_cipher_freectx_fn *free_context;
    OSSL_FUNC_cipher_encrypt_init_fn *init[2]; /* by direction */
    OSSL_FUNC_cipher_cipher_fn *apply;
    void *contexts[2]; /* by direction */
};

static void take_functions(struct openssl_aes *aes, const OSSL_DISPATCH *function)
{
    for (; function->function_id; function++)
        if (function->function_id == OSSL_FUNC_CIPHER_NEWCTX)
            aes->new_context = OSSL_FUNC_cipher_newctx(function);
        else if (function->function_id == OSSL_FUNC_CIPHER_FREECTX)
            aes->free_context = OSSL_FUNC_cipher_freectx(function);
        else if (function->function_id == OSSL_FUNC_CIPHER_ENCRYPT_INIT)
            aes->init[BLOCK_ENCRYPT] = OSSL_FUNC_cipher_encrypt_init(function);
        else if (function->function_id == OSSL_FUNC_CIPHER_DECRYPT_INIT)
            aes->init[BLOCK_DECRYPT] = OSSL_FUNC_cipher_decrypt_init(function);
        else if (function->function_id == OSSL_FUNC_CIPHER_CIPHER)
            aes->apply = OSSL_FUNC_cipher_cipher(function);
}

static int load_mode(struct openssl_aes *aes, size_t key_bits, const char *chaining,
                     struct error *error)
{
    char name[32];
    size_t length = snprintf(name, sizeof name, "AES-%zu-%s", key_bits, chaining);
    aes->cipher = EVP_CIPHER_fetch(NULL, name, NULL);
    if (aes->cipher) {
        const OSSL_PROVIDER *provider = EVP_CIPHER_get0_provider(aes->cipher);
        int no_cache;
        const OSSL_ALGORITHM *all =
            OSSL_PROVIDER_query_operation(provider, OSSL_OP_CIPHER, &no_cache);
        for (const OSSL_ALGORITHM *each = all; each && each->algorithm_names; each++) {
            const char *names = each->algorithm_names;
            if (strcspn(names, ":") == length && strncasecmp(names, name, length) == 0)
                take_functions(aes, each->implementation);
        }
        OSSL_PROVIDER_unquery_operation(provider, OSSL_OP_CIPHER, all);
        aes->provider = OSSL_PROVIDER_get0_provider_ctx(provider);
    }
    if (!aes->new_context || !aes->free_context || !aes->init[0] || !aes->init[1] || !aes->apply)
        return error_set(error, ENOTSUP, "this system's OpenSSL does not offer %s", name);
    return 0;
}

static int set_key(struct openssl_aes *aes, enum block_direction direction,
                   const struct secret *key, struct error *error)
{
    void *context = aes->contexts[direction] = aes->new_context(aes->provider);
    if (!context)
        return error_no_memory(error);
    /* Where this fails, so does the locking of secrets, which is reported. The pages are shared
     * with other allocations, and so stay locked. */
    mlock(context, malloc_usable_size(context));
    if (!aes->init[direction](context, key->data, key->bytes, NULL, 0, NULL))
        return error_set(error, EIO, "OpenSSL refused the AES key");
    return 0;
}

static int openssl_open(void **context, struct block_mode mode, const struct secret *key,
                        struct error *error)
{
    static const char *const chainings[] = {
        [CHAINING_XTS] = "XTS",
        [CHAINING_CBC] = "CBC",
        [CHAINING_ECB] = "ECB",
    };
    struct openssl_aes *aes = *context = calloc(1, sizeof *aes);
    if (!aes)
        return error_no_memory(error);
    size_t key_bits = key->bytes * 8 / (mode.chaining == CHAINING_XTS ? 2 : 1);
    return load_mode(aes, key_bits, chainings[mode.chaining], error)
               ?: set_key(aes, BLOCK_ENCRYPT, key, error)
               ?: set_key(aes, BLOCK_DECRYPT, key, error);
}

static bool openssl_apply(void *context, enum block_direction direction, uint8_t *out,
                          const uint8_t *in, size_t bytes, size_t count, const uint8_t *ivs)
{
    const struct openssl_aes *aes = context;
    void *keyed = aes->contexts[direction];
    for (size_t i = 0, done; i < count; i++) {
        if (ivs && !aes->init[direction](keyed, NULL, 0, ivs + i * NARROW_BLOCK_BYTES,
                                         NARROW_BLOCK_BYTES, NULL))
            return false;
        if (!aes->apply(keyed, out + i * bytes, &done, bytes, in + i * bytes, bytes))
            return false;
    }
    return true;
}

static void openssl_close(void *context)
{
    struct openssl_aes *aes = context;
    for (int direction = 0; direction < 2; direction++)
        if (aes->contexts[direction])
            aes->free_context(aes->contexts[direction]);
    EVP_CIPHER_free(aes->cipher);
    free(aes);
}

const struct block_library openssl_library = {
    .name = "openssl",
    .open = openssl_open,
    .apply = openssl_apply,
    .close = openssl_close,
};
