/* Starting a program while the volume cannot answer.
 *
 * A child gets a copy of all our descriptors, and closes them. Closing a file of the bridge waits
 * for its cached writes, and so for nbdkit: a new nbdkit would wait for itself whenever a job has
 * the volume open. A launcher is a thread with a table of descriptors of its own. */
#pragma once

#include "daemon/system/process.h"

struct launcher;

/* Call it before anything has the volume open. */
int launcher_new(struct launcher **made, struct error *error);
void launcher_free(struct launcher *launcher);

/* As process_start, for a request with fds, and without a parent_death_signal. */
int launcher_start(struct launcher *launcher, pid_t *pid, const struct process_request *request,
                   struct error *error);
