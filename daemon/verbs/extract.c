#include "base/fd.h"
#include "base/size.h"
#include "daemon/files/unpack.h"
#include "daemon/key/unlock.h"
#include "daemon/verbs/verb.h"

#include <string.h>

/* Standard output gets the holes as zeroes. */
struct streaming {
    struct walk *walk;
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
        int result = fd_write_all(STDOUT_FILENO, is_hole ? zeroes : data, count);
        if ((walk->must_stop = result < 0))
            return error_system(error, result, "cannot write standard output");
        stream->position += count;
        walk->bar.progress.report(&walk->bar.progress, stream->position, walk->top.status.st_size);
    }
    return 0;
}

static int stream_file(struct walk *walk, const struct walk_entry *entry, void *context,
                       struct error *error)
{
    (void)context;
    if (!S_ISREG(entry->status.st_mode))
        return error_set(error, EINVAL,
                         "only a regular file can go to standard output" HINT
                         "give --to a directory");
    struct streaming stream = { .walk = walk };
    walk->bar = progress_bar_start("extracting");
    return inode_read(walk->fs, &entry->status, stream_piece, &stream, error)
               ?: stream_piece(&stream, "", 0, entry->status.st_size, error);
}

static int check_standard_output(const struct image *image, const struct options *options,
                                 struct error *error)
{
    if (isatty(STDOUT_FILENO))
        return error_set(error, EINVAL,
                         "standard output is a terminal" HINT "redirect it, or add: | less");
    if (file_is_same(STDOUT_FILENO, image->data.path) ||
        file_is_same(STDOUT_FILENO, options->image.header) ||
        key_is_in(STDOUT_FILENO, options->key.file))
        return error_set(error, EINVAL, "standard output is the volume, its header or its key");
    return 0;
}

static int extract(const struct options *options, struct error *error)
{
    if (!options->to)
        return error_set(error, EINVAL, "extract needs --to PLACE, or --to - for a pipe");
    bool is_stream = strcmp(options->to, "-") == 0 || strcmp(options->to, "/dev/stdout") == 0;
    auto_release(image_free) struct image *image = NULL;
    auto_clear(walk_clear) struct walk walk = { 0 };
    int result = verb_open_image(&image, options, IMAGE_READ, error);
    if (result < 0 || (is_stream && (result = check_standard_output(image, options, error)) < 0) ||
        (result = key_unlock(image, &options->key, NULL, error)) < 0 ||
        (result = walk_open(&walk, image, options->operands[1], is_stream, error)) < 0)
        return result;
    if (is_stream)
        return walk_run(&walk, stream_file, NULL, error);
    const struct unpack_request request = {
        .place = options->to,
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
