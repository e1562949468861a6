/* The event loop of the process that keeps one volume attached. */
#pragma once

#include "daemon/attach/pipeline.h"

#include <signal.h>

#define SUPERVISOR_MAX_WAITERS 16

/* In rising order of urgency. */
enum wish {
    WISH_NONE,
    WISH_CLOSE, /* unless it is busy */
    WISH_STOP,  /* a signal: give its users a moment, then close regardless */
    WISH_FORCE, /* at once, and even if the disk hangs */
};

struct supervisor {
    struct waiter waiter; /* for the pipeline */
    struct pipeline *pipeline;
    enum wish wish; /* the most urgent that has come; the owner may lower it */
    bool stopping;  /* WISH_STOP has come, even if force has since; nothing lowers that */
    uint64_t progress;
    int64_t progress_ms; /* when that last changed, or nothing was waiting */

    int signal_fd;
    int control_fd;
    int job_fd;
    sigset_t old_mask;
    int waiters[SUPERVISOR_MAX_WAITERS]; /* those who asked to close */
    size_t waiter_count;
};

/* Take over SIGTERM, SIGINT and SIGHUP, and listen for requests. The pipeline may start later.
 * Call supervisor_release whatever the result; the signals stay blocked unless it unblocks them. */
int supervisor_init(struct supervisor *supervisor, struct pipeline *pipeline,
                    const struct record *record, struct error *error);
void supervisor_release(struct supervisor *supervisor, bool unblock);

/* Note a wish, unless a more urgent one has come. */
void supervisor_wish(struct supervisor *supervisor, enum wish wish);

/* Tend the pipeline until there is a wish, or it breaks. */
void supervisor_wait(struct supervisor *supervisor);

/* Tend it while a job, which may use the volume, runs on another thread. Returns its result. */
int supervisor_run(struct supervisor *supervisor, int (*job)(void *context, struct error *error),
                   void *context, struct error *error);

/* Tell those who asked to close how it went. After a final answer their connections stay open until
 * this process exits, which is how they know that the key is gone. */
void supervisor_answer(struct supervisor *supervisor, int result, const struct error *error,
                       bool final);
