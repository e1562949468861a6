/* The ways from nbdkit's socket to something that can be mounted. Each is a struct route in a file
 * of this folder, and a row in route.c. */
#pragma once

#include "daemon/attach/record.h"
#include "daemon/route/disk.h"
#include "daemon/server/server.h"
#include "daemon/system/process.h"

/* One volume's way along a route. The supervisor owns it, and has filled in the record. */
struct link {
    struct record *record;
    struct server *server;
    struct disk disk;
    struct waiter *waiter; /* for whatever is slow */
    struct helper bridge;  /* a program that shows the plaintext as a file, if the route has one */
    void *own;             /* the route's */
};

struct route {
    const char *name; /* at most 15 bytes, for the record */
    const char *description;
    bool makes_block_device; /* or else a file, which fuse2fs mounts */
    bool passes_discards;
    bool has_bridge; /* and so stops at the first failed write, and is written out when idle */

    /* Whether it works here; if not, say what to install or load. May load a kernel module. */
    int (*check)(bool mounting, struct error *error);
    /* Connect to the server, and note the device in the record. */
    int (*attach)(struct link *link, struct error *error);
    /* Have Linux look for partitions on the device that fd is open on. Null if opening does. */
    void (*scan)(int fd);
    /* A descriptor that polls readable when it needs tending. May be null. */
    int (*event_fd)(const struct link *link);
    /* Called after every event, the death of the server or the bridge among them. A failure ends
     * the volume; after -ENOTRECOVERABLE, nothing may touch its disk again. */
    int (*tend)(struct link *link, struct error *error);
    /* Let go of the block device, flushing nothing. Any process may do so, from the record. Null
     * for a route that makes none. */
    void (*detach)(const struct record *record);
    /* Free link->own, which may be null. May be null itself. */
    void (*release)(struct link *link);
};

/* Best first; then NULL. */
const char *route_name_at(size_t index);

/* The route of that name, in any letter case; or NULL. name may be null. */
const struct route *route_named(const char *name);

/* A record that is garbled gets a route that has done nothing. */
const struct route *route_of(const struct record *record);

/* The route called wanted if it works, or the best that does if wanted is null or "auto". */
int route_choose(const struct route **route, const char *wanted, bool mounting,
                 struct error *error);

/* Take the block device's name away and let go of it. It is free once nobody has it open. */
void route_detach(const struct record *record);
