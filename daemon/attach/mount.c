#include "daemon/attach/mount.h"

#include "base/cleanup.h"
#include "base/size.h"
#include "daemon/attach/fuse2fs.h"
#include "daemon/attach/route.h"
#include "daemon/report.h"

#include <blkid.h>
#include <fcntl.h>
#include <libmount.h>
#include <string.h>
#include <sys/stat.h>

DEFINE_RELEASE(struct libmnt_context *, mnt_free_context);
DEFINE_RELEASE(blkid_probe, blkid_free_probe);

struct contents {
    char type[32];
    bool is_ext;
    uint64_t block_bytes; /* the largest sector that it can be mounted on; 0 if unknown */
};

static int hint_to_open(const struct record *record, int result, const char *next,
                        struct error *error)
{
    return error_hint(error, result,
                      "run: %snbdcrypt open %s; then, on the path that it prints, %s",
                      geteuid() == 0 ? "sudo " : "", record->words, next);
}

static int inspect(const struct record *record, struct contents *contents, struct error *error)
{
    auto_release(blkid_free_probe) blkid_probe probe =
        blkid_new_probe_from_filename(record->device);
    if (!probe)
        return error_system(error, errno, "cannot read %s", record->device);
    blkid_probe_set_superblocks_flags(probe, BLKID_SUBLKS_TYPE | BLKID_SUBLKS_USAGE);
    blkid_probe_enable_partitions(probe, true);
    /* The first signature wins: unwritten sectors are noise, and may happen to resemble others. */
    const char *type = NULL, *usage = "", *block = "";
    if (blkid_do_fullprobe(probe) < 0) {
        error_set(error, EIO, "cannot read the filesystem in %s", record->title);
        return error_hint(error, -EIO, "run: nbdcrypt verify %s", record->words);
    }
    blkid_probe_lookup_value(probe, "TYPE", &type, NULL);
    blkid_probe_lookup_value(probe, "USAGE", &usage, NULL);
    blkid_probe_lookup_value(probe, "BLOCK_SIZE", &block, NULL);
    number_parse(block, UINT32_MAX, &contents->block_bytes);

    if (type && strcmp(usage, "filesystem") == 0) {
        RECORD_SET(contents->type, type);
        contents->is_ext = strncmp(type, "ext", 3) == 0;
        return 0;
    }
    if (type || blkid_probe_has_value(probe, "PTTYPE")) {
        error_set(error, EMEDIUMTYPE, "%s holds %s, which is not a filesystem", record->title,
                  type ? type : "a partition table");
        return hint_to_open(record, -EMEDIUMTYPE, "run the tools for that", error);
    }
    error_set(error, EMEDIUMTYPE, "%s opens, but holds no filesystem that can be recognised",
              record->title);
    return hint_to_open(record, -EMEDIUMTYPE,
                        "run e2fsck if it had a filesystem, or mkfs.ext4 -b 4096 if it is new",
                        error);
}

/* The header and the key were good, or we would not have come this far. */
static int blame_filesystem(const struct record *record, const char *options,
                            const struct contents *contents, struct error *error)
{
    error_prefix(error, 0, "%s opens, but its %s filesystem %s", record->title, contents->type,
                 options ? "is damaged or refuses these --options" : "is damaged");
    return hint_to_open(record, -EUCLEAN,
                        contents->is_ext ? "run e2fsck -f; mounting with --readonly may let you "
                                           "copy the files out first"
                                         : "run fsck",
                        error);
}

static int blame_sector_size(const struct record *record, const struct contents *contents,
                             struct error *error)
{
    error_set(error, ENOTSUP,
              "%s holds %s with a block size of %ju bytes, which the kernel cannot mount on the "
              "volume's sector size of %ju",
              record->title, contents->type, (uintmax_t)contents->block_bytes,
              (uintmax_t)record->sector_bytes);
    return error_hint(error, -ENOTSUP,
                      "%sexport it, and import that into a volume made with --sector-size 512",
                      contents->is_ext ? "mount it with --route fuse; or " : "");
}

static void warn_of_unreplayed_journal(void)
{
    report_warning("the filesystem was not closed properly, and --readonly forbids replaying "
                   "its journal: the latest changes may be missing");
}

static bool has_no_owners(const char *type)
{
    return strcmp(type, "vfat") == 0 || strcmp(type, "exfat") == 0 || strcmp(type, "ntfs") == 0;
}

/* To free; NULL without memory. Later options override earlier ones. */
static char *join_options(const struct record *record, const struct mount_request *request,
                          const char *ours)
{
    const char *theirs = request->options ? request->options : "";
    char *options;
    if (asprintf(&options, "%s%s%s%s%s", record->readonly ? "ro" : "rw",
                 request->removable ? ",nosuid,nodev" : "", ours, theirs[0] ? "," : "", theirs) < 0)
        return NULL;
    return options;
}

