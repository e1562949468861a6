#include "base/key_file.h"

#include "base/fd.h"
#include "base/size.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

#define SKIP_BYTES 16384

/* Going past the end is no failure here: nothing can be read afterwards. */
static int skip(int fd, uint64_t bytes)
{
    struct stat status;
    if (bytes == 0)
        return 0;
    if (fstat(fd, &status) == 0 && (S_ISREG(status.st_mode) || S_ISBLK(status.st_mode)))
        return lseek(fd, (off_t)bytes, SEEK_CUR) >= 0 || lseek(fd, 0, SEEK_END) >= 0 ? 0 : -errno;
    /* What is passed over may be other keys. */
    auto_release(secret_free) struct secret *passed = secret_new(SKIP_BYTES);
    ssize_t count = passed ? 1 : -ENOMEM;
    for (; bytes > 0 && count > 0; bytes -= count)
        count = fd_read_all(fd, passed->data, MIN(bytes, SKIP_BYTES));
    return (int)MIN(count, 0);
}

/* Read up to max_bytes. Locked memory is scarce, so the buffer starts small. */
static int read_up_to(int fd, size_t max_bytes, struct secret **key)
{
    auto_release(secret_free) struct secret *buffer = NULL;
    size_t used = 0;
    for (size_t room = 2048; !buffer || (used == buffer->bytes && used < max_bytes); room *= 8) {
        struct secret *larger = secret_new(MIN(room, max_bytes));
        if (!larger)
            return -ENOMEM;
        if (buffer)
            memcpy(larger->data, buffer->data, used);
        secret_free(buffer);
        buffer = larger;
        ssize_t count = fd_read_all(fd, buffer->data + used, buffer->bytes - used);
        if (count < 0)
            return (int)count;
        used += (size_t)count;
    }
    buffer->bytes = used;
    *key = TAKE(buffer);
    return 0;
}

int key_file_read_fd(int fd, const char *name, struct key_extent extent, struct secret **key,
                     struct error *error)
{
    if (extent.bytes > KEY_FILE_MAX_BYTES)
        return error_set(error, EINVAL, "a key has at most %s" HINT "give its size in bytes",
                         size_text(KEY_FILE_MAX_BYTES).text);
    auto_release(secret_free) struct secret *found = NULL;
    int result = skip(fd, extent.offset_bytes)
                     ?: read_up_to(fd, extent.bytes ?: KEY_FILE_MAX_BYTES + 1, &found);
    if (result == -ENOMEM)
        return error_no_memory(error);
    if (!found) {
        error_system(error, result,
                     "cannot read the key from %s" HINT "name a file that holds the key", name);
        return error_as(error, EINVAL);
    }
    if (found->bytes > KEY_FILE_MAX_BYTES)
        return error_set(
            error, EINVAL,
            "the key in %s is longer than %s" HINT
            "check that it is the right file; if only a part is the key, give its size",
            name, size_text(KEY_FILE_MAX_BYTES).text);
    if (found->bytes < extent.bytes || (found->bytes == 0 && extent.offset_bytes > 0))
        return error_set(error, EINVAL,
                         "%s is too short for the key: it has %zu bytes after offset %" PRIu64 HINT
                         "check the file, and the key's offset and size, which count bytes",
                         name, found->bytes, extent.offset_bytes);
    *key = TAKE(found);
    return 0;
}

int key_file_read(const char *path, struct key_extent extent, struct secret **key, bool *exposed,
                  struct error *error)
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
    return key_file_read_fd(fd, path, extent, key, error);
}

void key_file_hint(const struct secret *key, struct error *error)
{
    const uint8_t *end = key->data + key->bytes;
    if (key->bytes == 0)
        error_hint(error,
                   "the key file is empty; put the passphrase in it, without a final newline");
    if (key->bytes >= 2 && end[-1] == '\n')
        error_hint(error,
                   "the key file ends in a newline (%s), which counts as part of the key; if "
                   "the passphrase was typed, write the file without it",
                   end[-2] == '\r' ? "CRLF" : "LF");
}
