#include "daemon/attach/supervisor.h"

#include "base/size.h"
#include "daemon/attach/control.h"
#include "daemon/attach/patience.h"
#include "daemon/process.h"

#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>

#define TICK_MS 1000
#define STALL_MS 30000 /* how long a disk may finish nothing */

struct job {
    int (*run)(void *context, struct error *error);
    void *context;
    struct error *error;
    int result;
    int done_fd;
};

void supervisor_release(struct supervisor *supervisor, bool unblock)
{
    close_at_exit(&supervisor->signal_fd);
    close_at_exit(&supervisor->control_fd);
    close_at_exit(&supervisor->job_fd);
    if (unblock)
        pthread_sigmask(SIG_SETMASK, &supervisor->old_mask, NULL);
}

void supervisor_wish(struct supervisor *supervisor, enum wish wish)
{
    supervisor->stopping |= wish == WISH_STOP;
    if (wish > supervisor->wish)
        supervisor->wish = wish;
}

static void take_request(struct supervisor *supervisor)
{
    enum control_request request;
    auto_close int fd = control_accept(supervisor->control_fd, &request);
    if (fd < 0)
        return;

    struct error error;
    if (request == CONTROL_REFRESH) {
        pipeline_describe(supervisor->pipeline);
        control_answer(fd, record_save(supervisor->pipeline->record, &error), &error);
    } else if (request == CONTROL_CLOSE || request == CONTROL_FORCE) {
        supervisor_wish(supervisor, request == CONTROL_FORCE ? WISH_FORCE : WISH_CLOSE);
        if (supervisor->waiter_count < SUPERVISOR_MAX_WAITERS)
            supervisor->waiters[supervisor->waiter_count++] = take_fd(&fd);
        else
            control_answer(fd, error_set(&error, EBUSY, "it is already being closed"), &error);
    }
}

/* Under force, a job that hangs counts too, even if nothing beneath it is waiting. */
static void watch_for_stall(struct supervisor *supervisor)
{
    struct pipeline *pipeline = supervisor->pipeline;
    struct pipeline_progress progress = pipeline_progress(pipeline);
    bool forced = supervisor->wish == WISH_FORCE;
    if (progress.count != supervisor->progress || !(progress.waiting || forced))
        supervisor->progress_ms = now_ms();
    supervisor->progress = progress.count;

    bool overdue = now_ms() - supervisor->progress_ms > STALL_MS + progress.blind_ms;
    pipeline->record->stalled = overdue || progress.stopped;
    if (overdue && forced)
        pipeline_abandon(pipeline);
}

/* One round of the loop. Returns whether fd, which may be -1, is readable. The pipeline is not
 * tended while it is the one that waits. */
static bool step(struct supervisor *supervisor, int fd, int timeout_ms, bool tending)
{
    enum {
        SIGNALS,
        CONTROL,
        AWAITED,
        PIPELINE
    };
    struct pollfd events[PIPELINE + PIPELINE_EVENTS] = {
        [SIGNALS] = { .fd = supervisor->signal_fd, .events = POLLIN },
        [CONTROL] = { .fd = supervisor->control_fd, .events = POLLIN },
        [AWAITED] = { .fd = fd, .events = POLLIN },
    };
    pipeline_events(supervisor->pipeline, events + PIPELINE);
    poll(events, tending ? COUNT_OF(events) : PIPELINE, timeout_ms);

    (tending ? pipeline_tend : pipeline_tend_disk)(supervisor->pipeline);
    watch_for_stall(supervisor);
    struct signalfd_siginfo received;
    if (events[SIGNALS].revents && read(supervisor->signal_fd, &received, sizeof(received)) > 0)
        supervisor_wish(supervisor, WISH_STOP);
    if (events[CONTROL].revents)
        take_request(supervisor);
    return events[AWAITED].revents;
}

static int wait_for_pipeline(struct waiter *waiter, int fd, int timeout_ms)
{
    struct supervisor *supervisor = (struct supervisor *)waiter;
    struct patience patience = patience_for(timeout_ms);
    bool readable = false;
    while (!supervisor->pipeline->abandoned && !readable) {
        readable = step(supervisor, fd, timeout_ms < 0 ? TICK_MS : MIN(timeout_ms, TICK_MS), false);
        if (timeout_ms >= 0 && patience_is_over(&patience))
            break;
    }
    return supervisor->pipeline->abandoned ? -ECANCELED : readable;
}

int supervisor_init(struct supervisor *supervisor, struct pipeline *pipeline,
                    const struct record *record, struct error *error)
{
    *supervisor = (struct supervisor){
        .waiter = { wait_for_pipeline },
        .pipeline = pipeline,
        .progress_ms = now_ms(),
        .control_fd = -1,
    };
    sigset_t signals;
    process_stop_signals(&signals);
    pthread_sigmask(SIG_BLOCK, &signals, &supervisor->old_mask);

    supervisor->signal_fd = signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
    supervisor->job_fd = eventfd(0, EFD_CLOEXEC);
    if (supervisor->signal_fd < 0 || supervisor->job_fd < 0)
        return error_system(error, errno, "cannot wait for events");
    supervisor->control_fd = control_listen(record, error);
    return MIN(supervisor->control_fd, 0);
}

void supervisor_wait(struct supervisor *supervisor)
{
    while (supervisor->wish == WISH_NONE && !supervisor->pipeline->broken)
        step(supervisor, -1, TICK_MS, true);
}

static void *run_job(void *context)
{
    struct job *job = context;
    /* A job, and what it starts, is a user of the volume and no part of its way to the disk. */
    prctl(PR_SET_IO_FLUSHER, 0, 0, 0, 0);
    job->result = job->run(job->context, job->error);
    eventfd_write(job->done_fd, 1);
    return NULL;
}

int supervisor_run(struct supervisor *supervisor, int (*run)(void *context, struct error *error),
                   void *context, struct error *error)
{
    struct job job = { run, context, error, 0, supervisor->job_fd };
    pthread_t thread;
    int errnum = pthread_create(&thread, NULL, run_job, &job);
    if (errnum != 0)
        return error_system(error, errnum, "cannot start a thread");

    while (!step(supervisor, job.done_fd, TICK_MS, true))
        continue;
    eventfd_read(job.done_fd, &(eventfd_t){ 0 });
    pthread_join(thread, NULL);
    return job.result;
}

void supervisor_answer(struct supervisor *supervisor, int result, const struct error *error,
                       bool final)
{
    while (supervisor->waiter_count > 0) {
        int fd = supervisor->waiters[--supervisor->waiter_count];
        control_answer(fd, result, error);
        if (!final)
            close(fd);
    }
}
