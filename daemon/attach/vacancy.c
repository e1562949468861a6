#include "daemon/attach/vacancy.h"

#include "base/cleanup.h"
#include "daemon/mount/footprint.h"

#include <fcntl.h>
#include <poll.h>

#define RETRY_MS 5000 /* after umount -l, or while a container still has a copy of the mount */

/* A hold is a lock of the other kind on the volume's directory, which flock does not see. */
static int lock_directory(const struct record *record, int command, struct flock *lock)
{
    auto_close int fd = open(record->directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return fd < 0 || fcntl(fd, command, lock) < 0 ? -1 : take_fd(&fd);
}

int vacancy_hold(const struct record *record)
{
    return lock_directory(record, F_OFD_SETLK, &(struct flock){ .l_type = F_RDLCK });
}

static bool is_held(const struct record *record)
{
    struct flock lock = { .l_type = F_WRLCK };
    auto_close int fd = lock_directory(record, F_OFD_GETLK, &lock);
    return fd >= 0 && lock.l_type != F_UNLCK;
}

static bool may_have_changed(struct vacancy *vacancy)
{
    if (vacancy->table_fd >= 0)
        return poll(&(struct pollfd){ vacancy->table_fd, POLLPRI, 0 }, 1, 0) != 0;
    vacancy->table_fd = open("/proc/self/mountinfo", O_RDONLY | O_CLOEXEC);
    return true;
}

bool vacancy_is_due(struct vacancy *vacancy, const struct record *record)
{
    if (!record->closes_on_unmount)
        return false;
    if (may_have_changed(vacancy)) {
        auto_clear(footprint_clear) struct footprint footprint = { 0 };
        struct error ignored;
        vacancy->is_vacant =
            footprint_read(&footprint, record, &ignored) == 0 && footprint.mount_count == 0;
    }
    if (!vacancy->is_vacant || !deadline_has_passed(&vacancy->next_try) || is_held(record))
        return false;
    vacancy->next_try = deadline_in(RETRY_MS);
    return true;
}
