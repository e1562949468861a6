/* The socket on which a supervisor takes requests: one byte in, one outcome back. */
#pragma once

#include "daemon/attach/record.h"

enum control_request {
    CONTROL_REFRESH = 'r', /* bring the record up to date */
    CONTROL_CLOSE = 'c',
    CONTROL_FORCE = 'f',
};

/* A result and its description, as it travels between processes. */
struct outcome {
    int32_t result;
    struct error error;
};

/* Returns a descriptor that polls readable when a request waits. */
int control_listen(const struct record *record, struct error *error);

/* Returns the connection to answer on, or -1. */
int control_accept(int listener_fd, enum control_request *request);
void control_answer(int fd, int result, const struct error *error);

/* Have the supervisor update the record, and read it again. Returns 0 or -ETIMEDOUT. */
int control_refresh(struct record *record);

/* Have the supervisor close the volume, and wait until it has exited. Returns its result, or
 * -ESRCH if it went without an answer. Signals that were held are let through once it has the
 * request. */
int control_close(const struct record *record, bool force, struct error *error);
