/* The provider's functions (provider-cipher(7)) are called directly, not through EVP, for two
 * reasons: EVP hides where the key schedule lies, so that it could not be locked in memory; and it
 * looks parameters up by name for each new IV, which costs as much as a small sector. */
#include "volume/sector_cipher_aes.h"

#include "base/size.h"

#include <endian.h>
#include <malloc.h>
#include <openssl/core_dispatch.h>
#include <openssl/evp.h>
#include <openssl/provider.h>
#include <pthread.h>
#include <sched.h>
#include <sodium.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#define BLOCK_BYTES 16
#define MAX_LANES 64
#define ESSIV_SALT_BYTES 32

struct mode {
    EVP_CIPHER *cipher; /* keeps the provider loaded */
    void *provider;
    OSSL_FUNC_cipher_newctx_fn *new_context;
    OSSL_FUNC_cipher_freectx_fn *free_context;
    OSSL_FUNC_cipher_encrypt_init_fn *init[2]; /* by direction */
    OSSL_FUNC_cipher_cipher_fn *apply;
};

/* A context holds the IV, so threads cannot share one. Each CPU has a lane of them. */
struct lane {
    pthread_mutex_t mutex;
    void *data[2]; /* by direction */
    void *iv;      /* for ESSIV */
};

struct aes_sectors {
    struct mode data_mode;
    struct mode iv_mode;
    size_t lane_count;
    struct lane lanes[MAX_LANES];
};

static void take_functions(struct mode *mode, const OSSL_DISPATCH *function)
{
    for (; function->function_id; function++)
        if (function->function_id == OSSL_FUNC_CIPHER_NEWCTX)
            mode->new_context = OSSL_FUNC_cipher_newctx(function);
        else if (function->function_id == OSSL_FUNC_CIPHER_FREECTX)
            mode->free_context = OSSL_FUNC_cipher_freectx(function);
        else if (function->function_id == OSSL_FUNC_CIPHER_ENCRYPT_INIT)
            mode->init[AES_SECTORS_ENCRYPT] = OSSL_FUNC_cipher_encrypt_init(function);
        else if (function->function_id == OSSL_FUNC_CIPHER_DECRYPT_INIT)
            mode->init[AES_SECTORS_DECRYPT] = OSSL_FUNC_cipher_decrypt_init(function);
        else if (function->function_id == OSSL_FUNC_CIPHER_CIPHER)
            mode->apply = OSSL_FUNC_cipher_cipher(function);
}

static int load_mode(struct mode *mode, size_t key_bits, const char *chaining, struct error *error)
{
    char name[32];
    size_t length = snprintf(name, sizeof name, "AES-%zu-%s", key_bits, chaining);
    mode->cipher = EVP_CIPHER_fetch(NULL, name, NULL);
    if (mode->cipher) {
        const OSSL_PROVIDER *provider = EVP_CIPHER_get0_provider(mode->cipher);
        int no_cache;
        const OSSL_ALGORITHM *all =
            OSSL_PROVIDER_query_operation(provider, OSSL_OP_CIPHER, &no_cache);
        for (const OSSL_ALGORITHM *each = all; each && each->algorithm_names; each++) {
            const char *names = each->algorithm_names;
            if (strcspn(names, ":") == length && strncasecmp(names, name, length) == 0)
                take_functions(mode, each->implementation);
        }
        OSSL_PROVIDER_unquery_operation(provider, OSSL_OP_CIPHER, all);
        mode->provider = OSSL_PROVIDER_get0_provider_ctx(provider);
    }
    if (!mode->new_context || !mode->free_context || !mode->init[0] || !mode->init[1] ||
        !mode->apply)
        return error_set(error, ENOTSUP, "this system's OpenSSL does not offer %s", name);
    return 0;
}

static int new_context(void **context, const struct mode *mode,
                       enum aes_sectors_direction direction, const struct secret *key,
                       struct error *error)
{
    *context = mode->new_context(mode->provider);
    if (!*context)
        return error_no_memory(error);
    /* Where this fails, so does the locking of secrets, which is reported. The pages are shared
     * with other allocations, and so stay locked. */
    mlock(*context, malloc_usable_size(*context));
    if (!mode->init[direction](*context, key->data, key->bytes, NULL, 0, NULL))
        return error_set(error, EIO, "OpenSSL refused the AES key");
    return 0;
}

