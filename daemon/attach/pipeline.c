#include "daemon/attach/pipeline.h"

#include "base/size.h"
#include "daemon/attach/backing.h"
#include "daemon/attach/device.h"
#include "daemon/attach/nbd_device.h"
#include "daemon/attach/patience.h"
#include "daemon/report.h"
#include "daemon/server.h"

#include <signal.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>

/* A request that brings down every server would otherwise be repeated for ever. */
#define MAX_FRUITLESS_RESTARTS 20
#define EXIT_PATIENCE_MS 240000
#define EXIT_POLL_MS 10
/* A disk that cannot be watched is taken to write at least this fast. */
#define BLIND_BYTES_PER_MS 512
#define MAX_BLIND_MS (15 * 60 * 1000)

/* nbd_device.c says why a disk that may stall gets one connection. */
static unsigned count_connections(const struct disk *disk)
{
    long processors = sysconf(_SC_NPROCESSORS_ONLN);
    return disk->fast ? MIN(MAX(processors, 2), NBD_DEVICE_MAX_CONNECTIONS) : 1;
}

static int attach_kernel(struct pipeline *pipeline, const char *socket_path, struct error *error)
{
    struct record *record = pipeline->record;
    struct nbd_device_request request = {
        .name = record->name,
        .socket_path = socket_path,
        .death_fd = server_death_fd(pipeline->server),
        .sector_bytes = record->sector_bytes,
        .connections = count_connections(&pipeline->disk),
        .waiter = pipeline->waiter,
    };
    int result = nbd_device_connect(&pipeline->nbd, &request, error);
    if (result < 0)
        return result;
    record->connections = nbd_device_connections(pipeline->nbd);
    return device_adopt_nbd(record, nbd_device_index(pipeline->nbd), error);
}

static int attach_nbdfuse(struct pipeline *pipeline, const char *socket_path, enum route route,
                          struct error *error)
{
    struct record *record = pipeline->record;
    struct record_path directory = record_path(record, RECORD_FUSE);
    struct record_path file = record_path(record, RECORD_FUSE_FILE);
    if (mkdir(directory.text, 0700) < 0)
        return error_system(error, errno, "cannot make %s", directory.text);

    record->connections = 2;
    const char *argv[] = { "nbdfuse", "-C2", file.text, "--unix", socket_path, NULL };
    int result = helper_mount(&pipeline->nbdfuse, argv, directory.text,
                              server_death_fd(pipeline->server), error);
    if (result < 0)
        return result;
    if (route == ROUTE_LOOP)
        return device_attach_loop(record, file.text, error);
    RECORD_SET(record->device, file.text);
    return 0;
}

int pipeline_start(struct pipeline *pipeline, struct record *record, const struct target *target,
                   const struct options *options, enum route route, struct waiter *waiter,
                   struct error *error)
{
    *pipeline = (struct pipeline){
        .record = record,
        .target = *target,
        .options = *options,
        .waiter = waiter,
        .nbdfuse = HELPER_NONE,
        .fuse2fs = HELPER_NONE,
    };
    disk_inspect(&pipeline->disk, target);

    /* nbdfuse turns hole punching into trim. A hole must read as zeroes; a discard leaves noise. */
    struct volume_spec *spec = &pipeline->target.spec;
    if (route != ROUTE_KERNEL) {
        if (options->allow_discards)
            report_warning("discards stay off: only the kernel route can pass them safely");
        spec->allow_discards = pipeline->options.allow_discards = false;
        /* fuse2fs goes on after a failed write, and then destroys files that it had not changed. */
        spec->fail_stop = true;
    }
    backing_describe(record, target, options);
    RECORD_SET(record->cipher, spec->cipher);
    RECORD_SET(record->route, route_name(route));
    record->sector_bytes = spec->sector_bytes;
    record->readonly = spec->readonly || options->readonly;
    record->discards = spec->allow_discards && !record->readonly;

    struct record_path socket = record_path(record, RECORD_SOCKET);
    int result = record_save(record, error);
    if (result == 0)
        result = server_start(&pipeline->server, &pipeline->target, &pipeline->options, socket.text,
                              waiter, error);
    if (result < 0)
        return result;
    result = route == ROUTE_KERNEL ? attach_kernel(pipeline, socket.text, error)
                                   : attach_nbdfuse(pipeline, socket.text, route, error);
    pipeline_describe(pipeline);
    return result < 0 ? result : record_save(record, error);
}

