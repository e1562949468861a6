#include "io/file_store.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/latch.h"
#include "base/size.h"
#include "io/aligned_store.h"
#include "io/lock.h"
#include "io/overlap_store.h"
#include "io/ring.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

struct file_store {
    struct store store;
    int fd;
    struct file_store_settings settings; /* with direct, fd is our own */
    bool is_device;
    int64_t first_size_bytes;
    atomic_bool is_short;   /* it has been found smaller than that */
    atomic_uint checked_ms; /* when a write last asked */
    struct flush_latch latch;
};

static const char *const engine_names[] = { "auto", "io_uring", "pread" };

const char *io_engine_name(enum io_engine engine)
{
    return engine_names[engine];
}

int io_engine_parse(const char *name, enum io_engine *engine, struct error *error)
{
    for (size_t i = 0; i < COUNT_OF(engine_names); i++)
        if (strcmp(name, engine_names[i]) == 0) {
            *engine = (enum io_engine)i;
            return 0;
        }
    return error_set(error, EINVAL, "unknown I/O engine \"%s\"" HINT "use auto, io_uring or pread",
                     name);
}

int file_reopen(int fd, int flags)
{
    int reopened = open(fd_link(fd).text, flags | O_CLOEXEC);
    return reopened < 0 ? -errno : reopened;
}

static ssize_t with_errno(ssize_t result)
{
    return result < 0 ? -errno : result;
}

/* A lone transfer can only tie with pread (bench/engines), so it takes a ring only on demand. */
static ssize_t transfer_some(const struct file_store *file, struct ring_transfer *some)
{
    struct ring *ring = file->settings.engine == IO_ENGINE_URING ? ring_of_thread() : NULL;
    if (ring) {
        ring_queue(ring, file->fd, some);
        ring_await(ring);
        if (some->result != -EAGAIN)
            return some->result;
    }
    return with_errno(some->writing
                          ? pwrite(file->fd, some->buffer, some->bytes, (off_t)some->offset)
                          : pread(file->fd, some->buffer, some->bytes, (off_t)some->offset));
}

static int transfer(const struct file_store *file, bool writing, char *buffer, size_t bytes,
                    uint64_t offset)
{
    for (size_t done = 0; done < bytes;) {
        struct ring_transfer some = { writing, buffer + done, MIN(bytes - done, GIB), offset + done,
                                      0 };
        ssize_t count = transfer_some(file, &some);
        if (count > 0)
            done += (size_t)count;
        else if (count != -EINTR)
            return count < 0 ? (int)count : -EIO;
    }
    return 0;
}

static int64_t ask_size(const struct file_store *file)
{
    /* Seeking would have the threads queue for the file's position. */
    struct statx status;
    if (!file->is_device &&
        statx(file->fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_SIZE, &status) == 0)
        return (int64_t)status.stx_size;
    off_t end = lseek(file->fd, 0, SEEK_END);
    return end < 0 ? -errno : end;
}

static int64_t file_size(struct store *store)
{
    struct file_store *file = (struct file_store *)store;
    int64_t size_bytes = ask_size(file);
    if (size_bytes < file->first_size_bytes)
        file->is_short = true;
    return size_bytes;
}

/* If someone truncates the file, a write beyond its end would leave a hole, which reads as noise.
 * Asking for the size on every write is dear, so it is asked once in a tick of the clock, and by
 * the write that would restore it. For one that slips through, so do flushes, and reads that may
 * have met a hole. */
static bool would_lengthen(struct file_store *file, uint64_t end)
{
    if (end < (uint64_t)file->first_size_bytes && !file->is_short) {
        unsigned now_ms = (unsigned)(uint64_t)clock_ms(CLOCK_MONOTONIC_COARSE);
        if (file->is_device || file->checked_ms == now_ms)
            return false;
        file->checked_ms = now_ms;
    }
    return (int64_t)end > file_size(&file->store);
}

static bool has_shrunk(struct file_store *file)
{
    return file_size(&file->store) < file->first_size_bytes;
}

static bool may_hold_hole(const char *data, size_t bytes)
{
    for (size_t end = bytes; end >= sizeof(uint32_t); end -= MIN(end, 512))
        if (memcmp(data + end - sizeof(uint32_t), &(uint32_t){ 0 }, sizeof(uint32_t)) == 0)
            return true;
    return bytes < sizeof(uint32_t);
}

static int file_read(struct store *store, void *buffer, size_t bytes, uint64_t offset)
{
    struct file_store *file = (struct file_store *)store;
    int result = transfer(file, false, buffer, bytes, offset);
    bool is_suspect = result == 0 && !file->is_device && may_hold_hole(buffer, bytes);
    return is_suspect && has_shrunk(file) ? -EIO : result;
}

