/* Writing out a volume that has come to rest, on the routes through the bridge. Linux would keep
 * the last changes in memory for half a minute, and then not flush them. */
#pragma once

#include "daemon/attach/record.h"

/* Starts as zeroes. */
struct idle {
    uint64_t mark;     /* a number that changes with the volume */
    double changed_ms; /* when it last did; 0 once that has been seen to */
};

/* True, once, when it has changed and then been left alone. This never waits for the volume. */
bool idle_is_due(struct idle *idle, const struct record *record);

/* A job, whose context is the record. */
int idle_write_out(void *record, struct error *error);
