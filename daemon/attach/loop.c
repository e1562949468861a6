#include "daemon/attach/loop.h"

#include "base/clock.h"
#include "base/size.h"
#include "base/text.h"
#include "daemon/attach/control.h"
#include "daemon/route/device.h"
#include "daemon/route/disk.h"
#include "daemon/server/server.h"
#include "daemon/system/report.h"

#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#define TICK_MS 1000
#define STALL_MS 30000 /* how long a disk may finish nothing */
/* A disk that cannot be watched is taken to write at least this fast. */
#define BLIND_BYTES_PER_MS 512
#define MAX_BLIND_MS (15 * 60 * 1000)

void loop_wish(struct supervisor *supervisor, enum wish wish)
{
    bool both =
        MIN(wish, supervisor->wish) == WISH_STOP && MAX(wish, supervisor->wish) == WISH_FORCE;
    supervisor->wish = both ? WISH_FORCED_STOP : MAX(wish, supervisor->wish);
}

void loop_describe(struct supervisor *supervisor)
{
    const struct server *server = supervisor->link.server;
    if (!server || supervisor->health != HEALTH_GOOD)
        return;
    struct record *record = &supervisor->record;
    struct server_status status;
    server_get_status(server, &status);
    TEXT_COPY(record->simd_kernel, status.simd_kernel);
    TEXT_COPY(record->engine, status.engine);
    record->size_bytes = status.size_bytes;
    record->direct = status.direct;
    record->failed_checks = status.damaged_sectors;
    record->read_bytes = MAX(record->read_bytes, status.read_bytes);
    record->written_bytes = MAX(record->written_bytes, status.written_bytes);
    record->failed_requests = status.failed_requests;
    record->server_pid = status.pid;

    struct error error;
    if (server_check_writes(server, record->title, &error) < 0)
        TEXT_COPY(record->trouble, error.message);
    else if (record->ready && process_peek(supervisor->fuse2fs.pid, WEXITED) > 0)
        TEXT_COPY(record->trouble, "fuse2fs died");
}

/* Make every waiting and future request fail. The server goes first: disconnecting sends it a
 * message, and would wait for one that has stopped reading. */
static void break_off(struct supervisor *supervisor, enum health health, const char *reason)
{
    if (supervisor->health == HEALTH_GOOD) {
        loop_describe(supervisor);
        TEXT_COPY(supervisor->record.failure, reason);
        if (supervisor->link.server)
            server_kill(supervisor->link.server);
        helper_clear(&supervisor->link.bridge);
        route_detach(&supervisor->record);
    }
    supervisor->health = MAX(supervisor->health, health);
}

/* Stalled means that something waits, and neither the device, nbdkit nor the disk finishes a step.
 * Under force, a job that hangs counts too, even if nothing beneath it is waiting. */
static void watch_for_stall(struct supervisor *supervisor)
{
    const struct link *link = &supervisor->link;
    struct server_status status = { 0 };
    if (link->server)
        server_get_status(link->server, &status);
    bool died = link->server && server_has_died(link->server);
    bool stopped = !died && process_peek(status.pid, WSTOPPED) > 0;
    /* Others use the disk too, so its work counts only while we wait for it: in a call of the
     * server's, or in flushing after one that died. */
    bool awaits_disk = died || (status.awaits_disk && !stopped);
    bool forced = supervisor->wish >= WISH_FORCE;

    struct device_activity device = device_activity(link->record);
    uint64_t progress =
        device.finished + status.ended_calls + (awaits_disk ? disk_progress(&link->disk) : 0);
    if (progress != supervisor->progress || !(device.waiting > 0 || awaits_disk || forced))
        supervisor->progress_ms = clock_ms(CLOCK_MONOTONIC);
    supervisor->progress = progress;

    uint64_t blind_ms = awaits_disk && link->disk.hidden
                            ? MIN(status.unflushed_bytes / BLIND_BYTES_PER_MS, MAX_BLIND_MS)
                            : 0;
    bool overdue = clock_ms(CLOCK_MONOTONIC) - supervisor->progress_ms > STALL_MS + blind_ms;
    link->record->stalled =
        overdue || stopped || process_peek(link->bridge.pid, WSTOPPED) > 0 ||
        (link->record->ready && process_peek(supervisor->fuse2fs.pid, WSTOPPED) > 0);
    if (overdue && forced) {
        break_off(supervisor, HEALTH_ABANDONED, "its disk does not answer");
        helper_signal(&supervisor->fuse2fs, SIGKILL); /* it may be what has stalled */
    }
}