static int file_flush(struct store *store)
{
    struct file_store *file = (struct file_store *)store;
    flush_latch_enter(&file->latch);
    int result = (int)with_errno(TEMP_FAILURE_RETRY(fdatasync(file->fd)));
    return flush_latch_leave(&file->latch, result == 0 && has_shrunk(file) ? -EIO : result);
}

static int file_write(struct store *store, const void *buffer, size_t bytes, uint64_t offset)
{
    struct file_store *file = (struct file_store *)store;
    if (would_lengthen(file, offset + bytes))
        return -EIO;
    return transfer(file, true, (char *)buffer, bytes, offset);
}

static int file_discard(struct store *store, uint64_t bytes, uint64_t offset)
{
    const struct file_store *file = (struct file_store *)store;
    uint64_t start = round_up(offset, STORE_ALIGNMENT);
    uint64_t end = round_down(offset + bytes, STORE_ALIGNMENT);
    if (start >= end)
        return 0;
    int result;
    do
        result = (int)with_errno(
            file->is_device ? ioctl(file->fd, BLKDISCARD, (uint64_t[]){ start, end - start })
                            : fallocate(file->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                                        (off_t)start, (off_t)(end - start)));
    while (result == -EINTR);
    return result == -EOPNOTSUPP || result == -ENOSYS ? 0 : result;
}

static void file_free(struct store *store)
{
    struct file_store *file = (struct file_store *)store;
    if (file->settings.direct)
        close(file->fd);
    free(file);
}

static const struct store_ops file_ops = {
    file_read, file_write, file_flush, file_discard, file_size, .free = file_free,
};

/* Returns a direct descriptor and the unit of its transfers, or -1. The unit is found by trying:
 * USB bridges and older kernels do not report it reliably. A file that ends in the middle of a
 * unit would grow when its end is written. */
static int open_direct(int fd, int64_t size_bytes, size_t *unit_bytes)
{
    auto_close int direct = file_reopen(fd, (fcntl(fd, F_GETFL) & O_ACCMODE) | O_DIRECT);
    auto_free void *probe = aligned_alloc(STORE_ALIGNMENT, STORE_ALIGNMENT);
    if (direct < 0 || !probe)
        return -1;
    /* A hole can be read at any alignment, so only a device is believed about small units. */
    int sector_bytes = STORE_ALIGNMENT;
    if (ioctl(fd, BLKSSZGET, &sector_bytes) < 0 || sector_bytes < 512)
        sector_bytes = STORE_ALIGNMENT;
    *unit_bytes = (size_t)sector_bytes;
    bool works = sector_bytes <= STORE_ALIGNMENT && size_bytes % sector_bytes == 0 &&
                 pread(direct, probe, *unit_bytes, 0) >= 0;
    return works ? take_fd(&direct) : -1;
}

static int apply_settings(struct store **store, struct file_store *file,
                          struct file_store_settings *settings, struct error *error)
{
    size_t unit_bytes;
    int direct = settings->direct ? open_direct(file->fd, file->first_size_bytes, &unit_bytes) : -1;
    settings->direct = direct >= 0;
    file->settings = *settings;
    bool has_rings = settings->engine == IO_ENGINE_URING && ring_of_thread();
    if (direct >= 0) {
        file->fd = direct;
        if (!(*store = aligned_store_new(&file->store, unit_bytes)))
            return error_no_memory(error);
        struct store *overlapping = settings->engine != IO_ENGINE_PREAD
                                        ? overlap_store_new(*store, direct, unit_bytes)
                                        : NULL;
        *store = overlapping ?: *store;
        has_rings |= overlapping != NULL;
        if (has_rings)
            disk_lock_mark_ring(direct);
    }
    settings->engine = has_rings ? IO_ENGINE_URING : IO_ENGINE_PREAD;
    return 0;
}

int file_store_new(struct store **store, int fd, struct file_store_settings *settings,
                   struct error *error)
{
    struct stat status;
    off_t size_bytes = lseek(fd, 0, SEEK_END);
    if (size_bytes < 0 || fstat(fd, &status) < 0)
        return error_system(error, errno, "cannot find the size");
    struct file_store *file = malloc(sizeof *file);
    if (!file)
        return error_no_memory(error);
    *file = (struct file_store){
        .store = { &file_ops },
        .fd = fd,
        .is_device = S_ISBLK(status.st_mode),
        .first_size_bytes = size_bytes,
        .latch = FLUSH_LATCH_INITIALIZER,
    };
    *store = &file->store;
    return settings ? apply_settings(store, file, settings, error) : 0;
}
