/* nbdkit-crypt-filter: serves the plaintext of the volume that the plugin holds.
 *
 * Every request goes to one volume over one shared context, and no client has a context of its
 * own. So each callback is overridden: nothing may pass through to the header. */
#include <nbdkit-filter.h>

#include "base/size.h"
#include "plugin/backend_store.h"
#include "plugin/complain.h"
#include "plugin/request_buffer.h"
#include "plugin/standalone.h"
#include "plugin/supervised.h"
#include "plugin/watched_store.h"

#include <inttypes.h>
#include <pthread.h>
#include <string.h>
#include <sys/socket.h>

#define MAX_CONNECTIONS 64
#define MAX_REQUEST_BYTES (64 * MIB)
#define MAX_DAMAGE_MESSAGES 1000

static bool supervised;
static bool parallel;
static nbdkit_backend *backend;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static unsigned connection_count;
static struct secret *key; /* until the volume is open */
static struct volume_spec spec;
static struct carryover *carryover; /* null when the filter is alone */
static struct backend_traits traits;
static struct store *store;
static struct volume *volume;

static int crypt_config(nbdkit_next_config *next, nbdkit_backend *below, const char *name,
                        const char *value)
{
    if (strcmp(name, "supervised") == 0)
        return parse_flag(value, &supervised);
    int taken = standalone_config(name, value);
    return taken == 0 ? next(below, name, value) : MIN(taken, 0);
}

static int crypt_config_complete(nbdkit_next_config_complete *next, nbdkit_backend *below)
{
    return supervised || standalone_config_complete() == 0 ? next(below) : -1;
}

static int crypt_get_ready(int thread_model)
{
    parallel = thread_model == NBDKIT_THREAD_MODEL_PARALLEL;
    return 0;
}

static void log_damage(void *context, uint64_t sector)
{
    (void)context;
    static atomic_uint message_count;
    if (message_count++ < MAX_DAMAGE_MESSAGES)
        nbdkit_error("sector %" PRIu64 " (at byte %" PRIu64 ") failed its authentication; "
                     "nbdcrypt verify lists all the damage",
                     sector, sector * spec.sector_bytes);
}

static int open_volume(struct error *error)
{
    int result = volume_open(&volume, store, &spec, key, carryover, error);
    if (result < 0)
        return result;
    volume_on_damage(volume, log_damage, NULL);
    secret_free(TAKE(key));
    return 0;
}

/* Alone, the filter learns of nbdkit -r only from the first client, and opens the volume then. */
static int unlock_alone(struct error *error)
{
    auto_release(store_free) struct store *reader = NULL;
    int result = backend_store_open(&reader, backend, true, parallel, &traits, error);
    return result < 0 ? result : standalone_unlock(reader, &spec, &key, error);
}

static int open_alone(bool readonly, struct error *error)
{
    int result = backend_store_open(&store, backend, readonly, parallel, &traits, error);
    spec.readonly = readonly || !traits.writable;
    if (result == 0 && !spec.readonly)
        result = standalone_check_writable(error);
    if (result < 0 || (result = open_volume(error)) < 0)
        store_free(TAKE(store));
    else if (!spec.readonly && !traits.can_flush)
        nbdkit_error("warning: the plugin cannot flush, so a power cut can lose flushed writes");
    return result;
}

static int open_supervised(struct handover_disk *disk, struct error *error)
{
    int result = supervised_receive(&spec, disk, &key, &carryover, error);
    if (result < 0)
        return result;
    result = disk->is_local
                 ? supervised_open_disk(&store, disk, error)
                 : backend_store_open(&store, backend, spec.readonly, parallel, &traits, error);
    if (result < 0)
        return result;
    spec.readonly |= !disk->is_local && !traits.writable;
    store = watched_store_new(store, carryover);
    return store ? open_volume(error) : error_no_memory(error);
}

static int crypt_after_fork(nbdkit_backend *below)
{
    struct error error;
    backend = below;
    if (!supervised)
        return unlock_alone(&error) < 0 ? complain(&error) : 0;
    request_buffer_start(); /* the command puts no filter above this one */
    struct handover_disk disk = { 0 };
    int result = open_supervised(&disk, &error);
    supervised_reply(volume, store, &disk, result, &error);
    return 0;
}

static void crypt_cleanup(nbdkit_backend *below)
{
    (void)below;
    int result = volume ? volume_finish(volume) : 0;
    if (result < 0)
        nbdkit_error("some writes may not have reached the disk: %s", strerror(-result));
    /* The thread that awaits the command still uses the volume. */
    if (supervised)
        _exit(result < 0);
    volume_free(TAKE(volume));
    store_free(TAKE(store));
    secret_free(TAKE(key));
}

static bool is_networked(void)
{
    struct sockaddr_storage peer;
    socklen_t peer_bytes = sizeof peer;
    return nbdkit_peer_name((struct sockaddr *)&peer, &peer_bytes) == 0 &&
           (peer.ss_family == AF_INET || peer.ss_family == AF_INET6);
}

static void *crypt_open(nbdkit_next_open *next, nbdkit_context *context, int readonly,
                        const char *export_name, int is_tls)
{
    (void)next, (void)context;
    struct error error;
    int result = 0;
    pthread_mutex_lock(&mutex);
    if (!is_tls && is_networked())
        result = error_set(&error, EPERM, "plaintext is not served over TCP; use -U or --tls");
    else if (connection_count == MAX_CONNECTIONS)
        result = error_set(&error, EBUSY, "refusing more than %d connections", MAX_CONNECTIONS);
    else if (!volume)
        result = open_alone(readonly, &error);
    if (result < 0)
        complain(&error);
    else
        connection_count++;
    pthread_mutex_unlock(&mutex);
    if (supervised && result == 0)
        supervised_connect(export_name);
    return result < 0 ? NULL : volume;
}

