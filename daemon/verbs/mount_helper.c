#include "daemon/verbs/mount_helper.h"

#include "base/path.h"
#include "base/text.h"
#include "daemon/attach/closing.h"
#include "daemon/attach/registry.h"
#include "daemon/attach/vacancy.h"
#include "daemon/image/address.h"
#include "daemon/image/probe.h"
#include "daemon/mount/footprint.h"
#include "daemon/mount/unmount.h"
#include "daemon/mount/utab.h"
#include "daemon/options/fstab.h"
#include "daemon/system/mounts.h"
#include "daemon/system/report.h"
#include "daemon/verbs/attach.h"

#include <getopt.h>
#include <string.h>

/* libmount takes the flags. Leaves optind at the first operand. */
static int read_flags(struct libmnt_context *context, int action, int count, char **words,
                      struct error *error)
{
    bool mounting = action == MNT_ACT_MOUNT;
    if (!context || mnt_context_init_helper(context, action, 0) < 0)
        return error_no_memory(error);
    int letter;
    while ((letter = getopt(count, words, mounting ? ":fnrsvwo:t:" : ":flnrvt:")) != -1)
        if (letter != 't' && mnt_context_helper_setopt(context, letter, optarg) != 0)
            break;
    if (letter == -1 && count - optind == 1 + mounting)
        return 0;
    if (letter == '?' && optopt == 'N')
        return error_set(error, EINVAL, "--namespace is not supported" HINT "use nsenter --mount");
    return error_set(error, EINVAL, "this program is for %s to run" HINT "run: %s",
                     mounting ? "mount(8)" : "umount(8)",
                     mounting ? "mount -t " FSTAB_TYPE " IMAGE DIRECTORY [-o OPTIONS]"
                              : "umount DIRECTORY");
}

static int check_outcome(struct libmnt_context *context, int result, struct error *error)
{
    char text[256] = "";
    if (mnt_context_get_excode(context, result, text, sizeof text) == MNT_EX_SUCCESS)
        return 0;
    return error_set(error, mnt_context_get_syscall_errno(context) == EBUSY ? EBUSY : EIO, "%s: %s",
                     mnt_context_get_target(context), text);
}

/* Only the filesystem's options can change. mount(8) gives all that are to hold. */
static int remount(const struct fstab_line *line, const struct record *record, struct error *error)
{
    const char *directory = line->options.attach.mounting.point;
    if (!record)
        return error_set(error, ENOENT, "no volume is mounted on %s", directory);
    bool readonly = line->options.image.readonly;
    if (record->readonly && !readonly)
        return error_set(error, EROFS,
                         "%s was opened read-only" HINT "unmount it, and mount it again",
                         record->name);
    auto_release(mnt_free_context) struct libmnt_context *context = mnt_new_context();
    auto_free char *options =
        text_format("%s%s,%s", readonly ? "ro" : "rw",
                    line->options.attach.mounting.is_trusted ? "" : mount_default_flags(record),
                    line->for_filesystem);
    if (!context || !options || mnt_context_disable_helpers(context, true) < 0 ||
        mnt_context_set_optsmode(context, MNT_OMODE_NOTAB) < 0 ||
        mnt_context_set_target(context, directory) < 0 ||
        mnt_context_set_options(context, options) < 0)
        return error_no_memory(error);
    if (record->readonly)
        report_note("%s was opened read-only, and stays so until it is unmounted", record->name);
    return check_outcome(context, mnt_context_mount(context), error);
}

/* mount -a cannot tell, because the kernel lists the mount under the volume's device. */
static bool is_as_wanted(struct record *record, const struct image_request *image)
{
    auto_free char *title = place_name(record->backing, image->partition);
    return title && strcmp(title, record->title) == 0 && record->supervised &&
           record->readonly == image->readonly && registry_is_backing(record, image->name);
}

/* mount(8) has seen to an absent UUID. */
static bool is_absent(const char *image)
{
    return !address_is(image) && !probe_is_tag(image) && access(image, F_OK) < 0 && errno == ENOENT;
}

