#include "daemon/image/remote_store.h"

#include "base/size.h"
#include "daemon/system/process.h"
#include "daemon/system/report.h"
#include "io/call_store.h"

#include <libnbd.h>
#include <pthread.h>

#define MAX_CALL_BYTES (4 * MIB)

struct remote {
    struct call_store base;
    const struct address *address;
    bool writable;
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
    fd_close(&theirs);
    remote->nbd = nbd_create();
    if (!remote->nbd || nbd_connect_socket(remote->nbd, take_fd(&ours)) < 0) {
        remote_store_pause(&remote->base.store);
        return error_set(error, EHOSTUNREACH,
                         "it cannot be reached, as nbdkit says above" HINT
                         "check the address, and that its server runs");
    }
    /* Plugins may announce a block size and still take any range. */
    nbd_set_strict_mode(remote->nbd, LIBNBD_STRICT_MASK & ~LIBNBD_STRICT_ALIGN);
    return 0;
}

/* Only the server discards, and it does not come through here. */
static int call(struct call_store *store, enum store_action action, void *buffer, uint32_t bytes,
                uint64_t offset)
{
    struct remote *remote = (struct remote *)store;
    pthread_mutex_lock(&remote->mutex);
    int result = remote->nbd ? 0 : dial(remote, &(struct error){ 0 }), status = 0;
    if (result == 0 && action == STORE_READ)
        status = nbd_pread(remote->nbd, buffer, bytes, offset, 0);
    else if (result == 0 && action == STORE_WRITE)
        status = nbd_pwrite(remote->nbd, buffer, bytes, offset, 0);
    else if (result == 0 && action == STORE_FLUSH && nbd_can_flush(remote->nbd) != 0)
        status = nbd_flush(remote->nbd, 0);
    pthread_mutex_unlock(&remote->mutex);
    return status == 0 ? result : nbd_get_errno() == ENOSPC ? -ENOSPC : -EIO;
}

static void remote_free(struct call_store *store)
{
    remote_store_pause(&store->store);
    free(store);
}

int remote_store_new(struct store **store, const struct address *address, bool writable,
                     struct error *error)
{
    struct remote *remote = malloc(sizeof *remote);
    if (!remote)
        return error_no_memory(error);
    *remote = (struct remote){
        .base = { CALL_STORE(call, 0), .free = remote_free, .max_call_bytes = MAX_CALL_BYTES },
        .address = address,
        .writable = writable && !address->readonly,
        .mutex = PTHREAD_MUTEX_INITIALIZER,
    };
    auto_release(store_free) struct store *opened = &remote->base.store;
    int result = dial(remote, error);
    if (result < 0)
        return result;
    if (writable && nbd_is_read_only(remote->nbd) != 0)
        return error_set(error, EROFS, "it can only be read" HINT "open it with --readonly");
    if (writable && nbd_can_flush(remote->nbd) == 0)
        report_warning("the server cannot flush: if it loses power, saved data may be lost");
    remote->base.size_bytes = (uint64_t)MAX(nbd_get_size(remote->nbd), 0);
    *store = TAKE(opened);
    return 0;
}
