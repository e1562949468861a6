#include "bridge/relay.h"

#include "base/fd.h"
#include "volume/handover.h"

#include <assert.h>
#include <fcntl.h>
#include <libnbd.h>
#include <string.h>
#include <sys/socket.h>

/* A request that brings down every server would otherwise be repeated for ever. */
#define MAX_LOSSES 20
#define SEND_BUFFER_BYTES (1024 * 1024)

/* Waits for as long as the socket listens and nobody serves it. */
static int connect_once(struct relay *relay, struct error *error)
{
    nbd_close(relay->nbd);
    struct nbd_handle *nbd = relay->nbd = nbd_create();
    if (!nbd || nbd_set_request_structured_replies(nbd, false) < 0 ||
        nbd_set_pread_initialize(nbd, false) < 0 ||
        nbd_set_export_name(nbd, HANDOVER_BRIDGE_EXPORT) < 0 ||
        nbd_connect_unix(nbd, fd_link(relay->socket_file).text) < 0)
        return error_set(error, ECONNREFUSED, "cannot connect to nbdkit: %s", nbd_get_error());
    setsockopt(nbd_aio_get_fd(nbd), SOL_SOCKET, SO_SNDBUF, &(int){ SEND_BUFFER_BYTES },
               sizeof(int));
    return 0;
}

int relay_start(struct relay *relay, const char *socket_path, struct error *error)
{
    /* Kept for good. The path may come to be another volume's, as after logging out and in. */
    int socket_file = open(socket_path, O_PATH | O_CLOEXEC);
    if (socket_file < 0)
        return error_system(error, errno, "cannot open %s", socket_path);
    *relay = (struct relay){ .socket_file = socket_file };
    sigset_t tended;
    sigemptyset(&tended);
    sigaddset(&tended, HANDOVER_BRIDGE_TENDED);
    sigprocmask(SIG_BLOCK, &tended, NULL);
    int result = connect_once(relay, error);
    if (result == 0) {
        relay->size_bytes = (uint64_t)nbd_get_size(relay->nbd);
        relay->readonly = nbd_is_read_only(relay->nbd) > 0;
    }
    return result;
}

/* Returns libnbd's number for it, or a negative errno. */
static int64_t send_transfer(struct nbd_handle *nbd, const struct transfer *transfer)
{
    const nbd_completion_callback none = { 0 };
    int64_t cookie = -1;
    switch (transfer->kind) {
    case TRANSFER_READ:
        cookie = nbd_aio_pread(nbd, transfer->data, transfer->bytes, transfer->offset, none, 0);
        break;
    case TRANSFER_WRITE:
        cookie = nbd_aio_pwrite(nbd, transfer->data, transfer->bytes, transfer->offset, none, 0);
        break;
    case TRANSFER_ZERO:
        cookie = nbd_aio_zero(nbd, transfer->bytes, transfer->offset, none, 0);
        break;
    case TRANSFER_FLUSH:
        cookie = nbd_aio_flush(nbd, none, 0);
        break;
    }
    return cookie < 0 ? -(nbd_get_errno() ?: EIO) : cookie;
}

void relay_submit(struct relay *relay, struct transfer *transfer)
{
    assert(relay->transfer_count < RELAY_MAX_TRANSFERS);
    relay->transfers[relay->transfer_count++] = transfer;
    transfer->losses = 0;
    transfer->cookie = send_transfer(relay->nbd, transfer);
}

static bool is_lost(const struct relay *relay)
{
    return nbd_aio_is_dead(relay->nbd) || nbd_aio_is_closed(relay->nbd);
}

/* Even what was answered at the last moment is sent again: our caller has not heard of it, and the
 * next server knows of any write that failed. */
static int reconnect(struct relay *relay, struct error *error)
{
    sigset_t pending;
    if (sigpending(&pending) < 0 || !sigismember(&pending, HANDOVER_BRIDGE_TENDED))
        return error_set(error, ECHILD, "nbdkit has died");
    for (size_t i = 0; i < relay->transfer_count; i++)
        if (++relay->transfers[i]->losses > MAX_LOSSES)
            return error_set(error, EIO, "nbdkit keeps dying");
    int result = -1;
    for (int tries = 0; result < 0 && tries < MAX_LOSSES; tries++)
        result = connect_once(relay, error);
    for (size_t i = 0; result == 0 && i < relay->transfer_count; i++)
        relay->transfers[i]->cookie = send_transfer(relay->nbd, relay->transfers[i]);
    return result;
}

struct pollfd relay_event(const struct relay *relay)
{
    unsigned direction = nbd_aio_get_direction(relay->nbd);
    return (struct pollfd){
        .fd = nbd_aio_get_fd(relay->nbd),
        .events = (short)((direction & LIBNBD_AIO_DIRECTION_READ ? POLLIN : 0) |
                          (direction & LIBNBD_AIO_DIRECTION_WRITE ? POLLOUT : 0)),
    };
}

/* Returns 1 if it has succeeded, 0 if it has not ended, or a negative errno. */
static int outcome(const struct relay *relay, const struct transfer *transfer)
{
    if (transfer->cookie < 0)
        return (int)transfer->cookie;
    int ended = nbd_aio_command_completed(relay->nbd, transfer->cookie);
    return ended < 0 ? -(nbd_get_errno() ?: EIO) : ended;
}

int relay_advance(struct relay *relay, short happened, struct error *error)
{
    if (happened & (POLLIN | POLLHUP | POLLERR))
        nbd_aio_notify_read(relay->nbd);
    else if (happened & POLLOUT)
        nbd_aio_notify_write(relay->nbd);

    /* Sending, which done may do too, can be what notices a loss. */
    for (size_t i = 0; is_lost(relay) || i < relay->transfer_count;) {
        int result = is_lost(relay) ? -ESHUTDOWN : outcome(relay, relay->transfers[i]);
        if (result == -ESHUTDOWN) {
            if ((result = reconnect(relay, error)) < 0)
                return result;
            i = 0;
        } else if (result == 0) {
            i++;
        } else {
            struct transfer *transfer = relay->transfers[i];
            relay->transfer_count--;
            for (size_t later = i; later < relay->transfer_count; later++)
                relay->transfers[later] = relay->transfers[later + 1];
            transfer->done(transfer, result < 0 ? result : 0);
        }
    }
    return 0;
}