/* Returns 0, or a failure if the disk has refused a write or a flush. */
static int check_writes(const struct pipeline *pipeline, struct error *error)
{
    struct server_status status;
    server_get_status(pipeline->server, &status);
    const char *title = pipeline->record->title;
    int errnum = status.write_error ?: status.flush_error;
    if (errnum == ENOSPC || errnum == EDQUOT || errnum == EFBIG) {
        error_set(error, ENOSPC, "the disk is full under %s, and some writes were lost", title);
        return error_hint(error, -ENOSPC, "free some space there, and then check the filesystem");
    }
    if (errnum == 0)
        return 0;
    error_set(error, EIO, "some writes to %s were lost: %s", title, strerror(errnum));
    return error_hint(error, -EIO, "check the disk and its free space, then the filesystem");
}

void pipeline_describe(const struct pipeline *pipeline)
{
    if (!pipeline->server || pipeline->broken)
        return;
    struct record *record = pipeline->record;
    struct server_status status;
    server_get_status(pipeline->server, &status);
    RECORD_SET(record->kernel, status.simd_kernel);
    RECORD_SET(record->engine, status.engine);
    record->size_bytes = status.size_bytes;
    record->direct = status.direct;
    record->failed_checks = status.damaged_sectors;
    record->server_pid = server_pid(pipeline->server);

    struct error error;
    if (check_writes(pipeline, &error) < 0)
        RECORD_SET(record->trouble, error.message);
    else if (record->ready && helper_has_failed(&pipeline->fuse2fs))
        RECORD_SET(record->trouble, "fuse2fs died");
}

void pipeline_events(const struct pipeline *pipeline, struct pollfd events[PIPELINE_EVENTS])
{
    bool alive = pipeline->server && !pipeline->broken;
    events[0] = (struct pollfd){ alive ? server_death_fd(pipeline->server) : -1, POLLIN, 0 };
    events[1] = (struct pollfd){ alive && pipeline->nbd ? nbd_device_event_fd(pipeline->nbd) : -1,
                                 POLLIN, 0 };
}

static bool server_has_died(const struct pipeline *pipeline)
{
    struct pollfd death = { .fd = server_death_fd(pipeline->server), .events = POLLIN };
    return death.fd < 0 || poll(&death, 1, 0) > 0;
}

static void kill_server(const struct pipeline *pipeline)
{
    if (pipeline->server && !server_has_died(pipeline) && server_pid(pipeline->server) > 0)
        kill(server_pid(pipeline->server), SIGKILL);
}

/* Make every waiting and future request fail. The server goes first: disconnecting sends it a
 * message, and would wait for one that has stopped reading. */
static void break_off(struct pipeline *pipeline, const char *reason)
{
    if (pipeline->broken)
        return;
    pipeline_describe(pipeline);
    pipeline->broken = true;
    RECORD_SET(pipeline->record->failure, reason);
    kill_server(pipeline);
    helper_release(&pipeline->nbdfuse);
    device_detach(pipeline->record);
}

static bool server_is_in_state(const struct pipeline *pipeline, int state)
{
    siginfo_t found = { 0 };
    return waitid(P_PID, server_pid(pipeline->server), &found, state | WNOHANG | WNOWAIT) < 0 ||
           found.si_pid != 0;
}

bool pipeline_awaits_disk(const struct pipeline *pipeline)
{
    struct server_status status;
    server_get_status(pipeline->server, &status);
    return status.awaits_disk && !server_has_died(pipeline);
}

struct pipeline_progress pipeline_progress(const struct pipeline *pipeline)
{
    struct device_activity device = device_activity(pipeline->record);
    struct pipeline_progress progress = { .waiting = device.waiting > 0, .count = device.finished };
    if (!pipeline->server)
        return progress;
    struct server_status status;
    server_get_status(pipeline->server, &status);
    bool died = server_has_died(pipeline);
    bool stopped = !died && server_is_in_state(pipeline, WSTOPPED);
    progress.stopped = stopped || helper_is_stopped(&pipeline->nbdfuse) ||
                       (pipeline->record->ready && helper_is_stopped(&pipeline->fuse2fs));
    progress.count += status.ended_calls;
    /* Others use the disk too, so its work counts only while we wait for it: in a call of the
     * server's, or in flushing after one that died. */
    if (died || (status.awaits_disk && !stopped)) {
        progress.waiting = true;
        progress.count += disk_progress(&pipeline->disk);
        if (pipeline->disk.hidden)
            progress.blind_ms = MIN(status.unflushed_bytes / BLIND_BYTES_PER_MS, MAX_BLIND_MS);
    }
    return progress;
}

