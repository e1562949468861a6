/* Leaving a process behind, once it has done at the terminal what needs one. */
#pragma once

#include "base/error.h"

/* Run body in a child. Returns when that calls background_ready, or else with its result. */
int background_run(int (*body)(void *context, struct error *error), void *context,
                   struct error *error);

/* For the child: give up the terminal, the working directory and what the shell left open. Its
 * messages and its children's still reach the terminal. */
int background_leave_terminal(struct error *error);

/* Then: send all further messages to the system log, and let the parent go. */
int background_ready(struct error *error);
