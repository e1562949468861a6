/* The supervisor's state, and its event loop. The loop never waits for the volume, because the
 * volume may be waiting for it: whatever uses the volume is a job, on another thread. It waits for
 * nbdkit and the disk only through the waiter, so that requests are still heard. */
#pragma once

#include "daemon/attach/idle.h"
#include "daemon/attach/supervisor.h"
#include "daemon/attach/vacancy.h"
#include "daemon/route/route.h"
#include "daemon/system/process.h"

#include <signal.h>

#define LOOP_MAX_CALLERS 8
#define LOOP_MAX_CLOSERS 16

/* What others have asked for, in rising order of urgency. */
enum wish {
    WISH_NONE,
    WISH_CLOSE,       /* unless it is busy */
    WISH_STOP,        /* a signal: give its users a moment, then close regardless */
    WISH_FORCE,       /* at once, and even if the disk hangs */
    WISH_FORCED_STOP, /* both of those */
};

/* How the volume is. It only ever gets worse. */
enum health {
    HEALTH_GOOD,
    HEALTH_BROKEN,    /* see record.failure; every request now fails */
    HEALTH_ABANDONED, /* and the disk must not be touched again */
};

struct supervisor {
    struct waiter waiter;
    const struct attach_request *request;
    const struct route *route;
    struct record record;
    struct link link;
    struct helper fuse2fs;
    enum wish wish;
    enum health health;

    /* The rest is the loop's own. */
    uint64_t progress;
    double progress_ms;     /* when that last changed, or nothing was waiting */
    uint64_t saved_mishaps; /* UINT64_MAX once the record must not be saved again */
    struct idle idle;
    struct vacancy vacancy;
    bool told_trouble;
    sigset_t old_mask;
    int signal_fd;
    int control_fd;
    int callers[LOOP_MAX_CALLERS]; /* whose request has not come yet, or -1 */
    size_t call_count;
    int closers[LOOP_MAX_CLOSERS]; /* who wait for the volume to close */
    size_t closer_count;
};

/* Take over SIGTERM, SIGINT and SIGHUP, and listen for requests. Call loop_clear whatever the
 * result; the signals stay blocked unless it unblocks them. */
int loop_start(struct supervisor *supervisor, struct error *error);
void loop_clear(struct supervisor *supervisor, bool unblock);

void loop_wish(struct supervisor *supervisor, enum wish wish);

/* Copy the server's present state into the record. */
void loop_describe(struct supervisor *supervisor);

/* Tend the volume until there is a wish, or it breaks. */
void loop_wait(struct supervisor *supervisor);

/* Tend it while a job runs. Returns the job's result. */
int loop_run_job(struct supervisor *supervisor, int (*job)(void *context, struct error *error),
                 void *context, struct error *error);

/* Tell the closers how it went. After a final answer their connections stay open until this process
 * exits, which is how they know that the key is gone. */
void loop_answer(struct supervisor *supervisor, const struct error *outcome, bool final);