void pipeline_abandon(struct pipeline *pipeline)
{
    pipeline->abandoned = true;
    break_off(pipeline, "its disk does not answer");
    helper_signal(&pipeline->fuse2fs, SIGKILL); /* it may be what has stalled */
}

void pipeline_tend_disk(struct pipeline *pipeline)
{
    if (!disk_is_gone(&pipeline->disk))
        return;
    pipeline->abandoned = true;
    break_off(pipeline, "its disk was removed");
}

/* A thread that is flushing a slow disk dies only when it has finished. */
static void await_exit(const struct pipeline *pipeline)
{
    struct patience patience = patience_for(EXIT_PATIENCE_MS);
    while (!server_is_in_state(pipeline, WEXITED) && !patience_is_over(&patience) &&
           waiter_wait(pipeline->waiter, -1, EXIT_POLL_MS) == 0)
        continue;
}

static int restart(struct pipeline *pipeline, struct error *error)
{
    struct record *record = pipeline->record;
    kill_server(pipeline);
    await_exit(pipeline);
    nbd_device_await_loss(pipeline->nbd);
    pipeline_tend_disk(pipeline);
    if (pipeline->broken)
        return 0;
    if (!device_is_ours(record))
        return error_set(error, EIO, "another program disconnected /dev/%s", record->node);

    struct device_activity activity = device_activity(record);
    bool fruitless = activity.waiting > 0 && activity.finished == pipeline->finished_requests;
    pipeline->fruitless_restarts = fruitless ? pipeline->fruitless_restarts + 1 : 0;
    pipeline->finished_requests = activity.finished;
    if (pipeline->fruitless_restarts > MAX_FRUITLESS_RESTARTS)
        return error_set(error, EIO, "nbdkit keeps dying");

    int result = server_restart(pipeline->server, error);
    if (result < 0) {
        pipeline->abandoned = true;
        return error_prefix(error, result, "nbdkit died and was not restarted");
    }
    record->restarts++;
    /* If this server is dead already, the next round replaces it. */
    result = nbd_device_reconnect(pipeline->nbd, server_death_fd(pipeline->server), error);
    if (result < 0)
        return result == -ECONNREFUSED && server_has_died(pipeline) ? 0 : result;
    report_warning("%s: nbdkit died or lost a connection, and was restarted", record->name);
    return 0;
}

void pipeline_tend(struct pipeline *pipeline)
{
    pipeline_tend_disk(pipeline);
    if (!pipeline->server || pipeline->broken)
        return;
    struct error error;
    if (pipeline->nbd) {
        if ((nbd_device_lost_connection(pipeline->nbd) || server_has_died(pipeline)) &&
            restart(pipeline, &error) < 0)
            break_off(pipeline, error.message);
    } else if (server_has_died(pipeline)) {
        break_off(pipeline, "nbdkit died, which only the kernel route survives");
    } else if (helper_wait(&pipeline->nbdfuse, 0, &error) != -ETIMEDOUT) {
        break_off(pipeline, "nbdfuse died");
    }
}

int pipeline_stop(struct pipeline *pipeline, struct error *error)
{
    int result = 0;
    if (!pipeline->broken)
        device_detach(pipeline->record);
    helper_release(&pipeline->nbdfuse);
    nbd_device_free(TAKE(pipeline->nbd));

    if (pipeline->server && !pipeline->abandoned) {
        /* A server that died may have left acknowledged writes for the next one to finish. */
        if (pipeline->broken || server_has_died(pipeline)) {
            await_exit(pipeline);
            result = pipeline->abandoned ? -ECANCELED : server_restart(pipeline->server, error);
        }
        if (result == 0)
            result = server_stop(pipeline->server, error);
    }
    int lost = pipeline->server ? check_writes(pipeline, error) : 0;
    pipeline->lost_writes = lost < 0;
    server_free(TAKE(pipeline->server));
    disk_release(&pipeline->disk);

    if (!pipeline->broken || lost == -ENOSPC)
        return lost ?: result;
    error_set(error, EIO, "%s has failed: %s", pipeline->record->name, pipeline->record->failure);
    return error_hint(error, -EIO, "what was not yet flushed may be lost");
}
