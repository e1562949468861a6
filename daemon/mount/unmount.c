#include "daemon/mount/unmount.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/text.h"
#include "daemon/mount/footprint.h"
#include "daemon/mount/holders.h"
#include "daemon/route/route.h"
#include "daemon/system/mounts.h"

#include <blkid.h>
#include <fcntl.h>
#include <string.h>

/* Others look at a new or just-written device for a moment: udev, file managers. */
#define GLANCE_MS 1000
/* Such as ntfs-3g, which writes its last blocks after the unmount. */
#define FUSE_DRIVER_MS 5000
#define TYPE_BYTES 32

/* ext4, XFS and F2FS share this call. With no flags it writes everything out, and then makes all
 * further use of the filesystem fail. */
#define SHUT_DOWN_FILESYSTEM _IOR('X', 125, uint32_t)

static int report_busy(const struct record *record, const char *what, const char *users,
                       struct error *error)
{
    return error_set(error, EBUSY,
                     "%s is in use by %s" HINT
                     "end that first; or, to cut it off: nbdcrypt close --force %s",
                     what, users, record->name);
}

static int report_other_mount(struct libmnt_fs *mount, struct libmnt_fs *other, struct error *error)
{
    return error_set(error, EBUSY, "%s is in use by another mount, on %s" HINT "unmount that first",
                     mnt_fs_get_target(mount), mnt_fs_get_target(other));
}

/* Unmounting goes by path, and would take whatever is on top. Returns the newest of the volume's
 * mounts that their own path leads to, of all or of the twins of one; or NULL. */
static struct libmnt_fs *find_reachable(const struct footprint *footprint, struct libmnt_fs *like)
{
    for (size_t i = footprint->mount_count; i-- > 0;) {
        struct libmnt_fs *mount = footprint->mounts[i];
        if ((!like || footprint_propagates(footprint, mount, like)) &&
            !footprint_mount_over(footprint, mount))
            return mount;
    }
    return NULL;
}

/* A covered mount is in reach through a twin, because propagation takes both away together. */
static int check_reachable(const struct footprint *footprint, struct error *error)
{
    for (size_t i = 0; i < footprint->mount_count; i++) {
        struct libmnt_fs *mount = footprint->mounts[i];
        struct libmnt_fs *cover = footprint_mount_over(footprint, mount);
        if (!cover || find_reachable(footprint, mount))
            continue;
        /* A mount inside comes first: it may be all that keeps two mounts from being twins. */
        struct libmnt_fs *seen = find_reachable(footprint, NULL);
        struct libmnt_fs *inside = seen ? footprint_mount_inside(footprint, seen) : NULL;
        return inside ? report_other_mount(seen, inside, error)
                      : report_other_mount(mount, cover, error);
    }
    return 0;
}

static int explain_refusal(const struct record *record, const struct footprint *footprint,
                           struct libmnt_fs *mount, struct error *error)
{
    const char *path = mnt_fs_get_target(mount);
    struct footprint mounts_alone = *footprint;
    mounts_alone.bridge = NULL; /* fuse2fs has that open, and is not to blame */
    struct user_names users = footprint_users(&mounts_alone);
    if (users.text[0])
        return report_busy(record, path, users.text, error);
    /* Whatever the cause, the mount is still there, and so the volume must stay in service. */
    bool is_busy = error->result == -EBUSY;
    error_as(error, EBUSY);
    if (!is_busy)
        return error_hint(error, "%s stays open and mounted until that is mended", record->name);
    return error_hint(error,
                      "look for a swap file, a loop device or an export that lies in it; or, to "
                      "cut it off: nbdcrypt close --force %s",
                      record->name);
}

/* Unmounting writes out too, but tells nobody of errors. Every mount comes before any is shut down,
 * since several may be of one filesystem. */
