#include "daemon/files/destination.h"

#include "base/text.h"
#include "daemon/system/report.h"

#include <string.h>

const char *destination_name(const struct unpacking *job, const struct walk_entry *entry)
{
    return entry->depth ? entry->name : job->top_name;
}

struct shown_path destination_path(const struct unpacking *job, const struct walk_entry *entry)
{
    struct shown_path path = { "" };
    text_append(path.text, sizeof path.text, "%s%s%s", job->top_path, entry->depth ? "/" : "",
                entry->path);
    return path;
}

int destination_fail(struct unpacking *job, const struct walk_entry *entry, int errnum,
                     struct error *error)
{
    job->walk->must_stop =
        entry->depth == 0 || errnum == ENOSPC || errnum == EDQUOT || errnum == EROFS;
    return error_system(error, errnum, "cannot write %s", destination_path(job, entry).text);
}

void destination_set_attributes(struct unpacking *job, int fd, const struct walk_entry *entry)
{
    const struct stat *file = &entry->status;
    const struct timespec times[] = { file->st_atim, file->st_mtim };
    mode_t mode = file->st_mode & (S_ISDIR(file->st_mode) ? 03777 : 01777);
    bool is_link = S_ISLNK(file->st_mode);
    int failed = 0;
    if (geteuid() == 0)
        failed = is_link ? fchownat(fd, job->draft, file->st_uid, file->st_gid, AT_SYMLINK_NOFOLLOW)
                         : fchown(fd, file->st_uid, file->st_gid);
    failed |= is_link ? utimensat(fd, job->draft, times, AT_SYMLINK_NOFOLLOW)
                      : fchmod(fd, mode) | futimens(fd, times);
    if (!failed || job->has_warned)
        return;
    job->has_warned = true;
    int errnum = errno;
    progress_bar_erase(&job->walk->bar);
    report_warning("not every owner, mode and time can be kept, first on %s: %s",
                   destination_path(job, entry).text, strerror(errnum));
}
