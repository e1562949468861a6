#include "base/fd.h"
#include "base/size.h"
#include "base/text.h"
#include "daemon/files/unpack.h"
#include "daemon/key/unlock.h"
#include "daemon/system/terminal.h"
#include "daemon/verbs/verb.h"

#include <fcntl.h>
#include <string.h>

/* Standard output, a pipe or a character device. It gets the holes as zeroes. */
struct streaming {
    struct walk *walk;
    const char *name; /* for messages; null if the place is none of those */
    const char *path; /* null for standard output */
    struct stat status;
    int fd;
    uint64_t position;
};

static int stream_piece(void *context, const void *data, size_t bytes, uint64_t offset,
                        struct error *error)
{
    static const uint8_t zeroes[16 * KIB];
    struct streaming *stream = context;
    struct walk *walk = stream->walk;
    for (uint64_t end = offset + bytes; stream->position < end;) {
        bool is_hole = stream->position < offset;
        size_t count = is_hole ? MIN(offset - stream->position, sizeof zeroes) : bytes;
        int result = fd_write_all(stream->fd, is_hole ? zeroes : data, count);
        if ((walk->must_stop = result < 0))
            return error_system(error, result, "cannot write %s", stream->name);
        stream->position += count;
        walk->bar.progress.report(&walk->bar.progress, stream->position, walk->top.status.st_size);
    }
    return 0;
}

static int refuse_terminal(int fd, const char *name, struct error *error)
{
    if (!isatty(fd))
        return 0;
    return error_set(error, EINVAL, "%s is a terminal" HINT "redirect it, or use: --to - | less",
                     name);
}

/* Late, since a pipe waits here for its reader. */
static int open_stream(struct streaming *stream, struct error *error)
{
    struct stat now;
    stream->fd = open(stream->path, O_WRONLY | O_CLOEXEC | O_NOCTTY);
    if (stream->fd < 0 || fstat(stream->fd, &now) < 0)
        return error_system(error, errno, "cannot write %s", stream->name);
    if (now.st_dev != stream->status.st_dev || now.st_ino != stream->status.st_ino)
        return error_set(error, EEXIST, "another file has taken the name %s meanwhile",
                         stream->name);
    return refuse_terminal(stream->fd, stream->name, error);
}

static int stream_file(struct walk *walk, const struct walk_entry *entry, void *context,
                       struct error *error)
{
    struct streaming *stream = context;
    if (!S_ISREG(entry->status.st_mode))
        return error_set(error, EINVAL,
                         "only a regular file can go to %s" HINT "give --to a directory",
                         stream->name);
    if ((walk->must_stop = stream->path && open_stream(stream, error) < 0))
        return error->result;
    walk->bar = progress_bar_start("extracting");
    int result = inode_read(walk->fs, &entry->status, stream_piece, stream, error)
                     ?: stream_piece(stream, "", 0, entry->status.st_size, error);
    if (result < 0 || fdatasync(stream->fd) == 0 || errno == EINVAL || errno == EROFS)
        return result;
    walk->must_stop = true;
    return error_system(error, errno, "cannot write %s", stream->name);
}

/* See whether options->to is a stream, and refuse or ask about it. */
static int find_stream(struct streaming *stream, const struct image *image,
                       const struct options *options, struct error *error)
{
    const char *place = options->to;
    struct stat *status = &stream->status;
    if (strcmp(place, "-") == 0 || strcmp(place, "/dev/stdout") == 0) {
        stream->name = "standard output";
        stream->fd = STDOUT_FILENO;
        if (file_is_same(STDOUT_FILENO, image->data.path) ||
            file_is_same(STDOUT_FILENO, options->image.header) ||
            key_is_in(STDOUT_FILENO, options->key.file))
            return error_set(error, EINVAL, "standard output is the volume, its header or its key");
        return refuse_terminal(STDOUT_FILENO, stream->name, error);
    }
    if (stat(place, status) < 0 || !(S_ISFIFO(status->st_mode) || S_ISCHR(status->st_mode)))
        return 0;
    stream->name = stream->path = place;
    if (!S_ISFIFO(status->st_mode) || status->st_uid == geteuid())
        return 0;
    return terminal_confirm(options->force, error,
                            "%s is another user's pipe, and they would get the plaintext", place);
}

static void stream_clear(struct streaming *stream)
{
    if (stream->path)
        fd_close(&stream->fd);
}

/* A link that the user names is never replaced. Sets *resolved if it leads to a file that may be.
 */
static int follow_place(const char *place, const struct stat *top, char **resolved,
                        struct error *error)
{
    struct stat status;
    char bare[PATH_MAX];
    TEXT_COPY(bare, place);
    for (size_t end = strlen(bare); end > 1 && bare[end - 1] == '/';)
        bare[--end] = '\0';
    if (lstat(place, &status) < 0 && lstat(bare, &status) == 0)
        return error_set(error, ENOTDIR, "%s leads to no directory" HINT "give --to another place",
                         bare);
    if (lstat(place, &status) < 0 || !S_ISLNK(status.st_mode))
        return 0;
    bool is_there = stat(place, &status) == 0;
    if (is_there && S_ISDIR(status.st_mode))
        return 0;
    if (is_there && S_ISREG(top->st_mode) && (*resolved = realpath(place, NULL)))
        return 0;
    return error_set(
        error, EEXIST, "%s is a symbolic link to %s" HINT "remove it, or give --to another place",
        place,
        is_there && !S_ISREG(top->st_mode) ? "a file, which only a regular file can replace"
                                           : "nothing that can be replaced");
}

static int extract(const struct options *options, struct error *error)
{
    if (!options->to)
        return error_set(error, EINVAL, "extract needs --to PLACE, or --to - for a pipe");
    auto_release(image_free) struct image *image = NULL;
    auto_clear(walk_clear) struct walk walk = { 0 };
    auto_clear(stream_clear) struct streaming stream = { .walk = &walk, .fd = -1 };
    int result = verb_open_image(&image, options, IMAGE_READ, error);
    if (result < 0 || (result = find_stream(&stream, image, options, error)) < 0 ||
        (result = key_unlock(image, &options->key, NULL, error)) < 0 ||
        (result = walk_open(&walk, image, options->operands[1], stream.name != NULL, error)) < 0)
        return result;
    if (stream.name)
        return walk_run(&walk, stream_file, &stream, error);
    auto_free char *resolved = NULL;
    if ((result = follow_place(options->to, &walk.top.status, &resolved, error)) < 0)
        return result;
    const struct unpack_request request = {
        .place = resolved ?: options->to,
        .force = options->force,
        .spared = { image->data.path, options->image.header, options->key.file },
    };
    return unpack_tree(&walk, &request, error);
}

const struct verb verb_extract = {
    .name = "extract",
    .operands = "IMAGE PATH",
    .summary = "copy a file or a tree out of the volume",
    .details = "Reads ext2, ext3 and ext4, and needs neither root nor FUSE.\n"
               "Example: nbdcrypt extract disk.img /photos --to photos",
    .run = extract,
};