static int mount_volume(int count, char **words, struct error *error)
{
    auto_release(mnt_free_context) struct libmnt_context *context = mnt_new_context();
    auto_clear(fstab_clear) struct fstab_line line = { 0 };
    const struct image_request *image = &line.options.image;
    char directory[PATH_MAX];
    int result = read_flags(context, MNT_ACT_MOUNT, count, words, error);
    if (result < 0)
        return result;
    if (path_resolve(directory, words[optind + 1]) < 0) /* attaching says why */
        TEXT_COPY(directory, words[optind + 1]);
    result = fstab_parse(&line, words[optind], directory, mnt_context_get_options(context), error);
    if (result < 0 || mnt_context_is_fake(context))
        return result;
    auto_clear(registry_clear) struct registry registry = { 0 };
    if ((result = registry_read(&registry, error)) < 0)
        return result;
    struct record *mounted = registry_find_mounted(&registry, directory);
    if (line.remount)
        return remount(&line, mounted, error);
    if ((mounted && is_as_wanted(mounted, image)) || (line.nofail && is_absent(image->name)))
        return 0;
    registry_clear(&registry); /* the supervisor would keep it for life */

    /* After the whole mount point, as systemd does: drives change their names, and two lines that
     * are mounted at once must not pick the same. */
    char namesake[PATH_MAX];
    TEXT_COPY(namesake, directory);
    for (char *next = namesake; (next = strpbrk(next, "/."));)
        *next = '-';
    struct record record;
    result = attach_in_background(&record, line.options, namesake, error);
    if (result == 0 && mnt_context_is_verbose(context))
        report_note("mounted %s on %s by the %s route", record.name, directory, record.route);
    return result;
}

static int close_unless_mounted(struct record *record, struct error *error)
{
    auto_clear(footprint_clear) struct footprint footprint = { 0 };
    int result = footprint_read(&footprint, record, error);
    if (result < 0)
        return result;
    if (footprint.mount_count > 0) {
        const char *next = mnt_fs_get_target(footprint.mounts[0]);
        report_note("%s stays open while it is mounted on %s", record->name, next);
        utab_add(record, next, NULL);
        return 0;
    }
    if ((result = closing_run(record, false, error)) == -EBUSY)
        return error_prefix(error, "%s is unmounted, but stays open until it is free",
                            record->name);
    if (result < 0 || record->supervised || record->readonly)
        return result;
    return error_set(error, EIO, "%s did not close cleanly" HINT "run: %snbdcrypt check %s",
                     record->name, process_sudo(), record->words);
}

/* The unmounting is ours, and not the supervisor's, so that umount takes away only what it was told
 * to. Another mount namespace has only a copy of the mount. */
static int unmount_and_close(struct libmnt_context *context, struct record *record,
                             struct error *error)
{
    auto_close int hold_fd = vacancy_hold(record);
    struct error unwritten = { 0 };
    if (record->supervised)
        unmount_write_out(record, &unwritten);
    int result = check_outcome(context, mnt_context_umount(context), error);
    if (result == -EBUSY)
        unmount_check_users(record, true, error);
    if (result == 0 && record->mount_namespace == mounts_namespace())
        result = close_unless_mounted(record, error);
    if (result < 0 && unwritten.result)
        report_error(&unwritten);
    if (result == 0)
        *error = unwritten;
    return result ?: unwritten.result;
}

static int unmount_volume(int count, char **words, struct error *error)
{
    auto_release(mnt_free_context) struct libmnt_context *context = mnt_new_context();
    auto_clear(registry_clear) struct registry registry = { 0 };
    char directory[PATH_MAX];
    int result = read_flags(context, MNT_ACT_UMOUNT, count, words, error);
    if (result < 0 || (result = registry_read(&registry, error)) < 0)
        return result;
    if (path_resolve(directory, words[optind]) < 0)
        TEXT_COPY(directory, words[optind]);
    if (mnt_context_disable_canonicalize(context, true) < 0 ||
        mnt_context_set_target(context, directory) < 0)
        return error_no_memory(error);
    /* After a lazy unmount, which must not wait, the supervisor closes by itself. */
    struct record *record = registry_find_mounted(&registry, directory);
    if (record && record->closes_on_unmount && !mnt_context_is_lazy(context))
        return unmount_and_close(context, record, error);
    return check_outcome(context, mnt_context_umount(context), error);
}

static int run(int (*helper)(int, char **, struct error *), int count, char **words)
{
    struct error error = { 0 };
    int result = helper(count, words, &error);
    if (result == 0)
        return MNT_EX_SUCCESS;
    report_error(&error);
    return result == -EINVAL ? MNT_EX_USAGE : MNT_EX_FAIL;
}

int mount_helper_mount(int count, char **words)
{
    return run(mount_volume, count, words);
}

int mount_helper_unmount(int count, char **words)
{
    return run(unmount_volume, count, words);
}
