/* fuse2fs mounts whatever libext2fs can parse, which is more than it can keep correct. So these are
 * lists of what is known to work; a test runs the installed fuse2fs on each entry. */
#include "daemon/mount/fuse2fs.h"

#include "base/text.h"
#include "daemon/system/process.h"
#include "daemon/system/report.h"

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
