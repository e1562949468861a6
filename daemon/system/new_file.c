#include "daemon/system/new_file.h"

#include "base/fd.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

/* Not hidden: whoever finds one after a power cut should see it, as it may hold plaintext. */
#define DRAFT_NAME "nbdcrypt-unfinished-"

static void remove_draft(void *context)
{
    const struct new_file *file = context;
    if (file->draft_has_name && !file->appeared)
        unlink(file->draft);
}

/* The path of another name in the same directory. */
static int beside(char sibling[PATH_MAX], const char *path, const char *name)
{
    int length = snprintf(sibling, PATH_MAX, "%.*s%s", (int)(basename(path) - path), path, name);
    return length < PATH_MAX ? 0 : -ENAMETOOLONG;
}

struct draft_name new_file_draft_name(void)
{
    struct draft_name name;
    snprintf(name.text, sizeof name.text, DRAFT_NAME "%08x", arc4random());
    return name;
}

static int choose_draft_name(char draft[PATH_MAX], const char *path)
{
    return beside(draft, path, new_file_draft_name().text);
}

int new_file_open_nameless(int at, const char *directory)
{
    auto_close int fd = openat(at, directory, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    return fd >= 0 && file_is_same(fd, fd_link(fd).text) ? take_fd(&fd) : -1;
}

static int open_draft(struct new_file *file, const char *path)
{
    int result = beside(file->draft, path, ".");
    if (result < 0)
        return result;
    int nameless = new_file_open_nameless(AT_FDCWD, file->draft);
    if (nameless >= 0) {
        strcpy(file->draft, fd_link(nameless).text);
        return nameless;
    }

    if ((result = choose_draft_name(file->draft, path)) < 0)
        return result;
    int fd = open(file->draft, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    file->draft_has_name = fd >= 0;
    return fd < 0 ? -errno : fd;
}

int new_file_start(struct new_file *file, const char *path, bool replaces, struct error *error)
{
    /* What would fail at the end should fail before the work is done. */
    struct stat status;
    int result = lstat(path, &status) < 0 ? -errno : replaces ? 0 : -EEXIST;
    if (result == -ENOENT && basename(path)[0])
        result = 0;
    bool began = interrupt_hold();
    if (result == 0 && (result = open_draft(file, path)) >= 0) {
        file->path = path;
        file->fd = result;
        file->replaces = replaces;
        file->undo = (struct interrupt_undo){ .run = remove_draft, .context = file };
        interrupt_undo_add(&file->undo);
    }
    if (began)
        interrupt_resume(0, NULL);
    return result < 0 ? error_system(error, result, "cannot create %s", path) : 0;
}

static int link_draft(const struct new_file *file, const char *path)
{
    return linkat(AT_FDCWD, file->draft, AT_FDCWD, path, AT_SYMLINK_FOLLOW) < 0 ? -errno : 0;
}

/* NFS has only the second way, FAT only the first, and some FUSE filesystems only the third. */
static int rename_without_replacing(const struct new_file *file)
{
    if (renameat2(AT_FDCWD, file->draft, AT_FDCWD, file->path, RENAME_NOREPLACE) == 0)
        return 0;
    if (link_draft(file, file->path) == 0) {
        unlink(file->draft);
        return 0;
    }
    int claim = open(file->path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (claim < 0)
        return -errno;
    close(claim);
    int result = rename(file->draft, file->path) < 0 ? -errno : 0;
    if (result < 0)
        unlink(file->path);
    return result;
}

static int give_name(struct new_file *file)
{
    if (!file->replaces)
        return file->draft_has_name ? rename_without_replacing(file) : link_draft(file, file->path);
    /* A link never replaces a file, so that takes a name in between. */
    if (!file->draft_has_name) {
        char between[PATH_MAX];
        int result = choose_draft_name(between, file->path) ?: link_draft(file, between);
        if (result < 0)
            return result;
        memcpy(file->draft, between, sizeof between);
        file->draft_has_name = true;
    }
    return rename(file->draft, file->path) < 0 ? -errno : 0;
}

int new_file_keep(struct new_file *file, struct error *error)
{
    if (fdatasync(file->fd) < 0 && errno != EINVAL)
        return error_system(error, errno, "cannot write %s", file->path);
    bool began = interrupt_hold();
    int result = give_name(file);
    file->appeared = result == 0;
    if (began)
        interrupt_resume(0, NULL);
    if (result == -EEXIST)
        return error_set(error, EEXIST,
                         "another file has taken the name %s meanwhile" HINT
                         "it was left as it is; move it, or choose another name",
                         file->path);
    if (result < 0)
        return error_system(error, result, "cannot create %s", file->path);
    result = file_sync_entry(file->path);
    return result < 0 ? error_system(error, result, "cannot record %s in its directory", file->path)
                      : 0;
}

void new_file_clear(struct new_file *file)
{
    if (!file->path)
        return;
    /* In this order: libfuse hears of a close late, and if that crosses the removal, it keeps the
     * file for good under a hidden name. */
    remove_draft(file);
    close(file->fd);
    interrupt_undo_remove(&file->undo);
    file->path = NULL;
}
