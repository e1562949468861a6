#include "daemon/attach/unmount.h"

#include "base/cleanup.h"
#include "base/text.h"
#include "daemon/attach/device.h"
#include "daemon/attach/helper.h"
#include "daemon/attach/holders.h"
#include "daemon/attach/patience.h"
#include "daemon/attach/route.h"

#include <fcntl.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>

/* Others look at a new or just-written device for a moment: udev, file managers. */
#define GLANCE_MS 1000

/* ext4, XFS and F2FS share this call. With no flags it writes everything out, and then makes all
 * further use of the filesystem fail. */
#define SHUT_DOWN_FILESYSTEM _IOR('X', 125, uint32_t)

static int unmount_path(const char *path, bool lazily, struct error *error)
{
    if (umount2(path, UMOUNT_NOFOLLOW | (lazily ? MNT_DETACH : 0)) == 0)
        return 0;
    if (errno != EPERM || route_is_privileged())
        return error_system(error, errno, "cannot unmount %s", path);
    return helper_run((const char *const[]){ "fusermount3", lazily ? "-uz" : "-u", path, NULL },
                      error);
}

static int report_busy(const struct record *record, const char *what, const char *users,
                       struct error *error)
{
    error_set(error, EBUSY, "%s is in use by %s", what, users);
    return error_hint(error, -EBUSY, "end that first; or, to cut it off: nbdcrypt close --force %s",
                      record->name);
}

static int explain_refusal(const struct record *record, const struct footprint *footprint,
                           struct libmnt_fs *mount, struct error *error)
{
    const char *path = mnt_fs_get_target(mount);
    struct footprint mounts_alone = *footprint;
    mounts_alone.nbdfuse = NULL; /* fuse2fs has that open, and is not to blame */
    struct holders_text holders = holders_text(&mounts_alone);
    if (holders.text[0])
        return report_busy(record, path, holders.text, error);
    /* Whatever the cause, the mount is still there, and so the volume must stay in service. */
    if (!strstr(error->message, strerror(EBUSY)))
        return error_hint(error, -EBUSY, "%s stays open and mounted until that is mended",
                          record->name);
    return error_hint(error, -EBUSY,
                      "look for a swap file, a loop device or an export that lies in it; or, to "
                      "cut it off: nbdcrypt close --force %s",
                      record->name);
}

/* Unmounting writes out too, but tells nobody of errors. Every mount comes before any is shut down,
 * since several may be of one filesystem. */
static int write_out(const struct record *record, struct error *error)
{
    auto_footprint struct footprint footprint = { 0 };
    int result = footprint_read(&footprint, record, error);
    for (size_t i = 0; result == 0 && i < footprint.mount_count; i++) {
        auto_close int fd = footprint_open_mount(footprint.mounts[i]);
        if (fd < 0 || syncfs(fd) == 0)
            continue;
        error_set(error, EIO, "some data in %s could not be written: %s",
                  mnt_fs_get_target(footprint.mounts[i]), strerror(errno));
        result = error_hint(error, -EIO, "check the disk, and the free space under an image file");
    }
    return result;
}

static int make_readonly(int root_fd)
{
    auto_close int fd = fspick(root_fd, "", FSPICK_EMPTY_PATH | FSPICK_CLOEXEC);
    return fd < 0 || fsconfig(fd, FSCONFIG_SET_FLAG, "ro", NULL, 0) < 0 ||
                   fsconfig(fd, FSCONFIG_CMD_RECONFIGURE, NULL, NULL, 0) < 0
               ? -errno
               : 0;
}

/* Without this its users could go on writing, to a cache that leads nowhere, and the device would
 * go in the middle of a change. A filesystem that cannot be shut down can still be made read-only,
 * but only while no file is open for writing. */
static int stop_writes(const struct footprint *footprint, struct libmnt_fs *mount,
                       struct error *error)
{
    auto_close int fd = footprint_open_mount(mount);
    if (fd < 0) /* it has failed by itself */
        return 0;
    int result = ioctl(fd, SHUT_DOWN_FILESYSTEM, &(uint32_t){ 0 }) == 0 ? 0 : make_readonly(fd);
    if (result == 0)
        return 0;
    const char *path = mnt_fs_get_target(mount), *type = mnt_fs_get_fstype(mount);
    if (result != -EBUSY)
        return error_set(error, EIO, "cannot stop the writes to %s: %s", path, strerror(-result));
    struct holders_text holders = holders_text(footprint);
    error_set(error, ETXTBSY,
              "%s has files open for writing, and %s cannot cut them off safely%s%s", path, type,
              holders.text[0] ? "; it is in use by " : "", holders.text);
    return error_hint(error, -ETXTBSY, "end the writers first; fuser -vm %s lists them",
                      shell_word(path).text);
}

