/* nbdkit with our filter, as a child process that serves an unlocked image. */
#pragma once

#include "daemon/image/image.h"
#include "daemon/system/waiter.h"

#include <libnbd.h>

struct server;

/* How nbdkit reaches a file or disk. */
struct serving {
    const char *engine; /* null for auto */
    const char *direct; /* "yes", "no", or null for what suits the disk */
};

struct server_request {
    const struct image *image; /* borrowed until server_free, like the waiter */
    struct serving serving;
    const char *socket_path;
    bool no_discards;      /* whatever the image allows */
    bool for_bridge;       /* which implies fail_stop, as in struct volume_spec */
    struct waiter *waiter; /* may be null */
};

struct server_status {
    uint64_t size_bytes;
    char simd_kernel[32]; /* what runs the cipher */
    const char *engine;   /* "io_uring", "pread" or the remote plugin's name */
    bool direct;
    unsigned damaged_sectors;                            /* failed checks since the start */
    uint64_t read_bytes, written_bytes, failed_requests; /* of its clients, likewise */
    pid_t pid;
    unsigned ended_calls; /* to the disk; wraps around */
    bool awaits_disk;     /* some call has not ended */
    uint64_t unflushed_bytes;
};

/* Listen on the socket, which only the owner can reach, and return after a real handshake. A dead
 * socket in that place is replaced; anything else is -EBUSY. The child is deaf to the signals that
 * ask a program to stop; if this process dies, it finishes the volume and exits. */
int server_start(struct server **started, const struct server_request *request,
                 struct error *error);

/* A descriptor that polls readable once nbdkit has died. It changes with server_restart. */
int server_death_fd(const struct server *server);
bool server_has_died(const struct server *server);

/* A new connection, past its handshake; -ECONNREFUSED if nbdkit has died or does not answer. */
int server_connect(const struct server *server, struct nbd_handle **connected, struct error *error);
DEFINE_RELEASE(struct nbd_handle *, nbd_close);

/* Kill it if it lives; and, after its death, wait until it has exited. */
void server_kill(const struct server *server);
void server_await_exit(const struct server *server);

/* After its exit: start nbdkit again, on the same socket and the same open descriptor of the disk.
 * Refuses if any acknowledged write may have been lost, or if the disk is gone. */
int server_restart(struct server *server, struct error *error);

const char *server_uri(const struct server *server);
void server_get_status(const struct server *server, struct server_status *status);

/* Returns 0, or a failure if the disk, called name, has refused a write or a flush. */
int server_check_writes(const struct server *server, const char *name, struct error *error);

/* Drop the clients, make every acknowledged write durable, and end nbdkit. */
int server_stop(struct server *server, struct error *error);

/* Kills nbdkit if it still runs, and removes the socket. */
void server_free(struct server *server);
DEFINE_RELEASE(struct server *, server_free);
