/* The processes and the device between an unlocked target and its users: starting them, keeping
 * them going, and ending them. Everything here runs on the supervisor's main thread, which never
 * waits for the volume, because the volume may be waiting for it, and waits for nbdkit and the disk
 * only through the waiter, so that requests are still heard. */
#pragma once

#include "daemon/attach/disk.h"
#include "daemon/attach/helper.h"
#include "daemon/attach/record.h"
#include "daemon/attach/route.h"
#include "daemon/waiter.h"

#include <poll.h>

struct pipeline {
    struct record *record;
    struct target target; /* a shallow copy, with the route's rule on discards */
    struct options options;
    struct disk disk;
    struct waiter *waiter;

    struct server *server;
    struct nbd_device *nbd;
    struct helper nbdfuse;
    struct helper fuse2fs; /* the owner starts and ends it */

    bool broken;      /* see record->failure; every request now fails */
    bool abandoned;   /* and the disk must not be touched again */
    bool lost_writes; /* after pipeline_stop: the disk refused some */
    uint64_t finished_requests;
    unsigned fruitless_restarts;
};

/* Borrows all its arguments. Call pipeline_stop whatever the result. */
int pipeline_start(struct pipeline *pipeline, struct record *record, const struct target *target,
                   const struct options *options, enum route route, struct waiter *waiter,
                   struct error *error);

/* What to poll for. Call pipeline_tend after every poll, and at least once a second. */
#define PIPELINE_EVENTS 2
void pipeline_events(const struct pipeline *pipeline, struct pollfd events[PIPELINE_EVENTS]);
void pipeline_tend(struct pipeline *pipeline);

/* The part of that which the waiter does while the pipeline waits. */
void pipeline_tend_disk(struct pipeline *pipeline);

/* Copy the server's present state into the record. */
void pipeline_describe(const struct pipeline *pipeline);

/* Whether writing is getting anywhere. */
struct pipeline_progress {
    bool waiting;     /* for the device, nbdkit or the disk */
    bool stopped;     /* one of its programs is, by a signal */
    uint64_t count;   /* changes with every step that the device, nbdkit or the disk finishes */
    int64_t blind_ms; /* how long the present step may take on a disk that cannot be watched */
};
struct pipeline_progress pipeline_progress(const struct pipeline *pipeline);

/* Whether nbdkit is in a call to the disk. On the FUSE routes a job's thread may ask, too. */
bool pipeline_awaits_disk(const struct pipeline *pipeline);

/* Give up on a pipeline that has stalled. */
void pipeline_abandon(struct pipeline *pipeline);

/* Detach the device and end the server. Returns 0 if all that it acknowledged is on the disk. */
int pipeline_stop(struct pipeline *pipeline, struct error *error);