static void crypt_close(void *handle)
{
    (void)handle;
    supervised_disconnect();
    pthread_mutex_lock(&mutex);
    connection_count--;
    pthread_mutex_unlock(&mutex);
}

#define ANSWER(type, question, value)                                                              \
    static type crypt_##question(nbdkit_next *next, void *handle)                                  \
    {                                                                                              \
        (void)next, (void)handle;                                                                  \
        return (value);                                                                            \
    }

ANSWER(int64_t, get_size, (int64_t)volume_size_bytes(volume))
ANSWER(const char *, export_description, NULL)
ANSWER(int, can_write, !spec.readonly)
ANSWER(int, can_flush, true) /* even over a plugin that cannot: a journal may hold writes */
ANSWER(int, can_fua, NBDKIT_FUA_NATIVE)
ANSWER(int, is_rotational, traits.is_rotational)
ANSWER(int, can_trim, spec.allow_discards)
ANSWER(int, can_zero, NBDKIT_ZERO_NATIVE)
ANSWER(int, can_fast_zero, false)
ANSWER(int, can_extents, false)
ANSWER(int, can_cache, NBDKIT_CACHE_NONE)
ANSWER(int, can_multi_conn, true)

static int crypt_block_size(nbdkit_next *next, void *handle, uint32_t *minimum, uint32_t *preferred,
                            uint32_t *maximum)
{
    (void)next, (void)handle;
    *minimum = 1;
    *preferred = VOLUME_MAX_SECTOR_BYTES;
    *maximum = MAX_REQUEST_BYTES;
    return 0;
}

/* nbdkit would send any other errno as EINVAL, which blames the client. */
static int answer(int result, int *errnum)
{
    if (result == 0)
        return 0;
    if (carryover)
        tally_add(&carryover->failed_requests, 1);
    bool is_full = result == -ENOSPC || result == -EDQUOT || result == -EFBIG;
    *errnum = is_full ? ENOSPC : result == -ESHUTDOWN ? ESHUTDOWN : EIO;
    return -1;
}

static int answer_transfer(int result, bool is_write, uint32_t bytes, int *errnum)
{
    if (result == 0 && carryover)
        tally_add(is_write ? &carryover->written_bytes : &carryover->read_bytes, bytes);
    return answer(result, errnum);
}

static int crypt_pread(nbdkit_next *next, void *handle, void *buffer, uint32_t bytes,
                       uint64_t offset, uint32_t flags, int *errnum)
{
    (void)next, (void)flags;
    int result = volume_read(handle, buffer, bytes, offset);
    request_buffer_trim(buffer, bytes, bytes);
    return answer_transfer(result, false, bytes, errnum);
}

static int crypt_pwrite(nbdkit_next *next, void *handle, const void *buffer, uint32_t bytes,
                        uint64_t offset, uint32_t flags, int *errnum)
{
    (void)next;
    int result = volume_write(handle, buffer, bytes, offset, flags & NBDKIT_FLAG_FUA);
    request_buffer_trim(buffer, bytes, 0);
    return answer_transfer(result, true, bytes, errnum);
}

static int crypt_zero(nbdkit_next *next, void *handle, uint32_t bytes, uint64_t offset,
                      uint32_t flags, int *errnum)
{
    (void)next;
    int result = volume_zero(handle, bytes, offset, flags & NBDKIT_FLAG_FUA);
    return answer_transfer(result, true, bytes, errnum);
}

static int crypt_trim(nbdkit_next *next, void *handle, uint32_t bytes, uint64_t offset,
                      uint32_t flags, int *errnum)
{
    (void)next;
    return answer(volume_discard(handle, bytes, offset, flags & NBDKIT_FLAG_FUA), errnum);
}

static int crypt_flush(nbdkit_next *next, void *handle, uint32_t flags, int *errnum)
{
    (void)next, (void)flags;
    return answer(volume_flush(handle), errnum);
}

static struct nbdkit_filter filter = {
    .name = "crypt",
    .longname = "nbdcrypt's encryption filter",
    .config_help = "key-file=FILE            The key, byte for byte.\n"
                   "passphrase=-|+FILE|-FD   Or a passphrase: asked for, or one line.\n"
                   "key-slot=NUMBER          Try only this keyslot.\n"
                   "header=FILE              A detached LUKS header.\n"
                   "allow-discards=true      Pass trim requests on to the plugin.",
    .load = secret_protect_process,
    .config = crypt_config,
    .config_complete = crypt_config_complete,
    .get_ready = crypt_get_ready,
    .after_fork = crypt_after_fork,
    .cleanup = crypt_cleanup,
    .open = crypt_open,
    .close = crypt_close,
    .get_size = crypt_get_size,
    .export_description = crypt_export_description,
    .block_size = crypt_block_size,
    .can_write = crypt_can_write,
    .can_flush = crypt_can_flush,
    .is_rotational = crypt_is_rotational,
    .can_trim = crypt_can_trim,
    .can_zero = crypt_can_zero,
    .can_fast_zero = crypt_can_fast_zero,
    .can_extents = crypt_can_extents,
    .can_fua = crypt_can_fua,
    .can_multi_conn = crypt_can_multi_conn,
    .can_cache = crypt_can_cache,
    .pread = crypt_pread,
    .pwrite = crypt_pwrite,
    .flush = crypt_flush,
    .trim = crypt_trim,
    .zero = crypt_zero,
};

struct nbdkit_filter *filter_init(void);
__attribute__((visibility("default"))) NBDKIT_REGISTER_FILTER(filter)
