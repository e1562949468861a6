#include "daemon/files/unpack.h"

#include "base/size.h"
#include "base/text.h"
#include "daemon/files/leaf.h"
#include "daemon/system/interrupt.h"
#include "daemon/system/terminal.h"

#include <fcntl.h>
#include <libgen.h>
#include <string.h>

static bool is_special(mode_t mode)
{
    return S_ISCHR(mode) || S_ISBLK(mode) || S_ISSOCK(mode);
}

static bool is_spared(const struct unpack_request *request, const struct stat *file)
{
    struct stat spared;
    for (size_t i = 0; i < COUNT_OF(request->spared); i++)
        if (request->spared[i] && stat(request->spared[i], &spared) == 0 &&
            spared.st_dev == file->st_dev && spared.st_ino == file->st_ino)
            return true;
    return false;
}

/* Returns 1 if the entry would replace something, 0 if not, or a failure if it never may. */
static int find_conflict(const struct destination *to, const struct walk_entry *entry,
                         struct error *error)
{
    struct stat old;
    if (to->fd == -1 ||
        fstatat(to->fd, destination_name(to->job, entry), &old, AT_SYMLINK_NOFOLLOW) < 0 ||
        (S_ISDIR(old.st_mode) && S_ISDIR(entry->status.st_mode)))
        return 0;
    const char *kind = is_spared(to->job->request, &old) ? "the volume, its header or its key"
                       : S_ISDIR(old.st_mode)            ? "a directory"
                       : is_special(old.st_mode)         ? "a device or a socket"
                       : seen_find(&to->job->made, &old) ? "another file of this extraction"
                                                         : NULL;
    return kind ? error_set(error, EEXIST, "%s is %s, and is never replaced",
                            destination_path(to->job, entry).text, kind)
                : 1;
}

/* mke2fs made it, and not whoever filled the filesystem. */
static bool is_empty_lost_and_found(struct walk *walk, const struct walk_entry *entry)
{
    auto_clear(listing_clear) struct listing listing = { 0 };
    auto_clear(seen_clear) struct seen blocks = { 0 };
    return walk->top.status.st_ino == EXT2_ROOT_INO && strcmp(entry->path, "lost+found") == 0 &&
           inode_list(walk->fs, &entry->status, &blocks, &listing, &(struct error){ 0 }) == 0 &&
           listing.count == 0;
}

static uint64_t stored_bytes(const struct stat *file)
{
    return S_ISREG(file->st_mode) ? MIN(file->st_size, file->st_blocks * 512) : 0;
}

/* The first round writes nothing: it adds up the work, and finds what is in the way. */
static int survey(struct walk *walk, const struct walk_entry *entry, void *context,
                  struct error *error)
{
    const struct destination *to = context;
    struct unpacking *job = to->job;
    if (!seen_find(&job->linked, &entry->status))
        job->total_bytes += stored_bytes(&entry->status);
    if (entry->status.st_nlink > 1 && S_ISREG(entry->status.st_mode))
        seen_add(&job->linked, &entry->status, "");
    if (!is_special(entry->status.st_mode) && find_conflict(to, entry, error) > 0 &&
        job->conflict_count++ == 0)
        TEXT_COPY(job->first_conflict, destination_path(job, entry).text);
    if (!S_ISDIR(entry->status.st_mode))
        return 0;
    auto_close int fd = openat(to->fd, destination_name(job, entry), O_PATH | OPEN_DIRECTORY);
    return walk_into(walk, entry, survey, &(struct destination){ job, fd }, error);
}

/* Before the writing, or syncfs keeps quiet about a failure that another program has heard of. It
 * takes no O_PATH descriptor, and a directory may let us write but not read. */
static int open_to_sync(int directory)
{
    int fd = openat(directory, ".", O_RDONLY | OPEN_DIRECTORY);
    return fd >= 0 ? fd : new_file_open_nameless(directory, ".");
}

static int sync_filesystem(int fd)
{
    if (fd >= 0)
        return syncfs(fd);
    sync();
    return 0;
}

static bool is_on_another_filesystem(int fd, int parent)
{
    struct stat inner, outer;
    return fstat(fd, &inner) < 0 || fstat(parent, &outer) < 0 || inner.st_dev != outer.st_dev;
}

static walk_visitor copy;

