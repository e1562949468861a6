/* Running other programs: no shell, and nothing inherited by accident. */
#pragma once

#include "base/error.h"

#include <signal.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

#define PROCESS_MAX_FDS 16

struct process_request {
    const char *const *argv; /* ends in NULL; argv[0] is sought in PATH and the sbin directories */
    /* The child's descriptor i is our fds[i], or /dev/null for -1; it inherits no others. Without
     * fds it gets our first three. */
    const int *fds;
    size_t fd_count;
    const char *const *environment; /* "NAME=value" to add, ending in NULL; may be null */
    bool own_session;               /* out of reach of the terminal's signals */
    int parent_death_signal;        /* 0 for none */
    /* Start with SIGTERM, SIGHUP and SIGINT blocked: at shutdown every process gets them at once,
     * and only we know when the filesystem above the child has been unmounted. */
    bool shielded;
    bool socket_activated; /* tell it, as systemd would, that its descriptor 3 listens */
};

/* The signals that ask a program to stop: SIGTERM, SIGHUP and SIGINT. */
void process_stop_signals(sigset_t *set);

/* Whether this process may attach and mount block devices: root, and not just in a container. */
bool process_is_privileged(void);

/* What to put before a command that a hint suggests, so that it runs as this one did. */
const char *process_sudo(void);

/* Returns -ENOENT, naming the package, unless the program is installed. */
int process_require(const char *program, const char *package, struct error *error);

/* Start a child with default signal handling. -ENOENT if the program is not installed. */
int process_start(pid_t *pid, const struct process_request *request, struct error *error);

/* Reap a child, waiting up to timeout_ms (-1 for ever). Returns its status as a shell gives it,
 * 128 and above for a signal; or -ETIMEDOUT. */
int process_wait(pid_t pid, int timeout_ms);

/* Without reaping it: the child's status or signal if it is in that state, WEXITED or WSTOPPED, or
 * else -1. Any thread may ask. */
int process_peek(pid_t pid, int state);

/* process_start, then process_wait without a limit. */
int process_run(const struct process_request *request, struct error *error);

/* A program that works for us. What it prints is kept, and becomes the message if it fails. */
struct helper {
    char program[32];  /* its name, without a directory */
    _Atomic pid_t pid; /* 0 if it is not running */
    int output_fd;
};

#define HELPER_NONE ((struct helper){ .output_fd = -1 })

/* request.fds, unless it is null, is one descriptor, which becomes its number 3. */
int helper_start(struct helper *helper, struct process_request request, struct error *error);

/* Wait for its end, up to timeout_ms (-1 for ever). Returns 0 if it succeeded or never ran,
 * -ETIMEDOUT without a message, or -EIO. */
int helper_wait(struct helper *helper, int timeout_ms, struct error *error);

/* Describe its end with that status as a failure. Returns -EIO. */
int helper_blame(const struct helper *helper, int status, struct error *error);

/* The start of what it printed. */
struct helper_output {
    char text[4096 + 1];
};
struct helper_output helper_output(const struct helper *helper);

/* As helper_blame, for any program. */
int process_blame(const char *program, int status, struct helper_output printed,
                  struct error *error);

/* May be called while another thread waits for it. */
void helper_signal(const struct helper *helper, int number);

/* Kill it if it still runs. */
void helper_clear(struct helper *helper);

/* Run one to its end. Returns an exit status up to worst_status, or a failure. output may be null.
 */
int helper_run(const char *const *argv, int worst_status, struct helper_output *output,
               struct error *error);
