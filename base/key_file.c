#include "base/key_file.h"

#include "base/fd.h"
#include "base/size.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

int key_file_read_fd(int fd, const char *name, struct secret **key, struct error *error)
{
    /* Locked memory is scarce, so the buffer starts small. */
    auto_release(secret_free) struct secret *buffer = NULL;
    size_t used = 0;
    for (size_t room = 2048; !buffer || used == buffer->bytes; room *= 8) {
        if (used > KEY_FILE_MAX_BYTES)
            return error_set(error, EINVAL,
                             "the key in %s is longer than %s" HINT
                             "check that it is the right file",
                             name, size_text(KEY_FILE_MAX_BYTES).text);
        struct secret *larger = secret_new(MIN(room, KEY_FILE_MAX_BYTES + 1));
        if (!larger)
            return error_no_memory(error);
        if (buffer)
            memcpy(larger->data, buffer->data, used);
        secret_free(buffer);
        buffer = larger;
        ssize_t count = fd_read_all(fd, buffer->data + used, buffer->bytes - used);
        if (count < 0) {
            error_system(error, (int)count,
                         "cannot read the key from %s" HINT "name a file that holds the key", name);
            return error_as(error, EINVAL);
        }
        used += (size_t)count;
    }
    if (used == 0)
        return error_set(error, EINVAL,
                         "%s is empty, so there is no key" HINT
                         "put the passphrase in it, without a final newline",
                         name);
    buffer->bytes = used;
    *key = TAKE(buffer);
    return 0;
}

int key_file_read(const char *path, struct secret **key, bool *exposed, struct error *error)
{
    struct stat status;
    auto_close int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    if (fd < 0 || fstat(fd, &status) < 0) {
        int result = error_system(
            error, errno, "cannot open the key file %s" HINT "check its path and its permissions",
            path);
        return result == -EACCES ? result : error_as(error, EINVAL);
    }
    if (exposed)
        *exposed = S_ISREG(status.st_mode) && (status.st_mode & S_IROTH);
    return key_file_read_fd(fd, path, key, error);
}

void key_file_hint(const struct secret *key, struct error *error)
{
    const uint8_t *end = key->data + key->bytes;
    if (key->bytes >= 2 && end[-1] == '\n')
        error_hint(error,
                   "the key file ends in a newline (%s), which counts as part of the key; if "
                   "the passphrase was typed, write the file without it",
                   end[-2] == '\r' ? "CRLF" : "LF");
}
