#include "io/lock.h"

#include "base/cleanup.h"
#include "base/clock.h"
#include "io/holder.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <signal.h>
#include <stdint.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

/* Two bytes beyond the lock on the data. A server's descriptor locks the first, and the command
 * that runs the server locks the second through a descriptor that only it has. */
#define SERVER_BYTE (INT64_MAX - 3)
#define COMMAND_BYTE (INT64_MAX - 2)
#define RING_BYTE (INT64_MAX - 1)
#define RING_PATIENCE_MS 3000

static int refuse_open(const char *path, bool writable, int errnum, struct error *error)
{
    int result = error_system(error, errnum, "cannot open %s%s", path,
                              writable && errnum != ENOENT ? " for writing" : "");
    if (errnum == ENOENT)
        return error_hint(error, "check the path; nbdcrypt format makes a new volume");
    if (errnum == EACCES || errnum == EPERM)
        return error_hint(error, "use sudo, or change its permissions");
    return result;
}

static int open_with(const char *path, bool writable, bool exclusive, struct stat *status,
                     struct error *error)
{
    /* Opening a pipe could block, and opening a terminal or a tape has effects. */
    if (stat(path, status) < 0)
        return refuse_open(path, writable, errno, error);
    bool is_device = S_ISBLK(status->st_mode);
    if (!is_device && !S_ISREG(status->st_mode))
        return error_set(error, ENOTBLK, "%s is %s" HINT "name an image file or a block device",
                         path,
                         S_ISDIR(status->st_mode) ? "a directory" : "neither a file nor a disk");

    int flags = (writable ? O_RDWR : O_RDONLY) | (exclusive && is_device ? O_EXCL : 0);
    auto_close int fd = open(path, flags | O_CLOEXEC | O_NOCTTY);
    if (fd < 0 && errno == EBUSY)
        return holder_blame_device(path, status, error);
    if (fd < 0 || fstat(fd, status) < 0)
        return refuse_open(path, writable, errno, error);
    int protected = 0;
    if (writable && is_device && ioctl(fd, BLKROGET, &protected) == 0 && protected)
        return refuse_open(path, writable, EROFS, error);
    return take_fd(&fd);
}

int disk_open(const char *path, bool writable, struct error *error)
{
    struct stat status;
    return open_with(path, writable, false, &status, error);
}

int disk_open_locked(const char *path, bool writable, struct error *error)
{
    struct stat status;
    auto_close int fd = open_with(path, writable, true, &status, error);
    if (fd == -EBUSY && !writable && holder_is_reader(path))
        fd = open_with(path, false, false, &status, error);
    if (fd < 0)
        return fd;

    /* An OFD lock also excludes qemu, and does not hang cryptsetup as flock would. */
    struct flock lock = { .l_type = writable ? F_WRLCK : F_RDLCK, .l_len = holder_lock_bytes() };
    if (fcntl(fd, F_OFD_SETLK, &lock) < 0) {
        if (errno == EAGAIN || errno == EACCES)
            return holder_blame_lock(path, fd, error);
        return error_system(error, errno,
                            "cannot lock %s" HINT "keep it on a filesystem that has working locks",
                            path);
    }
    /* qemu's writers take only shared locks, on byte 101. */
    struct flock qemu_writer = { .l_type = F_WRLCK, .l_start = 101, .l_len = 1 };
    if (!writable && fcntl(fd, F_OFD_GETLK, &qemu_writer) == 0 && qemu_writer.l_type != F_UNLCK &&
        qemu_writer.l_start > 0 && qemu_writer.l_len < 100)
        return holder_blame_lock(path, fd, error);

    struct deadline deadline = deadline_in(RING_PATIENCE_MS);
    while (disk_lock_has_ring(fd))
        if (!deadline_pause(&deadline))
            return error_set(error, EBUSY,
                             "%s is still taking the writes of a server that died" HINT
                             "try again once the disk is idle",
                             path);

    int result = holder_check_loops(path, &status, writable, error);
    return result < 0 ? result : take_fd(&fd);
}

bool disk_has_writer(const char *path)
{
    struct stat status;
    if (stat(path, &status) < 0 || !S_ISREG(status.st_mode))
        return false;
    /* Whoever opens it during this moment's lease sends us a signal: one that does nothing. */
    auto_close int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    return fd >= 0 && fcntl(fd, F_SETSIG, SIGURG) == 0 && fcntl(fd, F_SETLEASE, F_RDLCK) < 0 &&
           errno == EAGAIN;
}

void disk_lock_adopt(int fd)
{
    bool writable = (fcntl(fd, F_GETFL) & O_ACCMODE) == O_RDWR;
    struct flock ours = { .l_type = writable ? F_WRLCK : F_RDLCK, .l_len = holder_lock_bytes() };
    struct flock rest = { .l_type = F_UNLCK, .l_start = ours.l_len };
    if (fcntl(fd, F_OFD_SETLK, &ours) == 0)
        fcntl(fd, F_OFD_SETLK, &rest);
}

void disk_lock_mark_served(int server_fd, int command_fd)
{
    struct flock command = { .l_type = F_RDLCK, .l_start = COMMAND_BYTE, .l_len = 1 };
    struct flock server = { .l_type = F_RDLCK, .l_start = SERVER_BYTE, .l_len = 1 };
    if (fcntl(command_fd, F_OFD_SETLK, &command) == 0)
        fcntl(server_fd, F_OFD_SETLK, &server);
}

static bool is_locked_at(int fd, off_t offset)
{
    struct flock lock = { .l_type = F_WRLCK, .l_start = offset, .l_len = 1 };
    return fcntl(fd, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

void disk_lock_mark_ring(int fd)
{
    struct flock lock = { .l_type = F_RDLCK, .l_start = RING_BYTE, .l_len = 1 };
    if ((fcntl(fd, F_GETFL) & O_ACCMODE) == O_RDWR)
        fcntl(fd, F_OFD_SETLK, &lock);
}

bool disk_lock_has_ring(int fd)
{
    return is_locked_at(fd, RING_BYTE);
}

enum disk_server disk_lock_server(const char *path)
{
    auto_close int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    if (!is_locked_at(fd, SERVER_BYTE))
        return DISK_SERVER_NONE;
    return is_locked_at(fd, COMMAND_BYTE) ? DISK_SERVER_RUNNING : DISK_SERVER_FINISHING;
}