/* Returns the errno of the system call, unchanged, if that is what failed. */
static int call_mount(const struct record *record, const struct mount_request *request,
                      const char *type, const char *ours, struct error *error)
{
    auto_free char *options = join_options(record, request, ours);
    auto_release(mnt_free_context) struct libmnt_context *context = mnt_new_context();
    if (!options || !context || mnt_context_set_optsmode(context, MNT_OMODE_NOTAB) < 0 ||
        mnt_context_set_source(context, record->device) < 0 ||
        mnt_context_set_target(context, request->directory) < 0 ||
        mnt_context_set_fstype(context, type) < 0 || mnt_context_set_options(context, options) < 0)
        return error_no_memory(error);

    char text[256] = "";
    int result = mnt_context_mount(context);
    if (mnt_context_get_excode(context, result, text, sizeof(text)) == MNT_EX_SUCCESS)
        return 0;
    int errnum = mnt_context_get_syscall_errno(context);
    if (errnum == EINVAL)
        return error_set(error, errnum, "the kernel refused it, and dmesg says why");
    return error_set(error, errnum ? errnum : EIO, "%s", text[0] ? text : "mount failed");
}

static int mount_in_kernel(const struct record *record, const struct mount_request *request,
                           const struct contents *contents, struct error *error)
{
    char ours[64] = "";
    if (has_no_owners(contents->type))
        snprintf(ours, sizeof(ours), ",uid=%u,gid=%u", request->owner.uid, request->owner.gid);

    int result = call_mount(record, request, contents->type, ours, error);
    if (result == -EROFS && record->readonly &&
        (result = call_mount(record, request, contents->type, ",norecovery", error)) == 0)
        warn_of_unreplayed_journal();

    if ((result == -EINVAL || result == -EIO) && contents->block_bytes > 0 &&
        contents->block_bytes < record->sector_bytes)
        return blame_sector_size(record, contents, error);
    if (result == -EINVAL || result == -EUCLEAN || result == -EBADMSG || result == -EIO)
        return blame_filesystem(record, request->options, contents, error);
    return result < 0 ? error_prefix(error, result, "cannot mount %s", record->title) : 0;
}

/* fuse2fs keeps no journal, and would write to a filesystem that a crash has left inconsistent. So
 * do what a system without one does at boot; on a clean filesystem it takes no time. */
static int preen(const struct record *record, const struct contents *contents, struct error *error)
{
    enum {
        CORRECTED = 1
    };
    const char *argv[] = { "e2fsck", "-p", record->device, NULL };
    int result = helper_run_tolerating(argv, CORRECTED, error);
    if (result == CORRECTED)
        report_note("the filesystem was not closed properly; e2fsck has checked and mended it");
    return result == -EIO ? blame_filesystem(record, NULL, contents, error) : MIN(result, 0);
}

static int mount_with_fuse2fs(const struct record *record, const struct mount_request *request,
                              const struct contents *contents, struct helper *fuse2fs,
                              struct error *error)
{
    if (!contents->is_ext) {
        error_set(error, ENOTSUP, "%s holds %s, and the fuse route mounts only ext2, ext3 and ext4",
                  record->title, contents->type);
        return error_hint(error, -ENOTSUP, "use sudo, and no --route");
    }
    int result = record->readonly ? 0 : preen(record, contents, error);
    if (result < 0)
        return result;
    if (fuse2fs_check_features(record) && record->readonly)
        warn_of_unreplayed_journal();

    /* Root's mount is for everyone, by the files' permissions. A user's is for that user alone, who
     * has the key to all of it. */
    char ours[64];
    snprintf(ours, sizeof(ours), "%s%s",
             route_is_privileged() ? ",allow_other,default_permissions" : ",fakeroot",
             record->readonly ? ",norecovery" : "");
    auto_free char *options = join_options(record, request, ours);
    if (!options)
        return error_no_memory(error);

    const char *argv[] = {
        "fuse2fs", record->device, request->directory, "-f", "-o", options, NULL
    };
    result = helper_mount(fuse2fs, argv, request->directory, -1, error);
    /* Unlike the kernel, fuse2fs mounts without looking at the root directory. */
    struct stat root;
    if (result < 0 ? strstr(error->message, "e2fsck") != NULL : stat(request->directory, &root) < 0)
        return blame_filesystem(record, NULL, contents, error);
    return result;
}

int mount_filesystem(const struct record *record, const struct mount_request *request,
                     struct helper *fuse2fs, struct error *error)
{
    struct contents contents = { 0 };
    int result = inspect(record, &contents, error);
    if (result < 0)
        return result;
    return record->node[0] ? mount_in_kernel(record, request, &contents, error)
                           : mount_with_fuse2fs(record, request, &contents, fuse2fs, error);
}
