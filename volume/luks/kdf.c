#include "volume/luks/kdf.h"

#include "base/crew.h"
#include "base/memory.h"
#include "base/size.h"
#include "volume/luks/hash.h"

#include <argon2.h>
#include <limits.h>
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>

/* libargon2 starts a thread for each quarter of a lane in each pass; small lanes do not repay it.
 */
#define THREADED_LANE_KIB 1024
#define MAX_THREADS 16

bool kdf_is_argon2(const struct kdf *kdf)
{
    return strcmp(kdf->type, "argon2id") == 0 || strcmp(kdf->type, "argon2i") == 0;
}

bool kdf_is_pbkdf2(const struct kdf *kdf)
{
    return strcmp(kdf->type, "pbkdf2") == 0;
}

static int check_argon2(const struct kdf *kdf, struct error *error)
{
    if (kdf->iterations == 0 || kdf->lanes == 0 || kdf->lanes > ARGON2_MAX_LANES ||
        kdf->memory_kib / kdf->lanes < ARGON2_MIN_MEMORY ||
        kdf->salt_bytes < ARGON2_MIN_SALT_LENGTH)
        return error_set(error, ENOTSUP,
                         "Argon2 is not defined for %u passes over %u KiB in %u lanes with a salt "
                         "of %zu bytes",
                         kdf->iterations, kdf->memory_kib, kdf->lanes, kdf->salt_bytes);

    uint64_t bytes = kdf->memory_kib * KIB;
    uint64_t overhead = bytes / 128 + MIN(bytes, 4 * MIB); /* page tables, threads */
    struct memory_room room = memory_room();
    if (bytes + overhead > room.bytes)
        return error_set(error, ENOMEM, "key derivation needs %s of memory, and %s leaves %s",
                         size_text(bytes).text, room.bound,
                         size_text(room.bytes - MIN(overhead, room.bytes)).text);

    if ((uint64_t)kdf->memory_kib * kdf->iterations > KDF_MAX_ARGON2_WORK_KIB)
        return error_set(
            error, ENOTSUP, "key derivation of %u passes over %s is above the limit of %s in all",
            kdf->iterations, size_text(bytes).text, size_text(KDF_MAX_ARGON2_WORK_KIB * KIB).text);
    return 0;
}

int kdf_check(const struct kdf *kdf, struct error *error)
{
    if (kdf_is_argon2(kdf))
        return check_argon2(kdf, error);
    if (!kdf_is_pbkdf2(kdf))
        return error_set(error, ENOTSUP, "the key derivation '%s' is not supported", kdf->type);
    if (kdf->iterations == 0 || kdf->iterations > KDF_MAX_PBKDF2_ITERATIONS)
        return error_set(error, ENOTSUP,
                         "key derivation of %u iterations is outside the limits of 1 to %u",
                         kdf->iterations, KDF_MAX_PBKDF2_ITERATIONS);
    return hash_check(kdf->hash, error);
}

uint32_t kdf_threads(const struct kdf *kdf)
{
    if (!kdf_is_argon2(kdf) || kdf->memory_kib / kdf->lanes < THREADED_LANE_KIB)
        return 1;
    uint32_t count = crew_core_count();
    return MIN(kdf->lanes, MIN(count, MAX_THREADS));
}

/* Too large for the allocator of secrets, whose failure to lock is reported. libargon2 wipes it. */
static int map_blocks(uint8_t **memory, size_t bytes)
{
    void *blocks = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    *memory = blocks == MAP_FAILED ? NULL : blocks;
    if (!*memory)
        return ARGON2_MEMORY_ALLOCATION_ERROR;
    madvise(blocks, bytes, MADV_DONTDUMP);
    mlock2(blocks, bytes, MLOCK_ONFAULT);
    return ARGON2_OK;
}

static void unmap_blocks(uint8_t *memory, size_t bytes)
{
    munmap(memory, bytes);
}

static void *do_nothing(void *argument)
{
    return argument;
}

/* libargon2 neither wipes nor frees its memory when a thread fails to start, so find out first
 * how many can run beside it. */
static uint32_t startable_threads(const struct kdf *kdf)
{
    pthread_t threads[MAX_THREADS];
    uint32_t wanted = kdf_threads(kdf), started = 0;
    size_t bytes = (size_t)kdf->memory_kib * KIB;
    uint8_t *blocks;
    if (wanted == 1 || map_blocks(&blocks, bytes) != ARGON2_OK)
        return 1;
    while (started < wanted && pthread_create(&threads[started], NULL, do_nothing, NULL) == 0)
        started++;
    for (uint32_t i = 0; i < started; i++)
        pthread_join(threads[i], NULL);
    unmap_blocks(blocks, bytes);
    return MAX(started, 1);
}

static int derive_argon2(const struct kdf *kdf, const struct secret *passphrase, struct secret *key,
                         struct error *error)
{
    argon2_context context = {
        .out = key->data,
        .outlen = key->bytes,
        .pwd = passphrase->data,
        .pwdlen = passphrase->bytes,
        .salt = (uint8_t *)kdf->salt,
        .saltlen = kdf->salt_bytes,
        .t_cost = kdf->iterations,
        .m_cost = kdf->memory_kib,
        .lanes = kdf->lanes,
        .threads = startable_threads(kdf),
        .version = ARGON2_VERSION_13,
        .allocate_cbk = map_blocks,
        .free_cbk = unmap_blocks,
    };
    int status = argon2_ctx(&context, strcmp(kdf->type, "argon2i") == 0 ? Argon2_i : Argon2_id);
    if (status == ARGON2_OK)
        return 0;
    return error_set(error, ENOMEM, "key derivation in %s of memory failed: %s",
                     size_text(kdf->memory_kib * KIB).text, argon2_error_message(status));
}

static int derive_pbkdf2(const struct kdf *kdf, const struct secret *passphrase, struct secret *key,
                         struct error *error)
{
    auto_release(EVP_MD_free) EVP_MD *hash = NULL;
    int result = hash_fetch(&hash, kdf->hash, error);
    if (result < 0)
        return result;
    if (passphrase->bytes > INT_MAX ||
        !PKCS5_PBKDF2_HMAC((const char *)passphrase->data, passphrase->bytes, kdf->salt,
                           kdf->salt_bytes, kdf->iterations, hash, key->bytes, key->data))
        return error_no_memory(error);
    return 0;
}

int kdf_derive(const struct kdf *kdf, const struct secret *passphrase, struct secret *key,
               struct error *error)
{
    int result = kdf_is_argon2(kdf) ? derive_argon2(kdf, passphrase, key, error)
                                    : derive_pbkdf2(kdf, passphrase, key, error);
    secret_wipe_stack();
    return result;
}