/* Returns 0, 1 if it took force, -EBUSY or -ETXTBSY; or -EIO if it is gone, but not cleanly. */
static int unmount_one(const struct record *record, const struct footprint *footprint,
                       struct libmnt_fs *mount, unsigned flags, struct error *error)
{
    const char *path = mnt_fs_get_target(mount);
    /* Unmounting goes by path, and would take what is on top. A lazy one takes what is below. */
    struct libmnt_fs *other = footprint_mount_above(footprint, mount);
    if (other && (!(flags & UNMOUNT_FORCE) || mnt_fs_streq_target(other, path))) {
        error_set(error, EBUSY, "%s is in use by another mount, on %s", path,
                  mnt_fs_get_target(other));
        return error_hint(error, -EBUSY, "unmount that first");
    }

    if (!(flags & UNMOUNT_STAND_IN) &&
        (unmount_path(path, false, error) == 0 || !footprint_is_mount_point(path)))
        return 0;
    if (!(flags & UNMOUNT_FORCE))
        return explain_refusal(record, footprint, mount, error);
    /* fuse2fs is stopped by a signal instead. */
    int result =
        (flags & UNMOUNT_DEAD) || !record->node[0] ? 0 : stop_writes(footprint, mount, error);
    bool refused = result == -ETXTBSY && !(flags & UNMOUNT_REGARDLESS);
    if ((!refused || (flags & UNMOUNT_STAND_IN)) && unmount_path(path, true, error) < 0)
        return -EBUSY;
    if (refused)
        return result;
    return result == 0
               ? 1
               : error_hint(error, -EIO, "it was taken away regardless: check the filesystem");
}

int unmount_all(const struct record *record, unsigned flags, struct error *error)
{
    struct error write_error;
    int write_result = flags & UNMOUNT_DEAD ? 0 : write_out(record, &write_error), forced = 0;
    /* One at a time, newest first: propagation may take several at once. */
    for (;;) {
        auto_footprint struct footprint footprint = { 0 };
        int result = footprint_read(&footprint, record, error);
        if (result < 0)
            return result;
        if (footprint.mount_count == 0)
            break;

        struct libmnt_fs *mount = footprint.mounts[footprint.mount_count - 1];
        result = unmount_one(record, &footprint, mount, flags, error);
        if (result == -EIO && write_result == 0) {
            write_result = result;
            write_error = *error;
        }
        if (result == -EIO)
            continue;
        if (result < 0) /* the kernel reports a failed write only once */
            return write_result < 0 ? error_prefix(error, result, "%s", write_error.message)
                                    : result;
        forced += result;
    }
    if (write_result < 0)
        *error = write_error;
    return write_result < 0 ? write_result : forced;
}

bool unmount_device_is_claimed(const struct record *record)
{
    if (!device_is_ours(record))
        return false;
    auto_close int fd = open(record->device, O_RDONLY | O_EXCL | O_CLOEXEC);
    return fd < 0 && errno == EBUSY;
}

static int check_once(const struct record *record, bool mounted, struct error *error)
{
    auto_footprint struct footprint footprint = { 0 };
    int result = footprint_read(&footprint, record, error);
    if (result < 0)
        return result;
    struct holders_text holders = holders_text(&footprint);
    if (holders.text[0])
        return report_busy(
            record, footprint.mount_count ? mnt_fs_get_target(footprint.mounts[0]) : record->device,
            holders.text, error);

    if (mounted || !unmount_device_is_claimed(record))
        return 0;
    return report_busy(record, record->device,
                       "the kernel: as swap, under another device, or mounted in a container",
                       error);
}

int unmount_check_users(const struct record *record, bool mounted, struct error *error)
{
    struct patience patience = patience_for(GLANCE_MS);
    int result;
    do
        result = check_once(record, mounted, error);
    while (result == -EBUSY && patience_pause(&patience));
    return result;
}

int unmount_flush_device(const struct record *record, struct error *error)
{
    if (record->readonly || !record->device[0])
        return 0;
    /* udev reads a block device again whenever a writer closes it, and would race the detaching. */
    auto_close int fd = open(record->device, (record->node[0] ? O_RDONLY : O_RDWR) | O_CLOEXEC);
    if (fd < 0 || fsync(fd) < 0)
        return error_set(error, EIO, "cannot flush %s: %s", record->device, strerror(errno));
    return 0;
}

void unmount_nbdfuse(const struct record *record)
{
    struct record_path path = record_path(record, RECORD_FUSE);
    struct error ignored;
    if (footprint_is_mount_point(path.text))
        unmount_path(path.text, true, &ignored);
}
