#include "base/fd.h"

#include "base/cleanup.h"
#include "base/file_id.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

/* After a failed transfer: returns 0 to try again, or the negative errno. An inherited descriptor
 * may be non-blocking. */
static int await_retry(int fd, short event)
{
    if (errno == EAGAIN)
        poll(&(struct pollfd){ .fd = fd, .events = event }, 1, -1);
    else if (errno != EINTR)
        return -errno;
    return 0;
}

ssize_t fd_read_all(int fd, void *buffer, size_t bytes)
{
    size_t done = 0;
    while (done < bytes) {
        ssize_t count = read(fd, (char *)buffer + done, bytes - done);
        if (count == 0)
            break;
        if (count < 0 && (count = await_retry(fd, POLLIN)) < 0)
            return count;
        done += (size_t)count;
    }
    return (ssize_t)done;
}

int fd_write_all(int fd, const void *buffer, size_t bytes)
{
    for (size_t done = 0; done < bytes;) {
        ssize_t count = write(fd, (const char *)buffer + done, bytes - done);
        if (count == 0)
            return -ENOSPC;
        if (count < 0 && (count = await_retry(fd, POLLOUT)) < 0)
            return (int)count;
        done += (size_t)count;
    }
    return 0;
}

uint64_t fd_bytes_left(int fd)
{
    off_t here = lseek(fd, 0, SEEK_CUR), end = lseek(fd, 0, SEEK_END);
    lseek(fd, here, SEEK_SET);
    return here >= 0 && end > here ? (uint64_t)(end - here) : 0;
}

struct fd_link fd_link(int fd)
{
    struct fd_link link;
    snprintf(link.text, sizeof link.text, "/proc/self/fd/%d", fd);
    return link;
}

ssize_t file_read_text(char *text, size_t text_bytes, const char *path_format, ...)
{
    char path[PATH_MAX];
    va_list arguments;
    va_start(arguments, path_format);
    int path_length = vsnprintf(path, sizeof path, path_format, arguments);
    va_end(arguments);
    text[0] = '\0';
    if (path_length < 0 || (size_t)path_length >= sizeof path)
        return -ENAMETOOLONG;

    auto_close int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    ssize_t length = fd < 0 ? -errno : fd_read_all(fd, text, text_bytes - 1);
    if (length > 0 && text[length - 1] == '\n')
        length--;
    text[length > 0 ? length : 0] = '\0';
    return length;
}

void file_write_text(const char *path, const char *text)
{
    auto_close int fd = open(path, O_WRONLY | O_CLOEXEC);
    if (fd >= 0)
        fd_write_all(fd, text, strlen(text));
}

int file_sync_entry(const char *path)
{
    auto_free char *copy = strdup(path);
    if (!copy)
        return -ENOMEM;
    auto_close int fd = open(dirname(copy), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd >= 0 && fsync(fd) == 0)
        return 0;
    /* Some directories cannot be read, and some filesystems cannot sync one. */
    return errno == EACCES || errno == EINVAL ? 0 : -errno;
}

bool file_is_same(int fd, const char *path)
{
    struct stat opened;
    return path && fstat(fd, &opened) == 0 &&
           file_id_equal(file_id_of_status(&opened), file_id_of_path(path));
}
