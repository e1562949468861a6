#include "daemon/remote_store.h"

#include "base/size.h"
#include "daemon/process.h"
#include "daemon/report.h"

#include <libnbd.h>
#include <pthread.h>
#include <sys/socket.h>

#define MAX_CALL_BYTES (4 * MIB)

struct remote {
    struct store store;
    const struct address *address;
    bool writable;
    int64_t size_bytes;
    int flush_result;
    pthread_mutex_t mutex; /* one call at a time */
    struct nbd_handle *nbd;
    pid_t pid;
};

void remote_store_pause(struct store *store)
{
    struct remote *remote = (struct remote *)store;
    if (remote->nbd) {
        nbd_shutdown(remote->nbd, 0);
        nbd_close(TAKE(remote->nbd));
    }
    if (remote->pid > 0 && process_wait(remote->pid, 5000) == -ETIMEDOUT) {
        kill(remote->pid, SIGKILL);
        process_wait(remote->pid, -1);
    }
    remote->pid = 0;
}

static int dial(struct remote *remote, struct error *error)
{
    const char *argv[4 + ADDRESS_MAX_WORDS] = { "nbdkit", "--single", "--exit-with-parent" };
    size_t count = 3;
    if (!remote->writable)
        argv[count++] = "--readonly";
    for (char *const *word = remote->address->words; *word; word++)
        argv[count++] = *word;

    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return error_system(error, errno, "cannot make a socket");
    auto_close int ours = ends[0], theirs = ends[1];
    struct process_request request = {
        .argv = argv,
        .fds = (int[]){ theirs, theirs, STDERR_FILENO },
        .fd_count = 3,
        .own_session = true,
    };
    int result = process_start(&remote->pid, &request, error);
    if (result < 0)
        return result;
    close(take_fd(&theirs));
    remote->nbd = nbd_create();
    if (!remote->nbd || nbd_connect_socket(remote->nbd, take_fd(&ours)) < 0) {
        remote_store_pause(&remote->store);
        error_set(error, EHOSTUNREACH, "it cannot be reached, as nbdkit says above");
        return error_hint(error, -EHOSTUNREACH, "check the address, and that its server runs");
    }
    /* Plugins may announce a block size and still take any range. */
    nbd_set_strict_mode(remote->nbd, LIBNBD_STRICT_MASK & ~LIBNBD_STRICT_ALIGN);
    return 0;
}

enum action {
    ACTION_READ,
    ACTION_WRITE,
    ACTION_FLUSH,
};

static int call(struct nbd_handle *nbd, enum action action, char *buffer, size_t bytes,
                uint64_t offset)
{
    int result = 0;
    if (action == ACTION_FLUSH && nbd_can_flush(nbd) != 0)
        result = nbd_flush(nbd, 0);
    for (size_t done = 0, step; done < bytes && result == 0; done += step) {
        step = MIN(bytes - done, MAX_CALL_BYTES);
        result = action == ACTION_READ ? nbd_pread(nbd, buffer + done, step, offset + done, 0)
                                       : nbd_pwrite(nbd, buffer + done, step, offset + done, 0);
    }
    return result == 0 ? 0 : nbd_get_errno() == ENOSPC ? -ENOSPC : -EIO;
}

static int perform(struct store *store, enum action action, char *buffer, size_t bytes,
                   uint64_t offset)
{
    struct remote *remote = (struct remote *)store;
    struct error error;
    pthread_mutex_lock(&remote->mutex);
    int result = remote->nbd ? 0 : dial(remote, &error);
    if (result == 0)
        result = call(remote->nbd, action, buffer, bytes, offset);
    if (action == ACTION_FLUSH)
        result = remote->flush_result = result < 0 ? result : remote->flush_result;
    pthread_mutex_unlock(&remote->mutex);
    return result;
}

static int remote_read(struct store *store, void *buffer, size_t bytes, uint64_t offset)
{
    return perform(store, ACTION_READ, buffer, bytes, offset);
}

static int remote_flush(struct store *store)
{
    return perform(store, ACTION_FLUSH, NULL, 0, 0);
}

static int remote_write(struct store *store, const void *buffer, size_t bytes, uint64_t offset,
                        bool durable)
{
    int result = perform(store, ACTION_WRITE, (char *)buffer, bytes, offset);
    return result == 0 && durable ? remote_flush(store) : result;
}

/* Only the server discards, and it does not come through here. */
static int remote_discard(struct store *store, uint64_t bytes, uint64_t offset)
{
    (void)store, (void)bytes, (void)offset;
    return 0;
}

static int64_t remote_size(struct store *store)
{
    return ((struct remote *)store)->size_bytes;
}

static void remote_free(struct store *store)
{
    remote_store_pause(store);
    free(store);
}

static const struct store_ops remote_ops = {
    remote_read, remote_write, remote_flush, remote_discard, remote_size, remote_free,
};

int remote_store_new(struct store **store, const struct address *address, bool writable,
                     struct error *error)
{
    struct remote *remote = malloc(sizeof *remote);
    if (!remote)
        return error_no_memory(error);
    *remote = (struct remote){
        .store = { &remote_ops },
        .address = address,
        .writable = writable && !address->readonly,
        .mutex = PTHREAD_MUTEX_INITIALIZER,
    };
    auto_release(store_free) struct store *opened = &remote->store;
    int result = dial(remote, error);
    if (result < 0)
        return result;
    if (writable && nbd_is_read_only(remote->nbd) != 0) {
        error_set(error, EROFS, "it can only be read");
        return error_hint(error, -EROFS, "open it with --readonly");
    }
    if (writable && nbd_can_flush(remote->nbd) == 0)
        report_warning("the server cannot flush: if it loses power, saved data may be lost");
    remote->size_bytes = nbd_get_size(remote->nbd);
    *store = TAKE(opened);
    return 0;
}
