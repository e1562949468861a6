#include "daemon/preview.h"

#include "base/cleanup.h"
#include "base/fd.h"
#include "base/size.h"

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

struct preview preview_start(int source_fd)
{
    struct stat status;
    if (fstat(source_fd, &status) == 0 && (S_ISFIFO(status.st_mode) || S_ISSOCK(status.st_mode)))
        return (struct preview){ copy_head(source_fd, S_ISSOCK(status.st_mode)), 0, COPY_BYTES };
    off_t here = lseek(source_fd, 0, SEEK_CUR), end = lseek(source_fd, 0, SEEK_END);
    lseek(source_fd, here, SEEK_SET);
    if (here < 0 || end <= here)
        return (struct preview){ .fd = -1 };
    int fd = fcntl(source_fd, F_DUPFD_CLOEXEC, 0);
    return (struct preview){ fd, (uint64_t)here, (uint64_t)(end - here) };
}

void preview_end(struct preview *preview)
{
    if (preview->fd < 0)
        return;
    lseek(preview->fd, (off_t)preview->offset, SEEK_SET);
    close(take_fd(&preview->fd));
}
