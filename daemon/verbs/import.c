#include "base/fd.h"
#include "base/size.h"
#include "base/text.h"
#include "daemon/copy.h"
#include "daemon/import_check.h"
#include "daemon/report.h"
#include "daemon/verb.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

/* The data gets a descriptor of its own, and the terminal, if there is one, takes the place of
 * standard input: it answers the questions. */
static int take_standard_input(const struct options *options, struct error *error)
{
    if (isatty(STDIN_FILENO))
        return error_set(error, EINVAL, "standard input is a terminal; pipe the image into it");
    auto_close int terminal = open("/dev/tty", O_RDWR | O_CLOEXEC);
    if (options->key_file ? strcmp(options->key_file, "-") == 0 : terminal < 0) {
        error_set(error, EINVAL, "standard input cannot carry both the data and the key");
        return error_hint(error, -EINVAL, "give the key with --key-file FILE");
    }
    auto_close int fd = fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0);
    if (fd < 0 || (terminal >= 0 && dup2(terminal, STDIN_FILENO) < 0))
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
    int result = error_system(error, fd < 0 ? errno : EISDIR, "cannot read %s", options->from);
    return error_hint(error, result,
                      "--from takes a disk image; to copy files in, mount the volume");
}

/* What is left to read, or 0 if that is unknown. */
static uint64_t measure(int fd)
{
    off_t here = lseek(fd, 0, SEEK_CUR), end = lseek(fd, 0, SEEK_END);
    lseek(fd, here, SEEK_SET);
    return here >= 0 && end > here ? (uint64_t)(end - here) : 0;
}

static int check_fit(const struct target *target, uint64_t room, const char *name, uint64_t bytes,
                     struct error *error)
{
    if (bytes <= room)
        return 0;
    error_set(error, EFBIG, "%s does not fit: it is %s larger than the volume, which holds %s",
              name, size_text(bytes - room).text, size_text(room).text);
    return error_hint(error, -EFBIG, "to make room, run: nbdcrypt grow %s --size %ju",
                      target->words, (uintmax_t)bytes);
}

static int import(const struct options *options, struct error *error)
{
    if (!options->from)
        return error_set(error, EINVAL, "import needs --from FILE, or --from - for a pipe");
    const char *name = strcmp(options->from, "-") == 0 ? "standard input" : options->from;
    auto_close int fd = open_source(options, error);
    if (fd < 0)
        return fd;
    auto_release(target_free) struct target *target = NULL;
    int result = target_open_described(&target, options->operands[0], options, TARGET_WRITE, error);
    if (result < 0)
        return result;
    if (target->spec.readonly)
        return error_set(error, EROFS, "%s can only be read", target->name);
    if (file_is_same(fd, target->path))
        return error_set(error, EINVAL, "%s cannot be imported into itself", target->name);

    uint64_t bytes = measure(fd);
    auto_release(volume_free) struct volume *volume = NULL;
    if ((result = check_fit(target, target_usable_bytes(target), name, bytes, error)) < 0 ||
        (result = target_unlock(target, options, NULL, error)) < 0)
        return result;
    import_check(fd, name, target);
    if ((result = report_confirm(options->force, error, "importing would overwrite the data in %s",
                                 target->name)) < 0 ||
        (result = copy_open_volume(&volume, target, error)) < 0 ||
        (result = check_fit(target, volume_size_bytes(volume), name, bytes, error)) < 0)
        return result;
    return copy_in(volume, target->spec.sector_bytes, fd, name, bytes, error);
}

const struct verb verb_import = {
    .name = "import",
    .operands = "IMAGE",
    .summary = "encrypt a plaintext image into the volume",
    .details = "Writes from the volume's start, and leaves the rest as it is.\n"
               "Example: xzcat backup.img.xz | nbdcrypt import disk.img --from -",
    .options = WITH_VOLUME | WITH(FROM) | WITH(FORCE),
    .run = import,
};
