#include "volume/sector_cipher_narrow.h"

#include "base/size.h"

#include <endian.h>
#include <pthread.h>
#include <sched.h>
#include <sodium.h>
#include <string.h>

#define MAX_LANES 64
#define BATCH_SECTORS 64
#define BENBI_BLOCKS (512 / NARROW_BLOCK_BYTES) /* for each step of the IV, whatever the sector */

/* Threads cannot share a library's contexts, so each CPU has a lane of them. */
struct lane {
    pthread_mutex_t mutex;
    void *data;
    void *iv; /* for ESSIV */
};

struct narrow_sectors {
    const struct block_library *data_library;
    const struct block_library *iv_library;
    bool benbi;
    size_t lane_count;
    struct lane lanes[MAX_LANES];
};

static const struct block_library *library_for(struct block_mode mode, const struct secret *key)
{
    bool is_xts = mode.chaining == CHAINING_XTS, is_192 = key->bytes == (is_xts ? 48 : 24);
    if (mode.cipher == BLOCK_TWOFISH && is_192)
        return &nettle_library;
    return mode.cipher == BLOCK_AES && !(is_xts && is_192) ? &openssl_library : &gcrypt_library;
}

/* ESSIV encrypts the IV with the same block cipher, under the hash of the whole key. */
static int prepare_essiv(struct narrow_sectors *narrow, const struct narrow_spec *spec,
                         const struct secret *key, struct error *error)
{
    auto_release(secret_free) struct secret *salt = NULL;
    int result = gcrypt_hash_key(&salt, spec->essiv, key, error);
    if (result < 0)
        return result;
    struct block_mode mode = { spec->mode.cipher, CHAINING_ECB };
    narrow->iv_library = library_for(mode, salt);
    for (size_t i = 0; result == 0 && i < narrow->lane_count; i++)
        result = narrow->iv_library->open(&narrow->lanes[i].iv, mode, salt, error);
    return result;
}

int narrow_sectors_new(struct narrow_sectors **made, const struct narrow_spec *spec,
                       const struct secret *key, struct error *error)
{
    size_t half = key->bytes / 2;
    if (spec->mode.chaining == CHAINING_XTS &&
        sodium_memcmp(key->data, key->data + half, half) == 0)
        return error_set(error, ENOTSUP, "an XTS key with two equal halves is not supported");

    auto_release(narrow_sectors_free) struct narrow_sectors *narrow = calloc(1, sizeof *narrow);
    if (!narrow)
        return error_no_memory(error);
    long cpus = sysconf(_SC_NPROCESSORS_CONF);
    narrow->lane_count = MIN(MAX(cpus, 1) * 2, MAX_LANES);
    for (size_t i = 0; i < narrow->lane_count; i++)
        pthread_mutex_init(&narrow->lanes[i].mutex, NULL);
    narrow->benbi = spec->benbi;
    narrow->data_library = library_for(spec->mode, key);

    int result = 0;
    for (size_t i = 0; result == 0 && i < narrow->lane_count; i++)
        result = narrow->data_library->open(&narrow->lanes[i].data, spec->mode, key, error);
    if (result == 0 && spec->essiv)
        result = prepare_essiv(narrow, spec, key, error);
    if (result == 0)
        *made = TAKE(narrow);
    return result;
}

void narrow_sectors_free(struct narrow_sectors *narrow)
{
    if (!narrow)
        return;
    for (size_t i = 0; i < narrow->lane_count; i++) {
        struct lane *lane = &narrow->lanes[i];
        if (lane->data)
            narrow->data_library->close(lane->data);
        if (lane->iv)
            narrow->iv_library->close(lane->iv);
        pthread_mutex_destroy(&lane->mutex);
    }
    free(narrow);
}

const char *narrow_sectors_library(const struct narrow_sectors *narrow)
{
    return narrow->data_library->name;
}

/* This CPU's lane is busy only if its holder was preempted; then any other will do. */
static struct lane *lock_lane(struct narrow_sectors *narrow)
{
    size_t home = (unsigned)sched_getcpu() * 2 % narrow->lane_count;
    for (size_t i = 0; i < narrow->lane_count; i++) {
        struct lane *lane = &narrow->lanes[(home + i) % narrow->lane_count];
        if (pthread_mutex_trylock(&lane->mutex) == 0)
            return lane;
    }
    pthread_mutex_lock(&narrow->lanes[home].mutex);
    return &narrow->lanes[home];
}

/* Those of count sectors of the run, from its sector first on. */
static bool make_ivs(const struct narrow_sectors *narrow, const struct lane *lane,
                     const struct sector_run *run, size_t first, size_t count, uint8_t *ivs)
{
    const bool benbi = narrow->benbi;
    const uint64_t step = run->iv_step, mask = run->iv_mask;
    uint64_t number = run->first_iv + first * step;
    for (size_t i = 0; i < count; i++, number += step) {
        uint64_t halves[2] = { 0 };
        if (benbi)
            halves[1] = htobe64(number * BENBI_BLOCKS + 1);
        else
            halves[0] = htole64(number & mask);
        memcpy(ivs + i * NARROW_BLOCK_BYTES, halves, sizeof halves);
    }
    return !lane->iv || narrow->iv_library->apply(lane->iv, BLOCK_ENCRYPT, ivs, ivs,
                                                  count * NARROW_BLOCK_BYTES, 1, NULL);
}

int narrow_sectors_apply(struct narrow_sectors *narrow, enum block_direction direction,
                         uint8_t *out, const uint8_t *in, const struct sector_run *run)
{
    struct lane *lane = lock_lane(narrow);
    size_t bytes = run->sector_bytes;
    bool ok = true;
    for (size_t i = 0; ok && i < run->sector_count; i += BATCH_SECTORS) {
        uint8_t ivs[BATCH_SECTORS * NARROW_BLOCK_BYTES];
        size_t count = MIN(run->sector_count - i, BATCH_SECTORS);
        ok = make_ivs(narrow, lane, run, i, count, ivs) &&
             narrow->data_library->apply(lane->data, direction, out + i * bytes, in + i * bytes,
                                         bytes, count, ivs);
    }
    pthread_mutex_unlock(&lane->mutex);
    return ok ? 0 : -EIO;
}
