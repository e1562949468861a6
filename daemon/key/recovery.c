#include "daemon/key/recovery.h"

#include "base/fd.h"
#include "daemon/system/report.h"

#include <fcntl.h>
#include <sodium.h>
#include <string.h>
#include <sys/stat.h>

#define LETTERS 64
#define GROUP_LETTERS 8
#define KEY_BYTES (LETTERS + LETTERS / GROUP_LETTERS - 1)

/* It is searched whole, so that no address depends on a key. */
static const uint8_t alphabet[] = "cbdefghijklnrtuv";
#define ALPHABET_LETTERS (sizeof alphabet - 1)

/* 0xff for equal bytes, and otherwise 0. */
static uint8_t mask_if_equal(uint8_t a, uint8_t b)
{
    return (uint8_t)(((unsigned)(a ^ b) - 1) >> 8);
}

static struct secret *only_dashes(void)
{
    struct secret *key = secret_new(KEY_BYTES);
    if (key)
        memset(key->data, '-', key->bytes);
    return key;
}

static uint8_t *letter_at(struct secret *key, size_t index)
{
    return &key->data[index + index / GROUP_LETTERS];
}

struct secret *recovery_new(void)
{
    auto_release(secret_free) struct secret *random = secret_random(LETTERS);
    struct secret *key = random ? only_dashes() : NULL;
    for (size_t i = 0; key && i < LETTERS; i++) {
        *letter_at(key, i) = 0;
        for (size_t digit = 0; digit < ALPHABET_LETTERS; digit++)
            *letter_at(key, i) |=
                alphabet[digit] & mask_if_equal(digit, random->data[i] % ALPHABET_LETTERS);
    }
    return key;
}

struct secret *recovery_respell(const struct secret *typed)
{
    auto_release(secret_free) struct secret *key = only_dashes();
    size_t count = 0;
    for (size_t i = 0; key && i < typed->bytes; i++) {
        uint8_t lower = typed->data[i] | 0x20, found = 0;
        for (size_t digit = 0; digit < ALPHABET_LETTERS; digit++)
            found |= mask_if_equal(alphabet[digit], lower);
        /* The time shows where the letters stand, but not which they are. */
        if (found && count++ < LETTERS)
            *letter_at(key, count - 1) = lower;
    }
    if (count != LETTERS ||
        (typed->bytes == KEY_BYTES && sodium_memcmp(typed->data, key->data, KEY_BYTES) == 0))
        return NULL;
    return TAKE(key);
}

/* Whether the file on standard output is empty, and is neither a list nor a log. */
static bool is_for_key_alone(const struct stat *status)
{
    return status->st_size == 0 && !(fcntl(STDOUT_FILENO, F_GETFL) & O_APPEND) &&
           !file_is_same(STDOUT_FILENO, fd_link(STDERR_FILENO).text);
}

/* Standard output is open only for writing. If the file cannot be read, a blank line does no harm.
 */
static bool ends_in_mid_line(const struct stat *status)
{
    auto_close int fd = open(fd_link(STDOUT_FILENO).text, O_RDONLY | O_CLOEXEC);
    char last;
    return status->st_size > 0 && (pread(fd, &last, 1, status->st_size - 1) != 1 || last != '\n');
}

/* Not through stdio, whose buffer is never wiped. */
int recovery_print(const struct secret *key, struct error *error)
{
    struct stat status;
    bool is_file = fstat(STDOUT_FILENO, &status) == 0 && S_ISREG(status.st_mode);
    auto_release(secret_free) struct secret *line = secret_new(key->bytes + 2);
    if (!line)
        return error_no_memory(error);
    size_t before = is_file && ends_in_mid_line(&status);
    size_t after = !is_file || !is_for_key_alone(&status);
    memset(line->data, '\n', line->bytes);
    memcpy(line->data + before, key->data, key->bytes);
    int result = fd_write_all(STDOUT_FILENO, line->data, before + key->bytes + after);
    if (result == 0 && is_file && fsync(STDOUT_FILENO) < 0 && errno != EINVAL)
        result = -errno;
    if (result < 0)
        return error_system(error, result, "cannot print the recovery key");
    if (is_file && (status.st_mode & S_IROTH))
        report_warning("every user can read the file with the recovery key; run chmod 600 on it");
    return 0;
}
