/* nbdkit with our filter, as a child process that serves an unlocked target. */
#pragma once

#include "daemon/target.h"
#include "daemon/waiter.h"

#include <sys/types.h>

struct server;

struct server_status {
    uint64_t size_bytes;
    char simd_kernel[32]; /* what runs the cipher */
    const char *engine;   /* "io_uring", "pread", "auto" or the remote plugin's name */
    bool direct;
    unsigned damaged_sectors; /* failed checks since the start */
    int write_error;          /* the errno of the first write that failed, or 0 */
    int flush_error;          /* the same for flushes, of which none succeeds afterwards */
    unsigned ended_calls;     /* to the disk; wraps around */
    bool awaits_disk;         /* some call has not ended */
    uint64_t unflushed_bytes;
};

/* Listen on socket_path, which only the owner can reach, and return once a real handshake has
 * succeeded. A dead socket in that place is replaced; anything else is -EBUSY. Borrows target,
 * options and waiter, which may be null, until server_free. The child is deaf to the signals that
 * ask a program to stop; if this process dies, it finishes the volume and exits. */
int server_start(struct server **started, const struct target *target,
                 const struct options *options, const char *socket_path, struct waiter *waiter,
                 struct error *error);

/* A descriptor that polls readable once nbdkit has died. It changes with server_restart. */
int server_death_fd(const struct server *server);
pid_t server_pid(const struct server *server);

/* After a death: start nbdkit again, on the same socket and the same open descriptor of the disk.
 * Refuses if any acknowledged write may have been lost, or if the disk is gone. */
int server_restart(struct server *server, struct error *error);

const char *server_uri(const struct server *server);
void server_get_status(const struct server *server, struct server_status *status);

/* Drop the clients, make every acknowledged write durable, and end nbdkit. */
int server_stop(struct server *server, struct error *error);

/* Kills nbdkit if it still runs, and removes the socket. */
void server_free(struct server *server);
DEFINE_RELEASE(struct server *, server_free);
