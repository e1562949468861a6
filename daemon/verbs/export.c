#include "base/fd.h"
#include "base/size.h"
#include "daemon/image/copy.h"
#include "daemon/key/unlock.h"
#include "daemon/system/new_file.h"
#include "daemon/system/report.h"
#include "daemon/system/terminal.h"
#include "daemon/verbs/verb.h"
#include "io/lock.h"
#include "volume/volume.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

/* Where the plaintext goes: a private file that appears only when it is whole, a disk, or a pipe.
 */
struct output {
    int fd;
    const char *name;     /* for messages */
    bool replaces;        /* the user agreed to lose what is there */
    char *path;           /* of a regular file, with links resolved */
    struct new_file file; /* the same; then fd is its descriptor */
};

static int refuse_own_files(int fd, const char *name, const struct image *image,
                            const struct options *options, struct error *error)
{
    if (!file_is_same(fd, image->data.path) && !file_is_same(fd, options->image.header) &&
        !key_is_in(fd, options->key.file))
        return 0;
    return error_set(error, EINVAL,
                     "%s is the volume, its header or its key, and would be destroyed" HINT
                     "give --to another file",
                     name);
}

/* Refuse or ask about options->to, and change nothing. */
static int output_check(struct output *output, const struct image *image,
                        const struct options *options, struct error *error)
{
    const char *path = options->to;
    if (strcmp(path, "-") == 0 || strcmp(path, "/dev/stdout") == 0) {
        output->name = "standard output";
        if (isatty(STDOUT_FILENO))
            return error_set(error, EINVAL, "standard output is a terminal; redirect it");
        if ((output->fd = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0)) < 0)
            return error_system(error, errno, "cannot write standard output");
        return refuse_own_files(output->fd, output->name, image, options, error);
    }
    output->name = path;
    struct stat status;
    auto_close int fd = open(path, O_PATH | O_CLOEXEC);
    if (fd < 0 || fstat(fd, &status) < 0)
        return 0;
    output->replaces = true;
    if (S_ISFIFO(status.st_mode) && status.st_uid != geteuid())
        return terminal_confirm(options->force, error,
                                "%s is another user's pipe, and they would get the plaintext",
                                path);
    if (!S_ISREG(status.st_mode) && !S_ISBLK(status.st_mode))
        return 0;
    return refuse_own_files(fd, path, image, options, error)
               ?: terminal_confirm(options->force, error,
                                   "%s exists, and exporting would overwrite it", path);
}

static int open_file(struct output *output, struct error *error)
{
    /* What is in use must not be replaced. */
    auto_close int old = output->replaces ? disk_open_locked(output->name, true, error) : -1;
    if (output->replaces && old < 0)
        return old;
    output->path = output->replaces ? realpath(output->name, NULL) : strdup(output->name);
    if (!output->path)
        return error_system(error, errno, "cannot create %s", output->name);
    int result = new_file_start(&output->file, output->path, output->replaces, error);
    if (result < 0)
        return result;
    output->fd = output->file.fd;
    struct stat status;
    if (fstat(output->fd, &status) == 0 && (status.st_mode & (S_IRGRP | S_IROTH)))
        report_warning("other users may be able to read %s: its filesystem keeps no permissions",
                       output->name);
    return 0;
}

static int output_open(struct output *output, uint64_t bytes, struct error *error)
{
    struct stat status;
    const char *name = output->name;
    if (output->fd >= 0)
        return 0;
    if (!output->replaces || stat(name, &status) < 0 || S_ISREG(status.st_mode))
        return open_file(output, error);
    if (!S_ISBLK(status.st_mode)) {
        output->fd = open(name, O_WRONLY | O_CLOEXEC | O_NOCTTY);
        return output->fd < 0 ? error_system(error, errno, "cannot write %s", name) : 0;
    }
    if ((output->fd = disk_open_locked(name, true, error)) < 0)
        return output->fd;
    if ((uint64_t)lseek(output->fd, 0, SEEK_END) < bytes || lseek(output->fd, 0, SEEK_SET) < 0)
        return error_set(error, ENOSPC, "%s is smaller than the volume's %s", name,
                         size_text(bytes).text);
    return 0;
}

/* Make it durable, and give it its name. */
static int output_keep(struct output *output, struct error *error)
{
    if (output->file.path)
        return new_file_keep(&output->file, error);
    if (fdatasync(output->fd) < 0 && errno != EINVAL && errno != EROFS)
        return error_system(error, errno, "cannot write %s", output->name);
    return 0;
}

/* A file that was not kept disappears, and leaves the old one as it was. */
static void output_clear(struct output *output)
{
    if (!output->file.path)
        fd_close(&output->fd);
    new_file_clear(&output->file);
    free(output->path);
}

static int export(const struct options *options, struct error *error)
{
    if (!options->to)
        return error_set(error, EINVAL, "export needs --to FILE, or --to - for a pipe");
    auto_free struct damage *damage = options->salvage ? calloc(1, sizeof *damage) : NULL;
    if (options->salvage && !damage)
        return error_no_memory(error);
    auto_release(image_free) struct image *image = NULL;
    auto_release(volume_free) struct volume *volume = NULL;
    auto_clear(output_clear) struct output output = { .fd = -1 };
    int result = verb_open_image(&image, options, IMAGE_READ, error);
    if (result < 0 || (result = output_check(&output, image, options, error)) < 0 ||
        (result = key_unlock(image, &options->key, NULL, error)) < 0 ||
        (result = image_open_volume(image, damage ? IMAGE_SALVAGE : IMAGE_AS_DESCRIBED, &volume,
                                    error)) < 0 ||
        (result = output_open(&output, volume_size_bytes(volume), error)) < 0)
        return result;

    result = copy_out(volume, image->spec.sector_bytes, output.fd, output.name, damage, error);
    if ((result == -EBADMSG || result == -EIO) && !damage)
        return error_hint(error, "to copy out all that is intact, add --salvage");
    if (result == -ENOSPC && output.replaces && output.path)
        return error_hint(error, "the old %s is unchanged; replacing it takes room for both",
                          output.name);
    /* Half a copy must not pass for a backup; but half a rescue may be all there is. */
    if (result < 0 && damage && !output.replaces && output_keep(&output, &(struct error){ 0 }) == 0)
        return error_hint(error, "%s holds what was read until then", output.name);
    if (result < 0 || (result = output_keep(&output, error)) < 0 || !damage ||
        !damage_found(damage))
        return result;
    damage_print(damage, stderr, REPORT_PREFIX);
    if (damage->bytes == 0)
        return error_set(error, EBADMSG,
                         "part of %s is unreadable" HINT
                         "%s has every sector, and each passed its check",
                         image->data.name, output.name);
    return error_set(error, EBADMSG,
                     "%s of %s could not be recovered" HINT "%s has zeroes there, and all the rest",
                     size_text(damage->bytes).text, image->data.name, output.name);
}

const struct verb verb_export = {
    .name = "export",
    .operands = "IMAGE",
    .summary = "decrypt the volume into a plaintext image",
    .details = "The new file is private to you, and appears only once it is whole.\n"
               "Example: nbdcrypt export disk.img --to plain.img",
    .run = export,
};
