/* fuse2fs mounts whatever libext2fs can parse, which is more than it can keep correct. So these are
 * lists of what is known to work; a test runs the installed fuse2fs on each entry. */
#include "daemon/mount/fuse2fs.h"

#include "base/text.h"
#include "daemon/system/mounts.h"
#include "daemon/system/parts.h"
#include "daemon/system/report.h"

#include <fcntl.h>
#include <string.h>

#define FEATURES_LABEL "\nFilesystem features:" /* dumpe2fs does not translate it */

static const char *const kept_correct[] = {
    "64bit",       "dir_index",    "dir_nlink",    "ext_attr",      "extent",
    "extra_isize", "fast_commit",  "filetype",     "flex_bg",       "has_journal",
    "huge_file",   "large_file",   "meta_bg",      "metadata_csum", "metadata_csum_seed",
    "orphan_file", "resize_inode", "sparse_super", "sparse_super2", "stable_inodes",
    "uninit_bg",   "(none)",       NULL,
};

static const char *const read_correctly[] = {
    "bigalloc", "ea_inode", "inline_data", "large_dir", "orphan_present", "project", "quota", NULL,
};

bool fuse2fs_check_features(const struct record *record)
{
    struct helper_output output = { "" };
    char others[512] = "";
    struct error error = { .message = "dumpe2fs lists none" };
    /* Its output is cut short, which it may take for a failure. */
    helper_run((const char *const[]){ "dumpe2fs", "-fh", record->device, NULL }, 0, &output,
               &error);
    char *features = strstr(output.text, FEATURES_LABEL);
    if (!features) {
        report_warning("cannot tell whether fuse2fs handles this filesystem's features: %s",
                       error.message);
        return false;
    }
    features += strlen(FEATURES_LABEL);
    features[strcspn(features, "\n")] = '\0';

    bool unreplayed = false;
    for (const char *name; (name = strsep(&features, " "));)
        if (strcmp(name, "needs_recovery") == 0)
            unreplayed = true;
        else if (name[0] && !text_is_among(name, kept_correct) &&
                 !(record->readonly && text_is_among(name, read_correctly)))
            text_append(others, sizeof others, "%s%s", others[0] ? ", " : "", name);
    if (others[0]) {
        report_warning("fuse2fs is not known to handle this filesystem's %s: files may be %s",
                       others,
                       record->readonly ? "missing or misread" : "missing, misread or damaged");
        report_hint("the kernel handles them: close it, and mount it with sudo and no --route");
    }
    return unreplayed;
}

/* With our library, fuse2fs refuses a name that is too long. Without, it finds no such file. */
static void warn_unless_mended(const struct record *record)
{
    auto_free char *path = text_format("%s/%0*d", record->mount_point, NAME_MAX + 1, 0);
    if (!path || access(path, F_OK) == 0 || errno != ENOENT || record->readonly)
        return;
    report_warning("fuse2fs has not loaded the library that mends its faults: it may keep changes "
                   "in memory until it is closed, and damage files that are overwritten");
    report_hint("install a fuse2fs that is linked dynamically; or mount with sudo and no --route");
}

int fuse2fs_start(struct helper *fuse2fs, const struct record *record, const char *options,
                  struct error *error)
{
    auto_free char *library = NULL;
    int result = part_find(PART_MEND, &library, error);
    if (result < 0)
        return result;
    /* By descriptor, since LD_PRELOAD cannot hold a path with a space or a colon. */
    auto_close int library_fd = open(library, O_RDONLY | O_CLOEXEC);
    if (library_fd < 0)
        return error_system(error, errno, "cannot open %s", library);

    /* One thread, which the library needs. With more, libfuse 2 can also hide a file for an unlink
     * just as another thread closes it, and then nobody removes the hidden copy. */
    const struct process_request request = {
        .argv = (const char *const[]){ "fuse2fs", record->device, record->mount_point, "-f", "-s",
                                       "-o", options, NULL },
        .fds = &library_fd,
        .environment = (const char *const[]){ "LD_PRELOAD=/proc/self/fd/3", NULL },
    };
    result = mounts_start_fuse(fuse2fs, request, record->mount_point, -1, NULL, error);
    if (result == 0)
        warn_unless_mended(record);
    return result;
}