/* ESSIV encrypts the sector's number under the SHA-256 of the key. */
static int prepare_essiv(struct aes_sectors *aes, const struct secret *key, struct error *error)
{
    auto_release(secret_free) struct secret *salt = secret_new(ESSIV_SALT_BYTES);
    if (!salt || !EVP_Digest(key->data, key->bytes, salt->data, NULL, EVP_sha256(), NULL))
        return error_no_memory(error);
    int result = load_mode(&aes->iv_mode, ESSIV_SALT_BYTES * 8, "ECB", error);
    for (size_t i = 0; result == 0 && i < aes->lane_count; i++)
        result = new_context(&aes->lanes[i].iv, &aes->iv_mode, AES_SECTORS_ENCRYPT, salt, error);
    return result;
}

int aes_sectors_new(struct aes_sectors **made, enum cipher_kind kind, const struct secret *key,
                    struct error *error)
{
    bool xts = kind == CIPHER_AES_XTS;
    size_t half = key->bytes / 2;
    if (xts && sodium_memcmp(key->data, key->data + half, half) == 0)
        return error_set(error, ENOTSUP, "an AES-XTS key with two equal halves is not supported");

    auto_release(aes_sectors_free) struct aes_sectors *aes = calloc(1, sizeof *aes);
    if (!aes)
        return error_no_memory(error);
    long cpus = sysconf(_SC_NPROCESSORS_CONF);
    aes->lane_count = MIN(MAX(cpus, 1) * 2, MAX_LANES);
    for (size_t i = 0; i < aes->lane_count; i++)
        pthread_mutex_init(&aes->lanes[i].mutex, NULL);

    int result =
        load_mode(&aes->data_mode, (xts ? half : key->bytes) * 8, xts ? "XTS" : "CBC", error);
    for (size_t i = 0; result == 0 && i < aes->lane_count; i++)
        for (int direction = 0; result == 0 && direction < 2; direction++)
            result =
                new_context(&aes->lanes[i].data[direction], &aes->data_mode, direction, key, error);
    if (result == 0 && !xts)
        result = prepare_essiv(aes, key, error);
    if (result == 0)
        *made = TAKE(aes);
    return result;
}

static void free_context(const struct mode *mode, void *context)
{
    if (context)
        mode->free_context(context);
}

void aes_sectors_free(struct aes_sectors *aes)
{
    if (!aes)
        return;
    for (size_t i = 0; i < aes->lane_count; i++) {
        struct lane *lane = &aes->lanes[i];
        free_context(&aes->data_mode, lane->data[AES_SECTORS_ENCRYPT]);
        free_context(&aes->data_mode, lane->data[AES_SECTORS_DECRYPT]);
        free_context(&aes->iv_mode, lane->iv);
        pthread_mutex_destroy(&lane->mutex);
    }
    EVP_CIPHER_free(aes->data_mode.cipher);
    EVP_CIPHER_free(aes->iv_mode.cipher);
    free(aes);
}

/* This CPU's lane is busy only if its holder was preempted; then any other will do. */
static struct lane *lock_lane(struct aes_sectors *aes)
{
    size_t home = (unsigned)sched_getcpu() * 2 % aes->lane_count;
    for (size_t i = 0; i < aes->lane_count; i++) {
        struct lane *lane = &aes->lanes[(home + i) % aes->lane_count];
        if (pthread_mutex_trylock(&lane->mutex) == 0)
            return lane;
    }
    pthread_mutex_lock(&aes->lanes[home].mutex);
    return &aes->lanes[home];
}

int aes_sectors_apply(struct aes_sectors *aes, enum aes_sectors_direction direction, uint8_t *out,
                      const uint8_t *in, const struct sector_run *run)
{
    struct lane *lane = lock_lane(aes);
    void *context = lane->data[direction];
    size_t bytes = run->sector_bytes, done;
    bool ok = true;
    for (size_t i = 0; ok && i < run->sector_count; i++) {
        uint64_t number = htole64((run->first_iv + i * run->iv_step) & run->iv_mask);
        uint8_t iv[BLOCK_BYTES] = { 0 };
        memcpy(iv, &number, sizeof number);
        ok = (!lane->iv || aes->iv_mode.apply(lane->iv, iv, &done, sizeof iv, iv, sizeof iv)) &&
             aes->data_mode.init[direction](context, NULL, 0, iv, sizeof iv, NULL) &&
             aes->data_mode.apply(context, out + i * bytes, &done, bytes, in + i * bytes, bytes);
    }
    pthread_mutex_unlock(&lane->mutex);
    return ok ? 0 : -EIO;
}
