#include "daemon/target.h"

#include "base/fd.h"
#include "base/size.h"
#include "base/text.h"
#include "daemon/attach/patience.h"
#include "daemon/header_lock.h"
#include "daemon/probe.h"
#include "daemon/remote_store.h"
#include "daemon/report.h"
#include "io/file_store.h"
#include "io/lock.h"
#include "io/window_store.h"

#include <string.h>
#include <sys/stat.h>

#define DYING_MS 250 /* from a signal to the end of its process */
#define FLUSHING_MS (15 * 60 * 1000)

static bool changes_header(enum target_access access)
{
    return access == TARGET_HEADER || access == TARGET_RESHAPE;
}

static int open_remote(struct target *target, bool writable, struct error *error)
{
    int result = address_parse(&target->address, target->image, error);
    if (result < 0)
        return result;
    free(target->path);
    target->path = TAKE(target->address.text);
    /* What can only ever be read needs no --readonly. */
    if (target->address.readonly && target->access == TARGET_WRITE) {
        target->access = TARGET_READ;
        writable = false;
    }
    result = remote_store_new(&target->whole, &target->address, writable, error);
    return result < 0 ? error_prefix(error, result, "%s", target->name) : 0;
}

/* When a command is killed, its nbdkit keeps the lock until it has flushed. */
static int open_after_orphan(const struct target *target, bool writable, struct error *error)
{
    struct patience dying = patience_for(DYING_MS), flushing = patience_for(FLUSHING_MS);
    for (bool told = false;;) {
        enum disk_server server = disk_lock_server(target->path);
        if (server == DISK_SERVER_FINISHING && !told && (told = patience_is_over(&dying)))
            report_note("waiting for the last server of %s to finish writing", target->name);
        if (server == DISK_SERVER_NONE ||
            !patience_pause(server == DISK_SERVER_FINISHING ? &flushing : &dying))
            return disk_open_locked(target->path, writable, error);
    }
}

static int open_local(struct target *target, bool writable, struct error *error)
{
    bool uses_data = target->access != TARGET_INSPECT && target->access != TARGET_HEADER;
    int fd = (uses_data ? disk_open_locked : disk_open)(target->path, writable, error);
    if (fd == -EBUSY && uses_data)
        fd = open_after_orphan(target, writable, error);
    if (fd < 0)
        return fd;
    target->fd = fd;
    struct stat status;
    char *absolute = realpath(target->path, NULL);
    if (absolute) {
        free(target->path);
        target->path = absolute;
    }
    target->is_device = fstat(fd, &status) == 0 && S_ISBLK(status.st_mode);
    return 0;
}

int target_measure(struct target *target, const struct options *options, struct error *error)
{
    bool detached = target->header && target->header != target->data;
    if (target->data != target->whole)
        store_free(target->data);
    target->data = NULL;
    target->header = detached ? target->header : NULL;
    int result = 0;
    if (target->fd >= 0) {
        store_free(TAKE(target->whole));
        result = file_store_new(&target->whole, target->fd, NULL, error);
    }
    uint64_t bytes = 0;
    if (result == 0 && options->partition)
        result = probe_partition(target->whole, target->fd, options->partition, &bytes,
                                 &target->partition_offset, error);
    if (result < 0)
        return error_prefix(error, result, "%s", target->name);
    target->data = options->partition
                       ? window_store_new(target->whole, bytes, target->partition_offset)
                       : target->whole;
    target->header = detached ? target->header : target->data;
    return target->data ? 0 : error_no_memory(error);
}

static int open_detached_header(struct target *target, const char *path, struct error *error)
{
    /* What replaces a header must not find another volume in use there. */
    bool exclusive = target->access == TARGET_RESHAPE && !file_is_same(target->fd, path);
    int fd =
        (exclusive ? disk_open_locked : disk_open)(path, changes_header(target->access), error);
    if (fd < 0)
        return fd;
    target->header_fd = fd;
    target->header_name = path;
    return file_store_new(&target->header, fd, NULL, error);
}

char *target_name(const char *image, uint32_t partition)
{
    char *name;
    if (!partition)
        return strdup(image);
    return asprintf(&name, "partition %u of %s", partition, image) < 0 ? NULL : name;
}

char *target_words(const char *image, uint32_t partition, const char *header)
{
    char flag[32] = "", *words;
    if (partition)
        snprintf(flag, sizeof flag, " --partition %u", partition);
    int length = asprintf(&words, "%s%s%s%s", shell_word(image).text, flag,
                          header ? " --header " : "", header ? shell_word(header).text : "");
    return length < 0 ? NULL : words;
}

int target_open(struct target **opened, const char *image, const struct options *options,
                enum target_access access, struct error *error)
{
    auto_release(target_free) struct target *target = malloc(sizeof *target);
    if (!target)
        return error_no_memory(error);
    *target = (struct target){
        .image = image,
        .fd = -1,
        .header_fd = -1,
        .header_lock_fd = -1,
        .keyslot = LUKS_ANY_KEYSLOT,
        .access = access == TARGET_WRITE && options->readonly ? TARGET_READ : access,
    };
    access = target->access;
    bool writable = access == TARGET_WRITE || access == TARGET_RESHAPE ||
                    (access == TARGET_HEADER && !options->header);
    target->header_name = target->name = target_name(image, options->partition);
    target->words = target_words(image, options->partition, options->header);
    if (!target->name || !target->words)
        return error_no_memory(error);
    int result = probe_resolve(image, &target->path, error);
    if (result < 0 ||
        (result = (address_is(image) ? open_remote : open_local)(target, writable, error)) < 0 ||
        (result = target_measure(target, options, error)) < 0 ||
        (options->header && (result = open_detached_header(target, options->header, error)) < 0))
        return result;

    int header_fd = options->header ? target->header_fd : target->fd;
    if (header_fd >= 0 && (changes_header(access) || access == TARGET_INSPECT)) {
        result = header_lock(header_fd, changes_header(access), target->header_name, error);
        /* Looking is possible even where locking is not. */
        if (result < 0 && (changes_header(access) || result == -EBUSY))
            return result;
        target->header_lock_fd = MAX(result, -1);
    }
    *opened = TAKE(target);
    return 0;
}

void target_free(struct target *target)
{
    if (!target)
        return;
    secret_free(target->key);
    luks_free(target->luks);
    if (target->header != target->data)
        store_free(target->header);
    if (target->data != target->whole)
        store_free(target->data);
    store_free(target->whole);
    address_clear(&target->address);
    close_at_exit(&target->header_lock_fd);
    close_at_exit(&target->header_fd);
    close_at_exit(&target->fd);
    free(target->path);
    free(target->name);
    free(target->words);
    free(target);
}
