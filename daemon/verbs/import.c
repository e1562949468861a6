#include "base/fd.h"
#include "base/size.h"
#include "daemon/image/copy.h"
#include "daemon/key/token.h"
#include "daemon/key/unlock.h"
#include "daemon/system/report.h"
#include "daemon/system/terminal.h"
#include "daemon/verbs/import_check.h"
#include "daemon/verbs/verb.h"
#include "volume/volume.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

static int refuse_both(struct error *error)
{
    return error_set(error, EINVAL,
                     "standard input cannot carry both the data and the key" HINT
                     "give the key with --key-file FILE");
}

/* The data gets a descriptor of its own. The terminal, which answers the questions, takes the place
 * of standard input; or else nothing does. */
static int take_standard_input(const struct options *options, struct error *error)
{
    if (isatty(STDIN_FILENO))
        return error_set(error, EINVAL, "standard input is a terminal; pipe the image into it");
    auto_close int terminal = open("/dev/tty", O_RDWR | O_CLOEXEC);
    if (terminal < 0)
        terminal = open("/dev/null", O_RDONLY | O_CLOEXEC);
    if (options->key.file && strcmp(options->key.file, "-") == 0)
        return refuse_both(error);
    auto_close int fd = fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0);
    if (fd < 0 || dup2(terminal, STDIN_FILENO) < 0)
        return error_system(error, errno, "cannot read standard input");
    return take_fd(&fd);
}

static int open_source(const struct options *options, struct error *error)
{
    if (strcmp(options->from, "-") == 0)
        return take_standard_input(options, error);
    struct stat status;
    auto_close int fd = open(options->from, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    if (fd >= 0 && fstat(fd, &status) == 0 && !S_ISDIR(status.st_mode))
        return take_fd(&fd);
    return error_system(error, fd < 0 ? errno : EISDIR,
                        "cannot read %s" HINT
                        "--from takes a disk image; to copy files in, mount the volume",
                        options->from);
}

static int check_fit(const struct image *image, uint64_t room, const char *name, uint64_t bytes,
                     struct error *error)
{
    if (bytes <= room)
        return 0;
    return error_set(error, EFBIG,
                     "%s does not fit: it is %s larger than the volume, which holds %s" HINT
                     "to make room, run: nbdcrypt grow %s --size %ju",
                     name, size_text(bytes - room).text, size_text(room).text, image->words,
                     (uintmax_t)bytes);
}

static void tell_of_holes(int fd, const char *name, const struct image *image)
{
    struct stat status;
    bool is_sparse = fstat(fd, &status) == 0 && S_ISREG(status.st_mode) &&
                     status.st_blocks * 512 < status.st_size / 2;
    if (copy_keeps_holes(&image->spec)) {
        if (!image->request.allow_discards)
            report_note("%s was formatted with --allow-discards, so zeroes become holes: the image "
                        "shows where they are, even within files",
                        image->data.name);
    } else if (image->request.allow_discards)
        report_warning("%s keeps no holes: it is not authenticated, so zeroes must be stored "
                       "encrypted",
                       image->data.name);
    else if (is_sparse && volume_spec_is_authenticated(&image->spec))
        report_note("the holes in %s are filled in; --allow-discards keeps them, and so shows "
                    "where the zeroes are",
                    name);
}

static int import(const struct options *options, struct error *error)
{
    if (!options->from)
        return error_set(error, EINVAL, "import needs --from FILE, or --from - for a pipe");
    const char *name = strcmp(options->from, "-") == 0 ? "standard input" : options->from;
    auto_close int fd = open_source(options, error);
    if (fd < 0)
        return fd;
    auto_release(image_free) struct image *image = NULL;
    int result = verb_open_image(&image, options, IMAGE_WRITE, error);
    if (result < 0)
        return result;
    if (strcmp(options->from, "-") == 0 && !options->key.file && !isatty(STDIN_FILENO) &&
        !token_is_at_hand(image, &options->key))
        return refuse_both(error);
    if (image->spec.readonly)
        return error_set(error, EROFS, "%s can only be read", image->data.name);
    if (file_is_same(fd, image->data.path))
        return error_set(error, EINVAL, "%s cannot be imported into itself", image->data.name);

    uint64_t bytes = fd_bytes_left(fd);
    auto_release(volume_free) struct volume *volume = NULL;
    if ((result = check_fit(image, image_usable_bytes(image, &image->spec), name, bytes, error)) <
            0 ||
        (result = key_unlock(image, &options->key, NULL, error)) < 0)
        return result;
    import_check(fd, name, image);
    tell_of_holes(fd, name, image);
    if ((result = terminal_confirm(options->force, error,
                                   "importing would overwrite the data in %s", image->data.name)) <
            0 ||
        (result = image_open_volume(image, IMAGE_AS_DESCRIBED, &volume, error)) < 0 ||
        (result = check_fit(image, volume_size_bytes(volume), name, bytes, error)) < 0)
        return result;
    return copy_in(volume, &image->spec, fd, name, bytes, error);
}

const struct verb verb_import = {
    .name = "import",
    .operands = "IMAGE",
    .summary = "encrypt a plaintext image into the volume",
    .details = "Writes from the volume's start, and leaves the rest as it is.\n"
               "Example: xzcat backup.img.xz | nbdcrypt import disk.img --from -",
    .run = import,
};
