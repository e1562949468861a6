/* Waiting at the terminal while a volume is in use: for a signal, or for the user's command. */
#pragma once

#include "base/error.h"

#include <sys/types.h>

struct foreground {
    int signal_fd;
    pid_t command; /* 0 if there is none */
};

#define FOREGROUND_NONE ((struct foreground){ .signal_fd = -1 })

/* From now on the signals that ask a program to stop wait for foreground_wait. */
int foreground_begin(struct foreground *foreground, struct error *error);
void foreground_clear(struct foreground *foreground);

/* Give command to a shell. environment is as in struct process_request. */
int foreground_start(struct foreground *foreground, const char *command,
                     const char *const *environment, struct error *error);

/* Returns 0 at such a signal, or once stop_fd, which may be -1, is readable. With a command, those
 * only ask it to stop, and this returns its exit status. */
int foreground_wait(const struct foreground *foreground, int stop_fd);
