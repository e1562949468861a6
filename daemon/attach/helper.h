/* Programs that work for us. What they print is kept, and becomes the message if they fail. */
#pragma once

#include "base/error.h"

#include <stdbool.h>
#include <sys/types.h>

struct helper {
    const char *program;
    _Atomic pid_t pid; /* 0 if it is not running */
    int output_fd;
};

#define HELPER_NONE ((struct helper){ .output_fd = -1 })

/* Run a program to its end. The second returns an exit status up to worst_status, not a failure. */
int helper_run(const char *const *argv, struct error *error);
int helper_run_tolerating(const char *const *argv, int worst_status, struct error *error);

/* The same, and deliver the start of what it printed. */
#define HELPER_OUTPUT_BYTES 4096
int helper_read(const char *const *argv, char output[HELPER_OUTPUT_BYTES + 1], struct error *error);

/* Start a FUSE server, and wait until it has mounted directory. One that talks to nbdkit
 * comes with the descriptor that tells of nbdkit's death, and like nbdkit is stopped by nothing but
 * helper_release or the end of the calling thread. Others have -1. */
int helper_mount(struct helper *helper, const char *const *argv, const char *directory,
                 int server_death_fd, struct error *error);

/* Wait for its end, up to timeout_ms (-1 for ever). Returns 0 if it succeeded or never ran,
 * -ETIMEDOUT without a message, or -EIO. */
int helper_wait(struct helper *helper, int timeout_ms, struct error *error);

/* These may be called while another thread waits for it. */
bool helper_has_failed(const struct helper *helper);
bool helper_is_stopped(const struct helper *helper);
void helper_signal(const struct helper *helper, int number);

/* Kill it if it still runs. */
void helper_release(struct helper *helper);
