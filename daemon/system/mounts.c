#include "daemon/system/mounts.h"

#include "base/file_id.h"

#include <string.h>
#include <sys/statfs.h>

#define FUSE_STEP_MS 10

struct libmnt_table *mounts_read(void)
{
    return mnt_new_table_from_file("/proc/self/mountinfo");
}

struct libmnt_table *mounts_read_fstab(void)
{
    struct libmnt_table *fstab = mnt_new_table();
    if (fstab)
        mnt_table_parse_fstab(fstab, secure_getenv("SYSTEMD_FSTAB")); /* as systemd does */
    return fstab;
}

bool mounts_has_option(struct libmnt_fs *mount, const char *option)
{
    return mnt_fs_get_option(mount, option, NULL, NULL) == 0;
}

uint64_t mounts_namespace(void)
{
    return file_id_of_path("/proc/self/ns/mnt").inode;
}

static bool has_on_top(const char *path, bool autofs)
{
    auto_release(mnt_unref_table) struct libmnt_table *table = mounts_read();
    struct libmnt_fs *top = table ? mnt_table_find_target(table, path, MNT_ITER_BACKWARD) : NULL;
    return top && mnt_fs_match_fstype(top, "autofs") == autofs;
}

bool mounts_has_point(const char *path)
{
    return has_on_top(path, false);
}

bool mounts_has_automount(const char *path)
{
    return has_on_top(path, true);
}

bool mounts_is_automounter(void)
{
    auto_release(mnt_unref_table) struct libmnt_table *table = mounts_read();
    auto_release(mnt_free_iter) struct libmnt_iter *walk = mnt_new_iter(MNT_ITER_FORWARD);
    struct libmnt_fs *mount;
    char *group;
    while (getpgrp() > 0 && table && walk && mnt_table_next_fs(table, walk, &mount) == 0)
        if (mnt_fs_match_fstype(mount, "autofs") &&
            mnt_fs_get_option(mount, "pgrp", &group, NULL) == 0 && group &&
            strtol(group, NULL, 10) == getpgrp())
            return true;
    return false;
}

/* Not by statfs, which on 9p tells the server's kind of filesystem. */
bool mounts_is_networked(const char *path, const char *except)
{
    struct file_id id = path ? file_id_of_path(path) : (struct file_id){ 0 };
    auto_release(mnt_unref_table) struct libmnt_table *table = id.inode ? mounts_read() : NULL;
    struct libmnt_fs *mount =
        table ? mnt_table_find_devno(table, id.device, MNT_ITER_BACKWARD) : NULL;
    return mount && (mnt_fs_is_netfs(mount) || mnt_fs_match_fstype(mount, "ceph")) &&
           !(except && mnt_fs_match_fstype(mount, except));
}

/* libfuse 2 mounts first, and unmounts again if it dislikes an option. statfs waits for that. */
static bool is_served(const char *directory)
{
    struct statfs status;
    if (!mounts_has_point(directory) ||
        (statfs(directory, &status) < 0 && (errno == ENOTCONN || errno == ECONNABORTED)))
        return false;
    return mounts_has_point(directory);
}

int mounts_start_fuse(struct helper *helper, struct process_request request, const char *directory,
                      int death_fd, struct waiter *waiter, struct error *error)
{
    request.own_session = death_fd >= 0 || !mounts_is_automounter();
    request.shielded = death_fd >= 0;
    request.parent_death_signal = death_fd >= 0 ? SIGKILL : 0;
    int result = helper_start(helper, request, error);
    /* No time limit: replaying a journal on a slow disk takes as long as it takes. A caller with a
     * waiter must not block on the mount. */
    while (result == 0 && !(waiter ? mounts_has_point(directory) : is_served(directory))) {
        if (waiter_wait(waiter, death_fd, FUSE_STEP_MS) != 0)
            return error_set(error, ECHILD, "nbdkit has died");
        int ended = helper_wait(helper, 0, error);
        if (ended != -ETIMEDOUT) /* fuse2fs reports some failures with status 0 */
            result = ended ?: helper_blame(helper, 0, error);
    }
    return result;
}

int mounts_remove(const char *path, bool lazily, struct error *error)
{
    if (umount2(path, UMOUNT_NOFOLLOW | (lazily ? MNT_DETACH : 0)) == 0)
        return 0;
    if (errno != EPERM || process_is_privileged())
        return error_system(error, errno, "cannot unmount %s", path);
    /* fusermount3 has one exit status for every errno. */
    struct helper_output output = { "" };
    const char *argv[] = { "fusermount3", lazily ? "-uz" : "-u", path, NULL };
    int result = helper_run(argv, 0, &output, error);
    return result < 0 && strstr(output.text, strerror(EBUSY)) ? error_as(error, EBUSY) : result;
}
