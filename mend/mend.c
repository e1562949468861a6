/* A library that is preloaded into fuse2fs, to keep it from losing data. docs/fuse2fs.md lists the
 * faults.
 *
 * It stands where fuse2fs reads the kernel's requests, whose form is the same under every libfuse.
 * fuse2fs runs on one thread, so at that point nothing else is using the filesystem. */
#include "base/clock.h"

#include <dlfcn.h>
#include <errno.h>
#include <ext2fs/ext2fs.h>
#include <linux/falloc.h>
#include <linux/fuse.h>
#include <poll.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#define EXPORTED __attribute__((visibility("default")))

#define FUSE_DEVICE makedev(10, 229)
#define COMMIT_MS 2000 /* from a request until what it changed is written out */
#define PASS_ON (-1)

static ext2_filsys filesystem; /* null until the first request that names a file */
static int fuse_fd = -1;

/* It is not for the programs that fuse2fs runs. */
__attribute__((constructor)) static void start(void)
{
    unsetenv("LD_PRELOAD");
}

/* Every request that changes anything follows a call of this. */
EXPORTED errcode_t ext2fs_namei(ext2_filsys fs, ext2_ino_t root, ext2_ino_t cwd, const char *name,
                                ext2_ino_t *inode)
{
    static typeof(ext2fs_namei) *real;
    if (!real)
        real = (typeof(real))dlsym(RTLD_NEXT, "ext2fs_namei");
    filesystem = fs;
    return real(fs, root, cwd, name, inode);
}

/* Returns an errno. Without changes this writes nothing, so it wakes no sleeping drive. */
static int write_out(void)
{
    if (!filesystem || !(filesystem->flags & EXT2_FLAG_RW))
        return 0;
    bool dirty = filesystem->flags & (EXT2_FLAG_DIRTY | EXT2_FLAG_BB_DIRTY | EXT2_FLAG_IB_DIRTY);
    errcode_t failure = dirty ? ext2fs_flush(filesystem) : io_channel_flush(filesystem->io);
    return failure == 0 || failure == ENOSPC ? (int)failure : EIO;
}

/* Returns PASS_ON, or the errno to answer with. */
static int intercept(struct fuse_in_header *request)
{
    void *body = request + 1;
    switch (request->opcode) {
    case FUSE_INIT: /* the kernel then truncates in a request of its own, which all versions obey */
        ((struct fuse_init_in *)body)->flags &= ~FUSE_ATOMIC_O_TRUNC;
        return PASS_ON;
    case FUSE_LOOKUP: /* comes before every new name */
        return request->len - sizeof *request > EXT2_NAME_LEN + 1 ? ENAMETOOLONG : PASS_ON;
    case FUSE_FALLOCATE: /* posix_fallocate then writes zeroes */
        return ((struct fuse_fallocate_in *)body)->mode & FALLOC_FL_PUNCH_HOLE ? PASS_ON
                                                                               : EOPNOTSUPP;
    case FUSE_FSYNC:
    case FUSE_FSYNCDIR:
        return write_out();
    default:
        return PASS_ON;
    }
}

/* False if a signal comes first, or the time to write out. */
static bool await_request(void)
{
    static bool is_pending;
    static struct deadline commit;
    struct pollfd event = { fuse_fd, POLLIN, 0 };
    int left_ms = is_pending ? deadline_left_ms(&commit) : -1;
    int ready = left_ms == 0 ? 0 : poll(&event, 1, left_ms);
    if (ready == 0) {
        write_out(); /* the bridge remembers a failure, and the supervisor reports it */
        is_pending = false;
    } else if (ready > 0 && !is_pending) {
        commit = deadline_in(COMMIT_MS);
        is_pending = true;
    }
    return ready > 0;
}

/* Fails with EINTR after any work of ours, so that libfuse notices a signal that came meanwhile. */
static ssize_t next_request(struct fuse_in_header *request, size_t room)
{
    if (await_request()) {
        ssize_t bytes = syscall(SYS_read, fuse_fd, request, room);
        int errnum = bytes < (ssize_t)sizeof *request ? PASS_ON : intercept(request);
        if (errnum == PASS_ON)
            return bytes;
        const struct fuse_out_header answer = { sizeof answer, -errnum, request->unique };
        if (write(fuse_fd, &answer, sizeof answer) < 0 && errno != ENOENT) /* it was withdrawn */
            return -1;
    }
    errno = EINTR;
    return -1;
}

EXPORTED ssize_t read(int fd, void *buffer, size_t bytes)
{
    struct stat status;
    if (fuse_fd < 0 && fstat(fd, &status) == 0 && S_ISCHR(status.st_mode) &&
        status.st_rdev == FUSE_DEVICE)
        fuse_fd = fd;
    return fd == fuse_fd && fd >= 0 ? next_request(buffer, bytes)
                                    : syscall(SYS_read, fd, buffer, bytes);
}
