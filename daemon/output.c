#include "daemon/output.h"

#include "base/fd.h"
#include "base/size.h"
#include "daemon/report.h"
#include "io/lock.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

static int refuse_own_files(int fd, const char *name, const struct target *target,
                            const struct options *options, struct error *error)
{
    if (!file_is_same(fd, target->path) && !file_is_same(fd, options->header) &&
        !passphrase_is_in(fd, options->key_file))
        return 0;
    error_set(error, EINVAL, "%s is the volume, its header or its key, and would be destroyed",
              name);
    return error_hint(error, -EINVAL, "give --to another file");
}

int output_check(struct output *output, const struct target *target, const struct options *options,
                 struct error *error)
{
    const char *path = options->to;
    if (strcmp(path, "-") == 0 || strcmp(path, "/dev/stdout") == 0) {
        output->name = "standard output";
        if (isatty(STDOUT_FILENO))
            return error_set(error, EINVAL, "standard output is a terminal; redirect it");
        if ((output->fd = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0)) < 0)
            return error_system(error, errno, "cannot write standard output");
        return refuse_own_files(output->fd, output->name, target, options, error);
    }
    output->name = path;
    struct stat status;
    auto_close int fd = open(path, O_PATH | O_CLOEXEC);
    if (fd < 0 || fstat(fd, &status) < 0)
        return 0;
    output->replaces = true;
    if (S_ISFIFO(status.st_mode) && status.st_uid != geteuid())
        return report_confirm(options->force, error,
                              "%s is another user's pipe, and they would get the plaintext", path);
    if (!S_ISREG(status.st_mode) && !S_ISBLK(status.st_mode))
        return 0;
    return refuse_own_files(fd, path, target, options, error)
               ?: report_confirm(options->force, error,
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

int output_open(struct output *output, uint64_t bytes, struct error *error)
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

int output_keep(struct output *output, struct error *error)
{
    if (output->file.path)
        return new_file_keep(&output->file, error);
    if (fdatasync(output->fd) < 0 && errno != EINVAL && errno != EROFS)
        return error_system(error, errno, "cannot write %s", output->name);
    return 0;
}

void output_end(struct output *output)
{
    if (!output->file.path)
        close_at_exit(&output->fd);
    new_file_end(&output->file);
    free(output->path);
}
