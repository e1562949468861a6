#include "daemon/mount/mount.h"

#include "base/path.h"
#include "base/size.h"
#include "base/text.h"
#include "daemon/image/probe.h"
#include "daemon/mount/fuse2fs.h"
#include "daemon/mount/inside.h"
#include "daemon/mount/utab.h"
#include "daemon/route/route.h"
#include "daemon/system/mounts.h"
#include "daemon/system/report.h"

#include <dirent.h>
#include <libgen.h>
#include <libmount.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

struct mount_task {
    const struct record *record;
    const struct mounting *mounting;
    struct identity found;
};

struct owner owner_by_default(void)
{
    const char *user = getenv("SUDO_UID"), *group = getenv("SUDO_GID");
    uint64_t uid, gid;
    if (geteuid() == 0 && user && group && number_parse(user, UINT32_MAX - 1, &uid) == 0 &&
        number_parse(group, UINT32_MAX - 1, &gid) == 0)
        return (struct owner){ true, uid, gid };
    return (struct owner){ true, geteuid(), getegid() };
}

static int check_writable(const char *directory, const char *path, struct error *error)
{
    if (access(directory, W_OK) == 0)
        return 0;
    return error_system(error, errno,
                        "cannot mount on %s" HINT "choose a directory of your own, or use sudo",
                        path);
}

int mount_point_check(const struct record *record, struct error *error)
{
    const char *path = record->mount_point;
    if (mounts_has_point(path))
        return error_set(error, EBUSY,
                         "something is already mounted on %s" HINT
                         "choose another directory, or unmount this one",
                         path);
    if (path_is_within(record->directory, path) || path_is_within(path, record->directory))
        return error_set(error, EINVAL,
                         "a mount on %s would hide nbdcrypt's files in %s" HINT
                         "choose another directory",
                         path, record->directory);

    struct stat status;
    if (lstat(path, &status) < 0) {
        if (errno != ENOENT)
            return error_system(error, errno, "cannot mount on %s", path);
        char parent[PATH_MAX];
        TEXT_COPY(parent, path);
        return check_writable(dirname(parent), path, error);
    }
    if (!S_ISDIR(status.st_mode))
        return error_set(error, EINVAL,
                         "%s is not a directory" HINT
                         "the image comes first: nbdcrypt mount IMAGE DIRECTORY",
                         path);
    return geteuid() == 0 ? 0 : check_writable(path, path, error);
}

static bool holds_files(const char *path)
{
    DIR *directory = opendir(path);
    if (!directory)
        return false;
    int count = 0;
    while (count <= 2 && readdir(directory))
        count++;
    closedir(directory);
    return count > 2;
}

int mount_point_make(struct record *record, struct error *error)
{
    record->made_mount_point = mkdir(record->mount_point, 0755) == 0;
    if (!record->made_mount_point && errno != EEXIST)
        return error_system(error, errno, "cannot make %s", record->mount_point);
    if (!mounts_has_automount(record->mount_point) && holds_files(record->mount_point))
        report_warning("%s is not empty: the mount hides its files, and does not encrypt them",
                       record->mount_point);
    return 0;
}

void mount_point_remove(const struct record *record)
{
    /* If a mount has stayed there, the path leads into whatever covers it. */
    if (record->made_mount_point && !mounts_has_point(record->mount_point))
        rmdir(record->mount_point);
}

static bool is_ext(const struct mount_task *task)
{
    return strncmp(task->found.type, "ext", 3) == 0;
}

static int hint_to_repair(const struct record *record, const char *first, struct error *error)
{
    return error_hint(error, "%s, run: %snbdcrypt check %s --repair", first, process_sudo(),
                      record->words);
}

/* The first signature wins: unwritten sectors are noise, and may happen to resemble others. */
static int inspect(const struct record *record, struct identity *found, struct error *error)
{
    int result = probe_identify(record->device, found);
    if (result == -EBADMSG)
        return error_set(error, EIO,
                         "cannot read the filesystem in %s" HINT "run: %snbdcrypt check %s",
                         record->title, process_sudo(), record->words);
    if (result < 0)
        return error_system(error, result, "cannot read %s", record->device);
    if (found->is_filesystem)
        return 0;
    if ((result = inside_refuse(record, error)) < 0)
        return result;
    error_set(error, EMEDIUMTYPE, "%s opens, but holds no filesystem that can be recognised",
              record->title);
    return hint_to_repair(
        record, "if it is new, open it and use mkfs.ext4 -b 4096; if it had a filesystem", error);
}

/* The header and the key were good, or we would not have come this far. */
static int blame_filesystem(const struct mount_task *task, const char *options, struct error *error)
{
    const struct record *record = task->record;
    error_prefix(error, "%s opens, but its %s filesystem is damaged%s%s", record->title,
                 task->found.type, options ? " or refuses these --options, " : "", options ?: "");
    error_as(error, EUCLEAN);
    const char *first =
        options ? "try without the options; if that fails too, to mend it"
                : "mounting with --readonly may let you copy the files out first; to mend it";
    return hint_to_repair(record, first, error);
}

static int blame_sector_size(const struct mount_task *task, struct error *error)
{
    const struct record *record = task->record;
    return error_set(
        error, ENOTSUP,
        "%s holds %s with a block size of %ju bytes, which the kernel cannot mount on the "
        "volume's sector size of %ju" HINT
        "%sexport it, and import that into a volume made with --sector-size 512",
        record->title, task->found.type, (uintmax_t)task->found.block_bytes,
        (uintmax_t)record->sector_bytes, is_ext(task) ? "mount it with --route fuse; or " : "");
}

