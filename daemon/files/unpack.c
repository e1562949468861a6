#include "daemon/files/unpack.h"

#include "base/fd.h"
#include "base/size.h"
#include "base/text.h"
#include "daemon/system/interrupt.h"
#include "daemon/system/new_file.h"
#include "daemon/system/terminal.h"

#include <fcntl.h>
#include <libgen.h>
#include <string.h>

#define OPEN_DIRECTORY (O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)

struct unpacking {
    const struct unpack_request *request;
    struct walk *walk;
    const char *top_path; /* of the top's copy, for messages */
    int top_parent;       /* the directory that holds it */
    const char *top_name; /* and its name there */
    uint64_t total_bytes, done_bytes, file_count;
    size_t conflict_count;
    char first_conflict[512];
    bool replaces, has_warned;
    struct seen linked; /* files with several names, and the path of their first copy */
    struct seen made;   /* the copies, if it replaces: two names may be one, as on FAT */

    /* The file that is being made. It gets its own name when it is whole. */
    char draft[sizeof(struct draft_name)];
    volatile int draft_parent;
};

/* A directory outside the volume; the context of the visitors. */
struct destination {
    struct unpacking *job;
    int fd;
};

static const char *name_of(const struct unpacking *job, const struct walk_entry *entry)
{
    return entry->depth ? entry->name : job->top_name;
}

struct shown_path {
    char text[512];
};

static struct shown_path path_of(const struct unpacking *job, const struct walk_entry *entry)
{
    struct shown_path path = { "" };
    text_append(path.text, sizeof path.text, "%s%s%s", job->top_path, entry->depth ? "/" : "",
                entry->path);
    return path;
}

/* What every later file would meet too ends the walk. */
static int fail(struct unpacking *job, const struct walk_entry *entry, int errnum,
                struct error *error)
{
    job->walk->must_stop =
        entry->depth == 0 || errnum == ENOSPC || errnum == EDQUOT || errnum == EROFS;
    return error_system(error, errnum, "cannot write %s", path_of(job, entry).text);
}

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
    if (to->fd == -1 || fstatat(to->fd, name_of(to->job, entry), &old, AT_SYMLINK_NOFOLLOW) < 0 ||
        (S_ISDIR(old.st_mode) && S_ISDIR(entry->status.st_mode)))
        return 0;
    const char *kind = is_spared(to->job->request, &old) ? "the volume, its header or its key"
                       : S_ISDIR(old.st_mode)            ? "a directory"
                       : is_special(old.st_mode)         ? "a device or a socket"
                       : seen_find(&to->job->made, &old) ? "another file of this extraction"
                                                         : NULL;
    return kind ? error_set(error, EEXIST, "%s is %s, and is never replaced",
                            path_of(to->job, entry).text, kind)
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
        TEXT_COPY(job->first_conflict, path_of(job, entry).text);
    if (!S_ISDIR(entry->status.st_mode))
        return 0;
    auto_close int fd = openat(to->fd, name_of(job, entry), O_PATH | OPEN_DIRECTORY);
    return walk_into(walk, entry, survey, &(struct destination){ job, fd }, error);
}

/* Of fd; or, for a link, of the draft. A place that cannot keep them still gets the data. */
static void set_attributes(struct unpacking *job, int fd, const struct walk_entry *entry)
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
                   path_of(job, entry).text, strerror(errnum));
}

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
    return result < 0 ? fail(job, to->entry, -result, error) : 0;
}