static void take_request(struct supervisor *supervisor, int *caller)
{
    auto_close int fd = take_fd(caller);
    char request = 0;
    recv(fd, &request, 1, 0);
    if (request == CONTROL_REFRESH) {
        const struct record *record = &supervisor->record;
        loop_describe(supervisor);
        /* Failures and restarts that were shown must still show if we are killed. */
        uint64_t mishaps = record->failed_checks + record->failed_requests + record->restarts;
        if (mishaps > supervisor->saved_mishaps && record_save(record, &(struct error){ 0 }) == 0)
            supervisor->saved_mishaps = mishaps;
        auto_free char *text = record_to_text(record);
        send(fd, text, text ? strlen(text) : 0, MSG_NOSIGNAL);
    } else if (request == CONTROL_CLOSE || request == CONTROL_FORCE) {
        loop_wish(supervisor, request == CONTROL_FORCE ? WISH_FORCE : WISH_CLOSE);
        const struct error refusal = { -EBUSY, "it is already being closed", "" };
        if (supervisor->closer_count < LOOP_MAX_CLOSERS)
            supervisor->closers[supervisor->closer_count++] = take_fd(&fd);
        else
            send(fd, &refusal, sizeof refusal, MSG_NOSIGNAL);
    }
}

/* Take a new call, if there is one, and every request that has come. Callers have their places in
 * turn, so one that stays silent is dropped in the end. Returns whether there was a call. */
static bool hear_callers(struct supervisor *supervisor)
{
    int fd = accept4(supervisor->control_fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (fd >= 0) {
        int *caller = &supervisor->callers[supervisor->call_count++ % LOOP_MAX_CALLERS];
        fd_close(caller);
        *caller = fd;
    }
    for (size_t i = 0; i < LOOP_MAX_CALLERS; i++)
        if (supervisor->callers[i] >= 0 && waiter_wait(NULL, supervisor->callers[i], 0) > 0)
            take_request(supervisor, &supervisor->callers[i]);
    return fd >= 0;
}

/* One round of the loop. Returns whether fd, which may be -1, is readable. The route is not tended
 * while it, or the server, is the one that waits. */
static bool step(struct supervisor *supervisor, int fd, int timeout_ms, bool tending)
{
    const struct route *route = supervisor->route;
    struct link *link = &supervisor->link;
    tending &= supervisor->health == HEALTH_GOOD;
    enum {
        SIGNALS,
        CONTROL,
        AWAITED,
        SERVER,
        ROUTE,
        CALLERS
    };
    struct pollfd events[CALLERS + LOOP_MAX_CALLERS] = {
        [SIGNALS] = { supervisor->signal_fd, POLLIN, 0 },
        [CONTROL] = { supervisor->control_fd, POLLIN, 0 },
        [AWAITED] = { fd, POLLIN, 0 },
        [SERVER] = { tending ? server_death_fd(link->server) : -1, POLLIN, 0 },
        [ROUTE] = { tending && route->event_fd ? route->event_fd(link) : -1, POLLIN, 0 },
    };
    for (size_t i = 0; i < LOOP_MAX_CALLERS; i++)
        events[CALLERS + i] = (struct pollfd){ supervisor->callers[i], POLLIN, 0 };
    poll(events, COUNT_OF(events), timeout_ms);

    struct signalfd_siginfo received;
    while (read(supervisor->signal_fd, &received, sizeof received) > 0)
        if (received.ssi_signo != SIGCHLD)
            loop_wish(supervisor, WISH_STOP);
    struct error error = { 0 };
    if (disk_is_gone(&link->disk))
        break_off(supervisor, HEALTH_ABANDONED, "its disk was removed");
    else if (tending && route->tend(link, &error) < 0)
        break_off(supervisor, error.result == -ENOTRECOVERABLE ? HEALTH_ABANDONED : HEALTH_BROKEN,
                  error.message);
    watch_for_stall(supervisor);
    hear_callers(supervisor);
    return events[AWAITED].revents;
}

static int wait_meanwhile(struct waiter *waiter, int fd, int timeout_ms)
{
    struct supervisor *supervisor = (struct supervisor *)waiter;
    struct deadline deadline = deadline_in(timeout_ms);
    bool readable = false;
    while (supervisor->health != HEALTH_ABANDONED && !readable) {
        readable =
            step(supervisor, fd,
                 timeout_ms < 0 ? TICK_MS : MIN(deadline_left_ms(&deadline), TICK_MS), false);
        if (deadline_has_passed(&deadline))
            break;
    }
    return supervisor->health == HEALTH_ABANDONED ? -ECANCELED : readable;
}

int loop_start(struct supervisor *supervisor, struct error *error)
{
    supervisor->waiter.wait = wait_meanwhile;
    supervisor->progress_ms = clock_ms(CLOCK_MONOTONIC);
    supervisor->control_fd = supervisor->vacancy.table_fd = -1;
    for (size_t i = 0; i < LOOP_MAX_CALLERS; i++)
        supervisor->callers[i] = -1;
    sigset_t signals;
    process_stop_signals(&signals);
    sigaddset(&signals, SIGCHLD); /* only to wake the loop; during a job it may take a tick */
    pthread_sigmask(SIG_BLOCK, &signals, &supervisor->old_mask);
    if ((supervisor->signal_fd = signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK)) < 0)
        return error_system(error, errno, "cannot wait for events");
    supervisor->control_fd = control_listen(&supervisor->record, error);
    return MIN(supervisor->control_fd, 0);
}