static void warn_of_unreplayed_journal(void)
{
    report_warning("the filesystem was not closed properly, and --readonly forbids replaying "
                   "its journal: the latest changes may be missing");
}

/* To free; NULL without memory. Later options override earlier ones. */
static char *join_options(const struct mount_task *task, const char *ours)
{
    const char *theirs = task->mounting->options;
    return text_format("%s%s%s%s%s", task->record->readonly ? "ro" : "rw",
                       mount_default_flags(task->record), ours, theirs ? "," : "", theirs ?: "");
}

/* Returns the errno of the system call, unchanged, if that is what failed. */
static int call_mount(const struct mount_task *task, const char *ours, struct error *error)
{
    const struct record *record = task->record;
    auto_free char *options = join_options(task, ours);
    auto_release(mnt_free_context) struct libmnt_context *context = mnt_new_context();
    if (!options || !context || mnt_context_set_optsmode(context, MNT_OMODE_NOTAB) < 0 ||
        mnt_context_set_source(context, record->device) < 0 ||
        mnt_context_set_target(context, record->mount_point) < 0 ||
        mnt_context_set_fstype(context, task->found.type) < 0 ||
        mnt_context_set_options(context, options) < 0)
        return error_no_memory(error);

    char text[256] = "";
    int result = mnt_context_mount(context);
    if (mnt_context_get_excode(context, result, text, sizeof text) == MNT_EX_SUCCESS)
        return 0;
    int errnum = mnt_context_get_syscall_errno(context);
    if (errnum == EINVAL)
        return error_set(error, errnum, "the kernel refused it, and dmesg says why");
    return error_set(error, errnum ? errnum : EIO, "%s", text[0] ? text : "mount failed");
}

static int mount_in_kernel(const struct mount_task *task, struct error *error)
{
    const struct record *record = task->record;
    struct owner owner =
        task->mounting->owner.is_known ? task->mounting->owner : owner_by_default();
    char ours[64] = "";
    if (text_is_among(task->found.type, (const char *[]){ "vfat", "exfat", "ntfs", NULL }))
        snprintf(ours, sizeof ours, ",uid=%u,gid=%u", owner.uid, owner.gid);

    int result = call_mount(task, ours, error);
    if (result == -EROFS && record->readonly &&
        (result = call_mount(task, ",norecovery", error)) == 0)
        warn_of_unreplayed_journal();

    if ((result == -EINVAL || result == -EIO) && task->found.block_bytes > 0 &&
        task->found.block_bytes < record->sector_bytes)
        return blame_sector_size(task, error);
    if (result == -EINVAL || result == -EUCLEAN || result == -EBADMSG || result == -EIO)
        return blame_filesystem(task, task->mounting->options, error);
    return result < 0 ? error_prefix(error, "cannot mount %s", record->title) : 0;
}

/* fuse2fs keeps no journal, and would write to a filesystem that a crash has left inconsistent. So
 * do what a system without one does at boot; on a clean filesystem it takes no time. */
static int preen(const struct mount_task *task, struct error *error)
{
    enum {
        CORRECTED = 1
    };
    const char *argv[] = { "e2fsck", "-p", task->record->device, NULL };
    int result = helper_run(argv, CORRECTED, NULL, error);
    if (result == CORRECTED)
        report_note("the filesystem was not closed properly; e2fsck has checked and mended it");
    return result == -EIO ? blame_filesystem(task, NULL, error) : MIN(result, 0);
}

static int mount_with_fuse2fs(const struct mount_task *task, struct helper *fuse2fs,
                              struct error *error)
{
    const struct record *record = task->record;
    if (!is_ext(task))
        return error_set(error, ENOTSUP,
                         "%s holds %s, and the fuse route mounts only ext2, ext3 and ext4" HINT
                         "use sudo, and no --route",
                         record->title, task->found.type);
    int result = record->readonly ? 0 : preen(task, error);
    if (result < 0)
        return result;
    if (fuse2fs_check_features(record) && record->readonly)
        warn_of_unreplayed_journal();

    /* Root's mount is for everyone, by the files' permissions. A user's is for that user alone, who
     * has the key to all of it. */
    char ours[64];
    snprintf(ours, sizeof ours, "%s%s",
             process_is_privileged() ? ",allow_other,default_permissions" : ",fakeroot",
             record->readonly ? ",norecovery" : "");
    auto_free char *options = join_options(task, ours);
    if (!options)
        return error_no_memory(error);

    result = fuse2fs_start(fuse2fs, record, options, error);
    if (result < 0) /* it tells of damage only in its advice */
        return strstr(helper_output(fuse2fs).text, "e2fsck") ? blame_filesystem(task, NULL, error)
                                                             : result;
    /* Unlike the kernel, fuse2fs mounts without looking at the root directory. */
    struct stat root;
    if (stat(record->mount_point, &root) == 0)
        return 0;
    error_system(error, errno, "cannot read its root directory");
    return blame_filesystem(task, NULL, error);
}

int mount_filesystem(const struct record *record, const struct mounting *mounting,
                     struct helper *fuse2fs, struct error *error)
{
    struct mount_task task = { .record = record, .mounting = mounting };
    int result = inspect(record, &task.found, error);
    if (result < 0)
        return result;
    result = route_of(record)->makes_block_device ? mount_in_kernel(&task, error)
                                                  : mount_with_fuse2fs(&task, fuse2fs, error);
    if (result == 0 && record->closes_on_unmount)
        utab_add(record, record->mount_point, mounting->remarks);
    if (result == 0 && mounting->options && !record->discards &&
        mnt_optstr_get_option(mounting->options, "discard", NULL, NULL) == 0)
        report_warning("discard does nothing without allow-discards and the kernel route");
    return result;
}