int unmount_write_out(const struct record *record, struct error *error)
{
    auto_clear(footprint_clear) struct footprint footprint = { 0 };
    int result = footprint_read(&footprint, record, error);
    for (size_t i = 0; result == 0 && i < footprint.mount_count; i++) {
        auto_close int fd = footprint_open_mount(footprint.mounts[i]);
        if (fd < 0 || syncfs(fd) == 0)
            continue;
        result = error_set(error, EIO,
                           "some data in %s could not be written: %s" HINT
                           "check the disk, and the free space under an image file",
                           mnt_fs_get_target(footprint.mounts[i]), strerror(errno));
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
 * but only while no file is open for writing. Returns 0, -EBUSY to refuse, or -EIO to go on. */
static int stop_writes(const struct footprint *footprint, int root_fd, const char *place,
                       const char *type, unsigned flags, struct error *error)
{
    if (root_fd < 0) /* it has failed by itself */
        return 0;
    int result =
        ioctl(root_fd, SHUT_DOWN_FILESYSTEM, &(uint32_t){ 0 }) == 0 ? 0 : make_readonly(root_fd);
    if (result == 0)
        return 0;
    if (result == -EBUSY) {
        struct user_names users = footprint_users(footprint);
        error_set(error, EBUSY,
                  "%s has files open for writing, and %s cannot cut them off safely%s%s", place,
                  type, users.text[0] ? "; it is in use by " : "", users.text);
    } else {
        error_set(error, EIO, "cannot stop the writes to %s: %s", place, strerror(-result));
    }
    if (result == -EBUSY && !(flags & UNMOUNT_REGARDLESS))
        return error_hint(error, "end the writers first; fuser -vm %s lists them",
                          shell_word(place).text);
    error_hint(error, "it was taken away regardless: check the filesystem");
    return error_as(error, EIO);
}

/* Returns 0, 1 if it took force, or -EBUSY; or -EIO if it is gone, but not cleanly. */
static int unmount_one(const struct record *record, const struct footprint *footprint,
                       struct libmnt_fs *mount, unsigned flags, struct error *error)
{
    const char *path = mnt_fs_get_target(mount);
    struct libmnt_fs *other = footprint_mount_inside(footprint, mount);
    if (other && !(flags & UNMOUNT_FORCE)) /* a lazy unmount takes it along */
        return report_other_mount(mount, other, error);

    if (mounts_remove(path, false, error) == 0 || !mounts_has_point(path))
        return 0;
    if (!(flags & UNMOUNT_FORCE))
        return explain_refusal(record, footprint, mount, error);
    int result = 0;
    /* fuse2fs is stopped by a signal instead. */
    if (!(flags & UNMOUNT_DEAD) && route_of(record)->makes_block_device) {
        auto_close int fd = footprint_open_mount(mount);
        result = stop_writes(footprint, fd, path, mnt_fs_get_fstype(mount), flags, error);
    }
    if (result != -EBUSY && mounts_remove(path, true, error) < 0)
        return error_as(error, EBUSY);
    return result ?: 1;
}

static bool is_claimed(const char *device)
{
    auto_close int fd = open(device, O_RDONLY | O_EXCL | O_CLOEXEC);
    return fd < 0 && errno == EBUSY;
}

static int mount_nowhere(const char *device, const char *type, const char *mode)
{
    auto_close int fd = fsopen(type, FSOPEN_CLOEXEC);
    if (fd < 0 || fsconfig(fd, FSCONFIG_SET_STRING, "source", device, 0) < 0 ||
        fsconfig(fd, FSCONFIG_SET_FLAG, mode, NULL, 0) < 0 ||
        fsconfig(fd, FSCONFIG_CMD_CREATE, NULL, NULL, 0) < 0)
        return -1;
    return fsmount(fd, FSMOUNT_CLOEXEC, 0);
}

/* A further mount, on no directory, of the filesystem that has claimed a device, wherever its own
 * mounts are. Returns a descriptor whose closing unmounts it, or -ENODEV. Only the driver that has
 * the device, asked for the same mode, gets past the claim. */
static int mount_claimant(const char *device, char type[static TYPE_BYTES])
{
    char list[4096] = "", *rest = list;
    file_read_text(list, sizeof list, "/proc/filesystems");
    for (const char *line; (line = strsep(&rest, "\n"));) {
        if (line[0] != '\t') /* it needs no device */
            continue;
        snprintf(type, TYPE_BYTES, "%s", line + 1);
        int fd = mount_nowhere(device, type, "rw");
        if (fd >= 0 || (fd = mount_nowhere(device, type, "ro")) >= 0)
            return fd;
    }
    return -ENODEV;
}

/* Returns as unmount_one, or -ENODEV if what has claimed the device is no filesystem. The first
 * round only writes out, because an unmount may just have been finishing. */
static int stop_claimant(const struct footprint *footprint, const char *device, unsigned flags,
                         struct error *error)
{
    for (int round = 0; is_claimed(device); round++) {
        char type[TYPE_BYTES];
        auto_close int mount_fd = mount_claimant(device, type);
        if (mount_fd < 0)
            return -ENODEV;
        auto_close int fd = openat(mount_fd, ".", O_RDONLY | O_CLOEXEC);
        syncfs(fd); /* fails once it is shut down; nbdkit tells us of failed writes */
        if (round == 1)
            return stop_writes(footprint, fd, device, type, flags, error) ?: 1;
    }
    return 0;
}

/* The filesystem on the whole device, or else those in its partitions. */
static int stop_claimants(const struct record *record, const struct footprint *footprint,
                          unsigned flags, struct error *error)
{
    int result = stop_claimant(footprint, record->device, flags, error);
    if (result != -ENODEV || footprint->device_count == 1)
        return result;
    result = 0;
    for (size_t i = 1; i < footprint->device_count && result != -EBUSY; i++) {
        auto_free char *partition = blkid_devno_to_devname(footprint->devices[i]);
        int next = partition ? stop_claimant(footprint, partition, flags, error) : -ENODEV;
        result = next < 0 || result == 0 ? next : result;
    }
    return result;
}

/* After umount -l, in a container or under another mount, a filesystem lives on where no path
 * leads. Returns as unmount_one. */
static int stop_unseen(const struct record *record, const struct footprint *footprint,
                       unsigned flags, struct error *error)
{
    struct deadline deadline = deadline_in(FUSE_DRIVER_MS);
    int result;
    do
        result = stop_claimants(record, footprint, flags, error);
    while (result == -ENODEV && deadline_pause(&deadline));
    if (result != -ENODEV)
        return result;
    return error_set(error, EIO,
                     "%s was cut off from under swap, another device or a program" HINT
                     "what that had not yet written is lost",
                     record->name);
}

int unmount_all(const struct record *record, unsigned flags, struct error *error)
{
    struct error unwritten = { 0 };
    if (!(flags & UNMOUNT_DEAD))
        unmount_write_out(record, &unwritten);
    bool stops_writes = (flags & UNMOUNT_FORCE) && !(flags & UNMOUNT_DEAD) && !record->readonly;
    int forced = 0, result = 0;
    /* One at a time: propagation may take several at once. */
    for (bool last = false; !last && result != -EBUSY;) {
        auto_clear(footprint_clear) struct footprint footprint = { 0 };
        if ((result = footprint_read(&footprint, record, error)) < 0)
            return result;
        if (unmount_may_refuse(flags) && (result = check_reachable(&footprint, error)) < 0)
            break;
        struct libmnt_fs *mount = find_reachable(&footprint, NULL);
        last = !mount;
        if (mount)
            result = unmount_one(record, &footprint, mount, flags, error);
        /* Without partitions, a forced mount was of the only filesystem. */
        else if (stops_writes && footprint.device_count > (forced ? 1 : 0))
            result = stop_unseen(record, &footprint, flags, error);
        if (result == -EIO && !unwritten.result)
            unwritten = *error;
        forced += result > 0;
        if (last && result != -EBUSY)
            result = check_reachable(&footprint, error);
    }
    if (result == -EBUSY) /* the kernel reports a failed write only once */
        return unwritten.result ? error_prefix(error, "%s", unwritten.message) : result;
    if (unwritten.result)
        *error = unwritten;
    return unwritten.result ?: forced;
}

static int check_once(const struct record *record, bool mounted, struct error *error)
{
    auto_clear(footprint_clear) struct footprint footprint = { 0 };
    int result =
        footprint_read(&footprint, record, error) ?: holders_check(record, &footprint, error);
    if (result < 0)
        return result;
    struct user_names users = footprint_users(&footprint);
    if (users.text[0])
        return report_busy(
            record, footprint.mount_count ? mnt_fs_get_target(footprint.mounts[0]) : record->device,
            users.text, error);

    if (mounted || footprint.device_count == 0 || !is_claimed(record->device))
        return 0;
    return report_busy(record, record->device,
                       "the kernel: as swap, under another device, or mounted in a container",
                       error);
}

int unmount_check_users(const struct record *record, bool mounted, struct error *error)
{
    struct deadline deadline = deadline_in(GLANCE_MS);
    int result;
    do
        result = check_once(record, mounted, error);
    while (result == -EBUSY && deadline_pause(&deadline));
    return result;
}

void unmount_blame_inner(const struct record *record, const struct record *others, size_t count,
                         struct error *error)
{
    auto_clear(footprint_clear) struct footprint footprint = { 0 };
    footprint_read(&footprint, record, &(struct error){ 0 });
    for (size_t i = 0; i < count; i++)
        if (others[i].supervised &&
            footprint_has_filesystem(&footprint, others[i].backing_id.device))
            error_set(error, EBUSY,
                      "%s is in use by the volume %s" HINT "first run: %snbdcrypt close %s",
                      record->name, others[i].name, process_sudo(), others[i].name);
}

int unmount_flush_device(const struct record *record, struct error *error)
{
    if (record->readonly || !record->device[0])
        return 0;
    /* udev reads a block device again whenever a writer closes it, and would race the detaching. */
    auto_close int fd = open(record->device, O_RDONLY | O_CLOEXEC);
    if (fd < 0 || fsync(fd) < 0)
        return error_set(error, EIO, "cannot flush %s: %s", record->device, strerror(errno));
    return 0;
}

void unmount_bridge(const struct record *record)
{
    struct record_path path = record_path(record, RECORD_FUSE);
    struct error ignored;
    if (mounts_has_point(path.text))
        mounts_remove(path.text, true, &ignored);
}
