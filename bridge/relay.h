/* Requests on their way to nbdkit and back: several at once, on one thread. When the connection is
 * lost, those without an answer are sent again on a new one. The supervisor keeps the socket
 * listening meanwhile, and ends this process unless it can start another nbdkit safely. */
#pragma once

#include "base/error.h"

#include <poll.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define RELAY_MAX_TRANSFERS 16

enum transfer_kind {
    TRANSFER_READ,
    TRANSFER_WRITE,
    TRANSFER_ZERO,
    TRANSFER_FLUSH,
};

/* It and its data belong to the relay from relay_submit until done is called. */
struct transfer {
    enum transfer_kind kind;
    void *data;
    size_t bytes;
    uint64_t offset;
    void (*done)(struct transfer *transfer, int result);

    /* The relay's own. */
    int64_t cookie;
    unsigned losses;
};

struct relay {
    uint64_t size_bytes;
    bool readonly;

    /* The rest is its own. */
    int socket_file;
    struct nbd_handle *nbd;
    struct transfer *transfers[RELAY_MAX_TRANSFERS];
    size_t transfer_count;
};

int relay_start(struct relay *relay, const char *socket_path, struct error *error);

/* Never calls done itself. The caller keeps to RELAY_MAX_TRANSFERS at a time. */
void relay_submit(struct relay *relay, struct transfer *transfer);

/* What to poll; and then, with poll's answer, go on and call done for what has finished. */
struct pollfd relay_event(const struct relay *relay);
int relay_advance(struct relay *relay, short happened, struct error *error);
