#include "daemon/verbs/import_check.h"

#include "base/fd.h"
#include "base/size.h"
#include "daemon/image/content.h"
#include "daemon/image/wrapping.h"
#include "daemon/system/report.h"

#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>

/* This fits in a pipe of the usual size, and reaches the superblock of ISO 9660. */
#define HEAD_BYTES (40 * KIB)
/* libblkid looks for fewer filesystems on what is as small as a floppy. */
#define COPY_BYTES (64 * MIB)
#define PATIENCE_MS 5000
#define STEP_MS 10

/* The start of what a descriptor holds, even a pipe, seen without taking any of it. */
struct preview {
    /* To read with pread, or -1 if there is nothing to see. For a pipe it is a copy in memory, with
     * zeroes in place of all but the first bytes. */
    int fd;
    uint64_t offset; /* where the data begins in fd */
    uint64_t bytes;
};

/* Returns how much is waiting. Patience ends because very small pieces can fill a pipe. */
static size_t await_head(int fd)
{
    poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, -1);
    int waiting = 0;
    bool ended = false;
    for (int waited_ms = 0; ioctl(fd, FIONREAD, &waiting) == 0; waited_ms += STEP_MS) {
        if ((size_t)waiting >= HEAD_BYTES || ended || waited_ms >= PATIENCE_MS)
            break;
        ended = poll(&(struct pollfd){ .fd = fd, .events = POLLRDHUP }, 1, STEP_MS) > 0;
    }
    return MIN((size_t)waiting, HEAD_BYTES);
}

static ssize_t peek_pipe(int fd, void *buffer, size_t bytes)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return -1;
    auto_close int reader = ends[0], writer = ends[1];
    ssize_t count = tee(fd, writer, bytes, SPLICE_F_NONBLOCK);
    return count > 0 ? fd_read_all(reader, buffer, (size_t)count) : count;
}

/* libblkid reads only descriptors. This one is on no disk, and has no name. */
static int copy_head(int fd, bool is_socket)
{
    uint8_t head[HEAD_BYTES];
    size_t bytes = await_head(fd);
    if (bytes == 0)
        return -1;
    ssize_t count = is_socket ? recv(fd, head, bytes, MSG_PEEK) : peek_pipe(fd, head, bytes);
    auto_close int copy = memfd_create("preview", MFD_CLOEXEC);
    bool is_copied = count > 0 && ftruncate(copy, COPY_BYTES) == 0 &&
                     fd_write_all(copy, head, (size_t)count) == 0;
    explicit_bzero(head, sizeof head);
    return is_copied ? take_fd(&copy) : -1;
}

/* Waits for a pipe's first bytes. */
static struct preview preview_start(int source_fd)
{
    struct stat status;
    if (fstat(source_fd, &status) == 0 && (S_ISFIFO(status.st_mode) || S_ISSOCK(status.st_mode)))
        return (struct preview){ copy_head(source_fd, S_ISSOCK(status.st_mode)), 0, COPY_BYTES };
    uint64_t bytes = fd_bytes_left(source_fd);
    int fd = bytes ? fcntl(source_fd, F_DUPFD_CLOEXEC, 0) : -1;
    return (struct preview){ fd, (uint64_t)lseek(source_fd, 0, SEEK_CUR), bytes };
}

/* Leaves the source standing where it stood, whoever has sought in it. */
static void preview_clear(struct preview *preview)
{
    if (preview->fd < 0)
        return;
    lseek(preview->fd, (off_t)preview->offset, SEEK_SET);
    fd_close(&preview->fd);
}

static void warn_of_wrapping(const struct wrapping *wrapping, const char *name,
                             const struct image *image)
{
    report_warning("%s is %s, and is copied as it is: the volume will not hold the disk inside it",
                   name, wrapping->name);
    if (wrapping->unpack)
        report_hint("to unpack it on the way, run: %s FILE | nbdcrypt import %s --from -",
                    wrapping->unpack, image->words);
    else
        report_hint("convert it first, on a disk that may hold plaintext: %s FILE plain.img",
                    wrapping->convert);
}

static void hint_at_sector_size(const struct image *image, uint32_t bytes)
{
    report_hint(image->luks ? "import it into a volume that was formatted with --sector-size %u"
                            : "give --sector-size %u, here and whenever you open the volume",
                bytes);
}

static void check_table(const struct place *source, const char *name, const struct image *image)
{
    const struct table_reading table = content_table_reading(source, image->spec.sector_bytes);
    uint32_t ours = image->spec.sector_bytes, theirs = table.likely_bytes;
    if (theirs == 0 || theirs == ours)
        return;
    report_warning("%s has a partition table that was %smade for %u-byte sectors, and %s has a "
                   "sector size of %u, so its partitions will not be found",
                   name, table.is_sure ? "" : "probably ", theirs, image->data.name, ours);
    hint_at_sector_size(image, theirs);
}

static void check(const struct place *source, const char *name, const struct image *image)
{
    const struct wrapping *wrapping = wrapping_of(source);
    if (wrapping) {
        warn_of_wrapping(wrapping, name, image);
        return;
    }
    struct contents contents = content_at(source, 0);
    if (contents.is_partitioned) {
        check_table(source, name, image);
    } else if (contents.block_bytes >= 512 && contents.block_bytes < image->spec.sector_bytes) {
        report_warning("%s holds %s with %u-byte blocks, and %s has a sector size of %u, so the "
                       "kernel will not mount it there",
                       name, contents.name, contents.block_bytes, image->data.name,
                       image->spec.sector_bytes);
        hint_at_sector_size(image, contents.block_bytes);
    }
}

void import_check(int fd, const char *name, const struct image *image)
{
    auto_clear(preview_clear) struct preview source = preview_start(fd);
    if (source.fd >= 0)
        check(&(struct place){ .kind = PLACE_FILE,
                               .fd = source.fd,
                               .offset = source.offset,
                               .bytes = source.bytes },
              name, image);
}
