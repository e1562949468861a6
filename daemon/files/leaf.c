#include "daemon/files/leaf.h"

#include "base/fd.h"

#include <stdio.h>
#include <string.h>

struct piece_target {
    struct unpacking *job;
    const struct walk_entry *entry;
    int fd;
    uint64_t position;
};

static int write_piece(void *context, const void *data, size_t bytes, uint64_t offset,
                       struct error *error)
{
    struct piece_target *to = context;
    struct unpacking *job = to->job;
    struct progress *progress = &job->walk->bar.progress;
    int result = offset != to->position && lseek(to->fd, (off_t)offset, SEEK_SET) < 0
                     ? -errno
                     : fd_write_all(to->fd, data, bytes);
    to->position = offset + bytes;
    job->done_bytes += bytes;
    progress->report(progress, job->done_bytes, job->total_bytes);
    return result < 0 ? destination_fail(job, to->entry, -result, error) : 0;
}

static int draft_file(const struct destination *to, const struct walk_entry *entry, bool replaces,
                      struct error *error)
{
    struct unpacking *job = to->job;
    auto_close int fd = new_file_open_nameless(to->fd, ".");
    bool is_nameless = fd >= 0;
    if (!is_nameless &&
        (fd = openat(to->fd, job->draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600)) < 0)
        return destination_fail(job, entry, errno, error);
    struct piece_target target = { job, entry, fd, 0 };
    int result = inode_read(job->walk->fs, &entry->status, write_piece, &target, error);
    if (result < 0)
        return result;
    if (target.position != (uint64_t)entry->status.st_size && ftruncate(fd, entry->status.st_size))
        return destination_fail(job, entry, errno, error);
    /* While it is still ours: linking another user's file takes more privileges. */
    if (is_nameless &&
        linkat(AT_FDCWD, fd_link(fd).text, to->fd, job->draft, AT_SYMLINK_FOLLOW) < 0)
        return destination_fail(job, entry, errno, error);
    destination_set_attributes(job, fd, entry);
    if ((replaces && fdatasync(fd) < 0) || close(take_fd(&fd)) < 0)
        return destination_fail(job, entry, errno, error);
    return 0;
}

static int draft_symlink(const struct destination *to, const struct walk_entry *entry,
                         struct error *error)
{
    char target[PATH_MAX];
    int result = inode_read_link(to->job->walk->fs, &entry->status, target, error);
    if (result < 0)
        return result;
    if (symlinkat(target, to->fd, to->job->draft) < 0)
        return destination_fail(to->job, entry, errno, error);
    destination_set_attributes(to->job, to->fd, entry);
    return 0;
}

static int draft_pipe(const struct destination *to, const struct walk_entry *entry,
                      struct error *error)
{
    const char *draft = to->job->draft;
    auto_close int fd = mkfifoat(to->fd, draft, 0600) < 0
                            ? -1
                            : openat(to->fd, draft, O_NONBLOCK | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0)
        return destination_fail(to->job, entry, errno, error);
    destination_set_attributes(to->job, fd, entry);
    return 0;
}

/* Returns false if there is no earlier copy, or none that can be linked to, as on FAT. */
static bool draft_hard_link(const struct destination *to, const struct walk_entry *entry)
{
    struct unpacking *job = to->job;
    const char *first = seen_find(&job->linked, &entry->status);
    auto_free char *path = first ? strdup(first) : NULL;
    if (!path)
        return false;
    auto_close int parent = openat(job->top_parent, job->top_name, O_PATH | OPEN_DIRECTORY);
    char *rest = path, *name;
    while ((name = strsep(&rest, "/")) && rest) {
        auto_close int above = parent;
        parent = openat(above, name, O_PATH | OPEN_DIRECTORY);
    }
    return name && linkat(parent, name, to->fd, job->draft, 0) == 0;
}

void leaf_drop_draft(void *context)
{
    struct unpacking *job = context;
    unlinkat(job->draft_parent, job->draft, 0);
}

static int name_draft(const struct destination *to, const char *name, bool replaces)
{
    const char *draft = to->job->draft;
    int result = renameat2(to->fd, draft, to->fd, name, replaces ? 0 : RENAME_NOREPLACE);
    /* NFS and some FUSE drivers lack the flag. The name was free a moment ago. */
    return result < 0 && errno == EINVAL ? renameat(to->fd, draft, to->fd, name) : result;
}

int leaf_copy(const struct destination *to, const struct walk_entry *entry, bool replaces,
              struct error *error)
{
    struct unpacking *job = to->job;
    const struct stat *file = &entry->status;
    job->draft_parent = to->fd;
    int result = draft_hard_link(to, entry) ? 0
                 : S_ISREG(file->st_mode)   ? draft_file(to, entry, replaces, error)
                 : S_ISLNK(file->st_mode)   ? draft_symlink(to, entry, error)
                                            : draft_pipe(to, entry, error);
    if (result == 0 && name_draft(to, destination_name(job, entry), replaces) < 0)
        result = destination_fail(job, entry, errno, error);
    /* Renaming does nothing where both are names of one file. */
    if (result < 0 || replaces)
        leaf_drop_draft(job);
    job->draft_parent = -1;
    if (result < 0)
        return result;
    job->file_count++;
    struct stat made;
    if (job->replaces &&
        fstatat(to->fd, destination_name(job, entry), &made, AT_SYMLINK_NOFOLLOW) == 0 &&
        seen_add(&job->made, &made, "") < 0)
        return error_no_memory(error);
    if (file->st_nlink > 1 && seen_add(&job->linked, file, entry->path) < 0)
        return error_no_memory(error);
    return 0;
}
