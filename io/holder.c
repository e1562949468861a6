#include "io/holder.h"

#include "base/fd.h"
#include "base/file_id.h"
#include "base/proc.h"

#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <mntent.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/sysmacros.h>

#define LOCK_BASE_BYTES (INT64_MAX - INT32_MAX)

off_t holder_lock_bytes(void)
{
    return LOCK_BASE_BYTES + getpid();
}

static struct flock conflicting_lock(int fd)
{
    struct flock lock = { .l_type = F_WRLCK, .l_len = LOCK_BASE_BYTES };
    if (fd < 0 || fcntl(fd, F_OFD_GETLK, &lock) < 0)
        lock = (struct flock){ .l_type = F_UNLCK };
    return lock;
}

bool holder_is_reader(const char *path)
{
    auto_close int fd = open(path, O_RDONLY | O_CLOEXEC);
    struct flock lock = conflicting_lock(fd);
    return lock.l_type == F_RDLCK && lock.l_len > LOCK_BASE_BYTES;
}

/* Another process that has the file open, preferably with a lock; or 0. */
static pid_t find_in_proc(const struct stat *wanted)
{
    auto_release(closedir) DIR *processes = proc_list(0, NULL);
    pid_t found = 0;
    for (pid_t pid; (pid = proc_next(processes)) > 0;) {
        auto_release(closedir) DIR *fds = pid == getpid() ? NULL : proc_list(pid, "fd");
        for (int fd; (fd = proc_next(fds)) >= 0;) {
            char text[1024];
            snprintf(text, sizeof text, "/proc/%d/fd/%d", pid, fd);
            if (!file_id_equal(file_id_of_path(text), file_id_of_status(wanted)))
                continue;
            file_read_text(text, sizeof text, "/proc/%d/fdinfo/%d", pid, fd);
            if (strstr(text, "\nlock:"))
                return pid;
            found = pid;
        }
    }
    return found;
}

int holder_blame_lock(const char *path, int fd, struct error *error)
{
    struct flock lock = conflicting_lock(fd);
    struct stat status;
    char name[32] = "";
    long pid = lock.l_len > LOCK_BASE_BYTES ? (long)(lock.l_len - LOCK_BASE_BYTES) : 0;
    file_read_text(name, sizeof name, "/proc/%ld/comm", pid);
    /* The process may have forked since, or live in another pid namespace. */
    bool ours = strncmp(name, "nbd", 3) == 0;
    if (!ours) {
        pid = fstat(fd, &status) == 0 ? find_in_proc(&status) : 0;
        file_read_text(name, sizeof name, "/proc/%ld/comm", pid);
    }
    if (name[0])
        error_set(error, EBUSY, "%s is in use by %s (pid %ld)", path, name, pid);
    else
        error_set(error, EBUSY, "%s is in use by a program that this user cannot see", path);
    return error_hint(error, "%s",
                      ours ? "stop it first; nbdcrypt status lists open volumes, and nbdcrypt "
                             "close ends one"
                           : "stop that program first");
}

/* Whether the device at path is the wanted one, or one of its partitions. */
static bool is_on(const char *path, const struct stat *wanted)
{
    char parent[32], expected[32];
    struct file_id id = path[0] == '/' ? file_id_of_cached_path(path) : (struct file_id){ 0 };
    if (!file_id_is_disk(id))
        return false;
    file_read_text(parent, sizeof parent, "/sys/dev/block/%u:%u/../dev", major(id.device),
                   minor(id.device));
    snprintf(expected, sizeof expected, "%u:%u", major(wanted->st_rdev), minor(wanted->st_rdev));
    return id.device == wanted->st_rdev || strcmp(parent, expected) == 0;
}

int holder_blame_device(const char *path, const struct stat *status, struct error *error)
{
    FILE *mounts = setmntent("/proc/self/mounts", "re");
    const struct mntent *mount = NULL;
    while (mounts && (mount = getmntent(mounts)) && !is_on(mount->mnt_fsname, status))
        ;
    if (mount)
        error_set(error, EBUSY,
                  "%s is in use: %s is mounted on %s" HINT
                  "unmount it first, if it is the device that you mean",
                  path, mount->mnt_fsname, mount->mnt_dir);
    if (mounts)
        endmntent(mounts);
    if (mount)
        return -EBUSY;

    auto_close int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (conflicting_lock(fd).l_type != F_UNLCK || (fd >= 0 && find_in_proc(status)))
        return holder_blame_lock(path, fd, error);
    return error_set(error, EBUSY,
                     "%s is in use by the kernel, as by dm-crypt, RAID or swap" HINT
                     "lsblk shows what is on top of it; close that first",
                     path);
}

int holder_check_loops(const char *path, const struct stat *status, bool writable,
                       struct error *error)
{
    auto_clear(globfree) glob_t loops = { 0 };
    auto_free char *canonical = realpath(path, NULL);
    glob("/sys/block/loop*", GLOB_NOSORT, NULL, &loops);
    for (size_t i = 0; i < loops.gl_pathc; i++) {
        const char *loop = loops.gl_pathv[i];
        char backing[PATH_MAX], readonly[4];
        if (file_read_text(backing, sizeof backing, "%s/loop/backing_file", loop) <= 0)
            continue;
        /* Asking the device would wait for its file, too. The kernel's path is canonical. */
        struct file_id id = file_id_of_cached_path(backing);
        if (id.device ? !file_id_equal(id, file_id_of_status(status))
                      : !canonical || strcmp(backing, canonical) != 0)
            continue;
        file_read_text(readonly, sizeof readonly, "%s/ro", loop);
        if (!writable && readonly[0] == '1')
            continue;
        const char *name = strrchr(loop, '/');
        return error_set(error, EBUSY,
                         "%s is in use by the loop device /dev%s" HINT
                         "close what uses it, then run: losetup -d /dev%s",
                         path, name, name);
    }
    return 0;
}