static int draft_file(const struct destination *to, const struct walk_entry *entry, bool replaces,
                      struct error *error)
{
    struct unpacking *job = to->job;
    auto_close int fd = new_file_open_nameless(to->fd, ".");
    bool is_nameless = fd >= 0;
    if (!is_nameless &&
        (fd = openat(to->fd, job->draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600)) < 0)
        return fail(job, entry, errno, error);
    struct piece_target target = { job, entry, fd, 0 };
    int result = inode_read(job->walk->fs, &entry->status, write_piece, &target, error);
    if (result < 0)
        return result;
    if (target.position != (uint64_t)entry->status.st_size && ftruncate(fd, entry->status.st_size))
        return fail(job, entry, errno, error);
    /* While it is still ours: linking another user's file takes more privileges. */
    if (is_nameless &&
        linkat(AT_FDCWD, fd_link(fd).text, to->fd, job->draft, AT_SYMLINK_FOLLOW) < 0)
        return fail(job, entry, errno, error);
    set_attributes(job, fd, entry);
    if ((replaces && fdatasync(fd) < 0) || close(take_fd(&fd)) < 0)
        return fail(job, entry, errno, error);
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
        return fail(to->job, entry, errno, error);
    set_attributes(to->job, to->fd, entry);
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
        return fail(to->job, entry, errno, error);
    set_attributes(to->job, fd, entry);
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

/* Also runs in a signal's handler. */
static void drop_draft(void *context)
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

static int copy_leaf(const struct destination *to, const struct walk_entry *entry, bool replaces,
                     struct error *error)
{
    struct unpacking *job = to->job;
    const struct stat *file = &entry->status;
    job->draft_parent = to->fd;
    int result = draft_hard_link(to, entry) ? 0
                 : S_ISREG(file->st_mode)   ? draft_file(to, entry, replaces, error)
                 : S_ISLNK(file->st_mode)   ? draft_symlink(to, entry, error)
                                            : draft_pipe(to, entry, error);
    if (result == 0 && name_draft(to, name_of(job, entry), replaces) < 0)
        result = fail(job, entry, errno, error);
    /* Renaming does nothing where both are names of one file. */
    if (result < 0 || replaces)
        drop_draft(job);
    job->draft_parent = -1;
    if (result < 0)
        return result;
    job->file_count++;
    struct stat made;
    if (job->replaces && fstatat(to->fd, name_of(job, entry), &made, AT_SYMLINK_NOFOLLOW) == 0 &&
        seen_add(&job->made, &made, "") < 0)
        return error_no_memory(error);
    if (file->st_nlink > 1 && seen_add(&job->linked, file, entry->path) < 0)
        return error_no_memory(error);
    return 0;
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
    const char *name = name_of(job, entry);
    if (replaces && unlinkat(to->fd, name, 0) < 0)
        return fail(job, entry, errno, error);
    bool is_new = mkdirat(to->fd, name, 0700) == 0;
    auto_close int fd = is_new || errno == EEXIST
                            ? openat(to->fd, name, (is_new ? O_RDONLY : O_PATH) | OPEN_DIRECTORY)
                            : -1;
    if (fd < 0)
        return fail(job, entry, errno, error);
    bool is_mount = !is_new && is_on_another_filesystem(fd, to->fd);
    auto_close int sync_fd = is_mount ? open_to_sync(fd) : -1;
    int result = walk_into(job->walk, entry, copy, &(struct destination){ job, fd }, error);
    if (is_new)
        set_attributes(job, fd, entry);
    else if (is_mount && sync_filesystem(sync_fd) < 0)
        return fail(job, entry, errno, error);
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
        return fail(to->job, entry, EEXIST, error);
    return (S_ISDIR(mode) ? copy_directory : copy_leaf)(to, entry, conflict, error);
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
    struct interrupt_undo undo = { .run = drop_draft, .context = job };
    TEXT_COPY(job->draft, new_file_draft_name().text);
    interrupt_undo_add(&undo);
    walk->bar = progress_bar_start("extracting");
    result = walk_run(walk, copy, &top, error);
    interrupt_undo_remove(&undo);
    seen_clear(&job->linked);
    seen_clear(&job->made);
    if ((result == 0 || job->file_count > 0) && sync_filesystem(sync_fd) < 0)
        return fail(job, &walk->top, errno, error);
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
