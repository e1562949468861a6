#include "io/file_store.h"

#include "base/fd.h"
#include "base/latch.h"
#include "base/size.h"
#include "io/aligned_store.h"
#include "io/ring.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

/* From this size on, a direct transfer goes to a ring as parallel chunks, which gives a disk a
 * queue at no cost. Smaller and cached ones are faster without: bench/engines measures both. */
#define RING_WINS_BYTES (1 * MIB)

struct file_store {
    struct store store;
    int fd;
    struct file_store_settings settings; /* with direct, fd is our own */
    bool is_device;
    int64_t first_size_bytes;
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

static struct ring *ring_for(const struct file_store *file, size_t bytes)
{
    bool wins = file->settings.direct && bytes >= RING_WINS_BYTES;
    enum io_engine engine = file->settings.engine;
    return engine == IO_ENGINE_URING || (engine == IO_ENGINE_AUTO && wins) ? ring_of_thread()
                                                                           : NULL;
}

static ssize_t with_errno(ssize_t result)
{
    return result < 0 ? -errno : result;
}

static int transfer(struct file_store *file, bool writing, char *buffer, size_t bytes,
                    uint64_t offset)
{
    bool retrying = false;
    while (bytes > 0) {
        struct ring *ring = retrying ? NULL : ring_for(file, bytes);
        ssize_t count;
        if (ring)
            count = writing ? ring_write(ring, file->fd, buffer, bytes, offset)
                            : ring_read(ring, file->fd, buffer, bytes, offset);
        else
            count = with_errno(writing ? pwrite(file->fd, buffer, bytes, (off_t)offset)
                                       : pread(file->fd, buffer, bytes, (off_t)offset));
        retrying = count == -EINTR || (count == -EAGAIN && ring);
        if (retrying)
            continue;
        if (count <= 0)
            return count < 0 ? (int)count : -EIO;
        buffer += count;
        bytes -= (size_t)count;
        offset += (uint64_t)count;
    }
    return 0;
}

static int64_t file_size(struct store *store)
{
    const struct file_store *file = (struct file_store *)store;
    /* Every write asks. Seeking would have the threads queue for the file's position. */
    struct statx status;
    if (!file->is_device &&
        statx(file->fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_SIZE, &status) == 0)
        return (int64_t)status.stx_size;
    off_t end = lseek(file->fd, 0, SEEK_END);
    return end < 0 ? -errno : end;
}

/* A write past the end of a truncated file would leave a hole, which then reads as noise and not
 * as an error. */
static bool has_shrunk(struct file_store *file)
{
    return file_size(&file->store) < file->first_size_bytes;
}

static int file_read(struct store *store, void *buffer, size_t bytes, uint64_t offset)
{
    return transfer((struct file_store *)store, false, buffer, bytes, offset);
}

static int file_flush(struct store *store)
{
    struct file_store *file = (struct file_store *)store;
    struct ring *ring = ring_for(file, 0);
    flush_latch_enter(&file->latch);
    int result = ring ? ring_flush(ring, file->fd) : -EINTR;
    if (result == -EAGAIN)
        result = -EINTR;
    while (result == -EINTR)
        result = (int)with_errno(fdatasync(file->fd));
    return flush_latch_leave(&file->latch, result == 0 && has_shrunk(file) ? -EIO : result);
}

static int file_write(struct store *store, const void *buffer, size_t bytes, uint64_t offset,
                      bool durable)
{
    struct file_store *file = (struct file_store *)store;
    int64_t size_bytes = file->is_device ? file->first_size_bytes : file_size(store);
    if (size_bytes < file->first_size_bytes || offset + bytes > (uint64_t)size_bytes)
        return -EIO;

    struct ring *ring = durable && bytes < RING_WINS_BYTES ? ring_for(file, bytes) : NULL;
    if (ring) {
        int result;
        flush_latch_enter(&file->latch);
        ssize_t count = ring_write_and_flush(ring, file->fd, buffer, bytes, offset, &result);
        result = flush_latch_leave(&file->latch, result);
        if (count == (ssize_t)bytes)
            return result;
        if (count < 0 && count != -EAGAIN && count != -EINTR)
            return (int)count;
    }
    int result = transfer(file, true, (char *)buffer, bytes, offset);
    return result == 0 && durable ? file_flush(store) : result;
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
    file_read, file_write, file_flush, file_discard, file_size, file_free,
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
    if (!settings)
        return 0;

    if (settings->engine != IO_ENGINE_PREAD && !ring_of_thread())
        settings->engine = IO_ENGINE_PREAD;
    size_t unit_bytes;
    int direct = settings->direct ? open_direct(fd, size_bytes, &unit_bytes) : -1;
    settings->direct = direct >= 0;
    file->settings = *settings;
    if (direct < 0)
        return 0;
    file->fd = direct;
    *store = aligned_store_new(&file->store, unit_bytes);
    return *store ? 0 : error_no_memory(error);
}
