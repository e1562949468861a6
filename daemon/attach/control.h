/* The socket on which a supervisor takes requests: one byte in, one message back. The other end may
 * be of an earlier release. */
#pragma once

#include "daemon/attach/record.h"

enum control_request {
    CONTROL_REFRESH = 'r', /* answered with the record as it is now, as text */
    CONTROL_CLOSE = 'c',   /* answered with a struct error, like the next */
    CONTROL_FORCE = 'f',
};

/* Returns a descriptor that polls readable when someone calls. */
int control_listen(const struct record *record, struct error *error);

/* Bring a supervised volume's record up to date, with its trouble. It is stalled, too, if the
 * supervisor or a remote volume does not answer in time. */
void control_check_health(struct record *record);

/* Have the supervisor close the volume, and wait until it has exited. Returns its result, or
 * -ESRCH if it went without an answer. Signals that were held are let through once it has the
 * request. */
int control_close(const struct record *record, bool force, struct error *error);