void loop_clear(struct supervisor *supervisor, bool unblock)
{
    fd_close(&supervisor->signal_fd);
    fd_close(&supervisor->control_fd);
    fd_close(&supervisor->vacancy.table_fd);
    for (size_t i = 0; i < LOOP_MAX_CALLERS; i++)
        fd_close(&supervisor->callers[i]);
    if (unblock)
        pthread_sigmask(SIG_SETMASK, &supervisor->old_mask, NULL);
}

void loop_wait(struct supervisor *supervisor)
{
    struct record *record = &supervisor->record;
    while (supervisor->wish == WISH_NONE && supervisor->health == HEALTH_GOOD) {
        struct error error = { 0 };
        if (!idle_is_due(&supervisor->idle, record))
            step(supervisor, -1, TICK_MS, true);
        else if (loop_run_job(supervisor, idle_write_out, record, &error) == -EIO)
            TEXT_COPY(record->trouble, error.message);
        loop_describe(supervisor);
        if (record->trouble[0] && !supervisor->told_trouble)
            report_warning("%s has failed: %s", record->name, record->trouble);
        supervisor->told_trouble = record->trouble[0];
        if (vacancy_is_due(&supervisor->vacancy, record))
            loop_wish(supervisor, WISH_CLOSE);
    }
}

struct job {
    int (*run)(void *context, struct error *error);
    void *context;
    struct error *error;
    int result;
    int done_fd;
};

static void *run_job(void *context)
{
    struct job *job = context;
    /* A job, and what it starts, is a user of the volume and no part of its way to the disk. */
    prctl(PR_SET_IO_FLUSHER, 0, 0, 0, 0);
    sigset_t child; /* libmount's helpers inherit the mask */
    sigemptyset(&child);
    sigaddset(&child, SIGCHLD);
    pthread_sigmask(SIG_UNBLOCK, &child, NULL);
    job->result = job->run(job->context, job->error);
    eventfd_write(job->done_fd, 1);
    return NULL;
}

int loop_run_job(struct supervisor *supervisor, int (*run)(void *context, struct error *error),
                 void *context, struct error *error)
{
    auto_close int done_fd = eventfd(0, EFD_CLOEXEC);
    struct job job = { run, context, error, 0, done_fd };
    pthread_t thread;
    int errnum = done_fd < 0 ? errno : pthread_create(&thread, NULL, run_job, &job);
    if (errnum != 0)
        return error_system(error, errnum, "cannot start a thread");

    while (!step(supervisor, job.done_fd, TICK_MS, true))
        continue;
    pthread_join(thread, NULL);
    return job.result;
}

void loop_answer(struct supervisor *supervisor, const struct error *outcome, bool final)
{
    if (final) /* the directory may be another volume's by now */
        supervisor->saved_mishaps = UINT64_MAX;
    /* Whoever has asked by now must not take silence for success. */
    for (int calls = 0; final && calls < LOOP_MAX_CLOSERS && hear_callers(supervisor); calls++)
        continue;
    while (supervisor->closer_count > 0) {
        int fd = supervisor->closers[--supervisor->closer_count];
        send(fd, outcome, sizeof *outcome, MSG_NOSIGNAL);
        if (!final)
            close(fd);
    }
}
