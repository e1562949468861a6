/* nbdkit-uring-plugin: serves a file or a disk through io/. */
#define NBDKIT_API_VERSION 2
#define THREAD_MODEL NBDKIT_THREAD_MODEL_PARALLEL
#include <nbdkit-plugin.h>

#include "io/file_store.h"
#include "io/lock.h"
#include "plugin/complain.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>

static char *path;
static int fd = -1;
static struct file_store_settings settings;

/* All connections share one store, so that a flush on any of them covers them all. */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct store *store;
static unsigned connection_count;

static void close_disk(void)
{
    store_free(TAKE(store));
    fd_close(&fd);
}

static void uring_unload(void)
{
    close_disk();
    free(path);
}

static int uring_config(const char *key, const char *value)
{
    struct error error;
    if (strcmp(key, "file") == 0) {
        free(path);
        path = nbdkit_absolute_path(value);
        return path ? 0 : -1;
    }
    if (strcmp(key, "fd") == 0)
        return nbdkit_parse_int(key, value, &fd);
    if (strcmp(key, "engine") == 0)
        return io_engine_parse(value, &settings.engine, &error) < 0 ? complain(&error) : 0;
    if (strcmp(key, "direct") == 0)
        return parse_flag(value, &settings.direct);
    nbdkit_error("unknown parameter '%s'; nbdkit --help with these arguments lists them", key);
    return -1;
}

static int uring_config_complete(void)
{
    if (!path == (fd >= 0))
        return 0;
    nbdkit_error("give either file=PATH or fd=NUMBER");
    return -1;
}

static bool is_writable(void)
{
    return fd >= 0 && (fcntl(fd, F_GETFL) & O_ACCMODE) == O_RDWR;
}

static int open_disk(bool writable)
{
    struct error error;
    if (path) {
        close_disk();
        fd = disk_open_locked(path, writable, &error);
        if (writable && (fd == -EACCES || fd == -EROFS))
            fd = disk_open_locked(path, false, &error);
    }
    struct file_store_settings used = settings;
    if (fd < 0 || file_store_new(&store, fd, &used, &error) < 0)
        return complain(&error);
    if (settings.direct && !used.direct)
        nbdkit_error("direct I/O does not work on this file; using the page cache");
    settings.direct = used.direct;
    nbdkit_debug("I/O engine: %s", io_engine_name(used.engine));
    return 0;
}

/* Fail early where possible. The lock itself waits for the first client: only then does nbdkit tell
 * of -r, and until then it may fork a parent that would keep the lock for good. */
static int uring_get_ready(void)
{
    /* A limit on file sizes is then a full disk, and not the end of the server. */
    signal(SIGXFSZ, SIG_IGN);
    int result = open_disk(false);
    if (path)
        close_disk();
    return result;
}

static void *uring_open(int readonly)
{
    pthread_mutex_lock(&mutex);
    int result = 0;
    if (path && connection_count == 0 && (!store || (!readonly && !is_writable())))
        result = open_disk(!readonly);
    if (result == 0)
        connection_count++;
    pthread_mutex_unlock(&mutex);
    return result == 0 ? store : NULL;
}

static void uring_close(void *handle)
{
    (void)handle;
    pthread_mutex_lock(&mutex);
    connection_count--;
    pthread_mutex_unlock(&mutex);
}

static int finish(int64_t result, const char *action)
{
    if (result >= 0)
        return 0;
    errno = (int)-result;
    nbdkit_error("cannot %s the disk: %m", action);
    errno = (int)-result;
    return -1;
}

static int64_t uring_get_size(void *handle)
{
    int64_t size_bytes = store_size(handle);
    return finish(size_bytes, "measure") < 0 ? -1 : size_bytes;
}

static int uring_can_write(void *handle)
{
    (void)handle;
    return is_writable();
}

static int uring_can_multi_conn(void *handle)
{
    (void)handle;
    return 1;
}

static int uring_pread(void *handle, void *buffer, uint32_t bytes, uint64_t offset, uint32_t flags)
{
    (void)flags;
    return finish(store_read(handle, buffer, bytes, offset), "read");
}

static int uring_pwrite(void *handle, const void *buffer, uint32_t bytes, uint64_t offset,
                        uint32_t flags)
{
    (void)flags;
    return finish(store_write(handle, buffer, bytes, offset), "write");
}

static int uring_flush(void *handle, uint32_t flags)
{
    (void)flags;
    return finish(store_flush(handle), "flush");
}

static int uring_trim(void *handle, uint32_t bytes, uint64_t offset, uint32_t flags)
{
    (void)flags;
    return finish(store_discard(handle, bytes, offset), "discard from");
}

static struct nbdkit_plugin plugin = {
    .name = "uring",
    .longname = "nbdcrypt's io_uring plugin",
    .version = NBDCRYPT_VERSION,
    .magic_config_key = "file",
    .config_help = "[file=]PATH                 The file or disk to serve.\n"
                   "fd=NUMBER                   Or an open descriptor, which its owner locks.\n"
                   "engine=auto|io_uring|pread  How to reach it; auto picks the faster way.\n"
                   "direct=true                 Bypass the page cache.",
    /* nbdkit_set_error would be lost on a filter's own threads. */
    .errno_is_preserved = 1,
    .unload = uring_unload,
    .config = uring_config,
    .config_complete = uring_config_complete,
    .get_ready = uring_get_ready,
    .open = uring_open,
    .close = uring_close,
    .get_size = uring_get_size,
    .can_write = uring_can_write,
    .can_multi_conn = uring_can_multi_conn,
    .pread = uring_pread,
    .pwrite = uring_pwrite,
    .flush = uring_flush,
    .trim = uring_trim,
};

struct nbdkit_plugin *plugin_init(void);
__attribute__((visibility("default"))) NBDKIT_REGISTER_PLUGIN(plugin)