/* A new one is ours alone until it is full. One that was there keeps its own attributes. */
static int copy_directory(const struct destination *to, const struct walk_entry *entry,
                          bool replaces, struct error *error)
{
    struct unpacking *job = to->job;
    const char *name = destination_name(job, entry);
    if (replaces && unlinkat(to->fd, name, 0) < 0)
        return destination_fail(job, entry, errno, error);
    bool is_new = mkdirat(to->fd, name, 0700) == 0;
    auto_close int fd = is_new || errno == EEXIST
                            ? openat(to->fd, name, (is_new ? O_RDONLY : O_PATH) | OPEN_DIRECTORY)
                            : -1;
    if (fd < 0)
        return destination_fail(job, entry, errno, error);
    bool is_mount = !is_new && is_on_another_filesystem(fd, to->fd);
    auto_close int sync_fd = is_mount ? open_to_sync(fd) : -1;
    int result = walk_into(job->walk, entry, copy, &(struct destination){ job, fd }, error);
    if (is_new)
        destination_set_attributes(job, fd, entry);
    else if (is_mount && sync_filesystem(sync_fd) < 0)
        return destination_fail(job, entry, errno, error);
    return result;
}

static int copy(struct walk *walk, const struct walk_entry *entry, void *context,
                struct error *error)
{
    const struct destination *to = context;
    mode_t mode = entry->status.st_mode;
    if (is_special(mode)) {
        error_set(error, ENOTSUP, "devices and sockets are not recreated");
        if (entry->depth == 0)
            return error->result;
        walk_warn(walk, entry, error->message);
        return 0;
    }
    if (S_ISDIR(mode) && is_empty_lost_and_found(walk, entry))
        return 0;
    int conflict = find_conflict(to, entry, error);
    if (conflict < 0)
        return conflict;
    if (conflict && !to->job->replaces)
        return destination_fail(to->job, entry, EEXIST, error);
    return (S_ISDIR(mode) ? copy_directory : leaf_copy)(to, entry, conflict, error);
}

static int confirm(struct unpacking *job, struct error *error)
{
    if (job->conflict_count == 0)
        return 0;
    job->replaces = true;
    bool force = job->request->force;
    if (job->conflict_count == 1)
        return terminal_confirm(force, error, "%s exists, and extracting would overwrite it",
                                job->first_conflict);
    return terminal_confirm(force, error,
                            "%s and %zu more exist, and extracting would overwrite them",
                            job->first_conflict, job->conflict_count - 1);
}

static int unpack_at(struct unpacking *job, struct error *error)
{
    struct walk *walk = job->walk;
    struct destination top = { job, job->top_parent };
    walk->is_rehearsal = true;
    walk_run(walk, survey, &top, error);
    walk->is_rehearsal = false;
    seen_clear(&job->linked);
    int result = confirm(job, error);
    if (result < 0)
        return result;

    auto_close int sync_fd = open_to_sync(job->top_parent);
    struct interrupt_undo undo = { .run = leaf_drop_draft, .context = job };
    TEXT_COPY(job->draft, new_file_draft_name().text);
    interrupt_undo_add(&undo);
    walk->bar = progress_bar_start("extracting");
    result = walk_run(walk, copy, &top, error);
    interrupt_undo_remove(&undo);
    seen_clear(&job->linked);
    seen_clear(&job->made);
    if ((result == 0 || job->file_count > 0) && sync_filesystem(sync_fd) < 0)
        return destination_fail(job, &walk->top, errno, error);
    if (result == 0)
        report_done("Extracted %ju file%s, %s, to %s", (uintmax_t)job->file_count,
                    job->file_count == 1 ? "" : "s", size_text(job->done_bytes).text,
                    job->top_path);
    return result;
}

/* A tree's place is the directory itself, if there is one. A file's gets the file's own name. */
static char *path_of_top(const struct walk_entry *top, const char *place)
{
    struct stat status;
    const char *slash = strrchr(top->name, '/');
    bool has_slash = place[strlen(place) - 1] == '/';
    if (S_ISDIR(top->status.st_mode) ||
        !(has_slash || (stat(place, &status) == 0 && S_ISDIR(status.st_mode))))
        return strdup(place);
    return text_format("%s%s%s", place, has_slash ? "" : "/", slash ? slash + 1 : top->name);
}

int unpack_tree(struct walk *walk, const struct unpack_request *request, struct error *error)
{
    auto_free char *path = path_of_top(&walk->top, request->place);
    auto_free char *head = path ? strdup(path) : NULL, *tail = path ? strdup(path) : NULL;
    if (!head || !tail)
        return error_no_memory(error);
    struct unpacking job = { request, walk, path, .top_name = ".", .draft_parent = -1 };
    /* The user's own links are followed, up to and including one to that directory. */
    int flags = O_PATH | O_DIRECTORY | O_CLOEXEC;
    auto_close int parent = S_ISDIR(walk->top.status.st_mode) ? open(path, flags) : -1;
    if (parent < 0) {
        job.top_name = basename(tail);
        if ((parent = open(dirname(head), flags)) < 0)
            return error_system(error, errno, "cannot write %s", path);
    }
    job.top_parent = parent;
    return unpack_at(&job, error);
}
