#include "base/file_id.h"

#include "base/cleanup.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>

struct file_id file_id_of_status(const struct stat *status)
{
    return S_ISBLK(status->st_mode) ? (struct file_id){ status->st_rdev, 0 }
                                    : (struct file_id){ status->st_dev, status->st_ino };
}

static struct file_id identify(int directory_fd, const char *path, int flags)
{
    struct statx status;
    if (statx(directory_fd, path, flags | AT_STATX_DONT_SYNC, STATX_TYPE | STATX_INO, &status) < 0)
        return (struct file_id){ 0 };
    if (S_ISBLK(status.stx_mode))
        return (struct file_id){ makedev(status.stx_rdev_major, status.stx_rdev_minor), 0 };
    return (struct file_id){ makedev(status.stx_dev_major, status.stx_dev_minor), status.stx_ino };
}

struct file_id file_id_of_path(const char *path)
{
    return identify(AT_FDCWD, path, 0);
}

/* An O_PATH descriptor, or -1. */
static int open_cached(const char *path)
{
    struct open_how how = { .flags = O_PATH | O_CLOEXEC, .resolve = RESOLVE_CACHED };
    int fd = (int)syscall(SYS_openat2, AT_FDCWD, path, &how, sizeof how);
    return fd >= 0 || errno == EAGAIN ? fd : open(path, O_PATH | O_CLOEXEC);
}

struct file_id file_id_of_cached_path(const char *path)
{
    auto_close int fd = open_cached(path);
    return identify(fd, "", AT_EMPTY_PATH);
}

uint64_t file_time_of_cached_path(const char *path)
{
    auto_close int fd = open_cached(path);
    struct statx status;
    if (statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_MTIME, &status) < 0)
        return 0;
    return (uint64_t)status.stx_mtime.tv_sec * 1000000000 + status.stx_mtime.tv_nsec;
}
