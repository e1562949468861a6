#include "daemon/image/space.h"

#include "base/size.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

static struct space measure(int fd, uint64_t used_bytes)
{
    struct space space = { .free_bytes = UINT64_MAX };
    struct stat status;
    struct statvfs host;
    if (fstat(fd, &status) < 0 || !S_ISREG(status.st_mode))
        return space;
    uint64_t length = status.st_size, taken = (uint64_t)status.st_blocks * 512;
    space.unreserved_bytes = MIN(length - MIN(taken, length), used_bytes);
    if (fstatvfs(fd, &host) == 0 && host.f_blocks > 0)
        space.free_bytes = (uint64_t)host.f_bavail * host.f_frsize;
    return space;
}

struct space space_measure(const char *path, uint64_t used_bytes)
{
    auto_close int fd = open(path, O_PATH | O_CLOEXEC);
    return measure(fd, used_bytes);
}

int space_check(const struct place *place, struct error *error)
{
    if (place->kind != PLACE_REMOTE)
        return 0;
    return error_set(error, EINVAL,
                     "space cannot be reserved on another machine" HINT
                     "leave out --allocate, and run fallocate there");
}

int space_reserve(const struct place *place, uint64_t bytes, struct error *error)
{
    if (place->kind != PLACE_FILE)
        return space_check(place, error);
    /* A fallocate that fails has filled the disk by then, and keeps what it took. */
    struct space space = measure(place->fd, bytes);
    if (space.unreserved_bytes > space.free_bytes)
        return error_set(error, ENOSPC,
                         "it needs %s more, and its disk has only %s free" HINT
                         "free some space, give a smaller --size, or leave out --allocate",
                         size_text(space.unreserved_bytes).text, size_text(space.free_bytes).text);
    /* Where the filesystem cannot reserve, this writes into the holes. */
    int errnum = posix_fallocate(place->fd, (off_t)place->offset, (off_t)bytes);
    if (errnum == 0 && fsync(place->fd) < 0)
        errnum = errno;
    if (errnum == 0)
        return 0;
    return error_system(error, errnum,
                        "cannot reserve %s" HINT "free some space, or leave out --allocate",
                        size_text(bytes).text);
}
