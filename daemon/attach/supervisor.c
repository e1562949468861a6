#include "daemon/attach/supervisor.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/text.h"
#include "daemon/attach/closing.h"
#include "daemon/attach/loop.h"
#include "daemon/attach/registry.h"
#include "daemon/image/space.h"
#include "daemon/mount/unmount.h"
#include "daemon/route/disk.h"
#include "daemon/route/partitions.h"
#include "daemon/route/route.h"
#include "daemon/system/mounts.h"
#include "daemon/system/process.h"
#include "daemon/system/report.h"
#include "volume/handover.h"

#include <string.h>
#include <sys/prctl.h>

#define STOP_PATIENCE_MS 3000 /* at shutdown its users have just been told to stop, too */
#define FUSE2FS_PATIENCE_MS 20000
#define FUSE2FS_STEP_MS 100

/* A dead volume gives way to a new one with its name or mount point: most often it is the same
 * drive, plugged in again. */
static int make_room(const struct record *record, struct error *error)
{
    auto_clear(registry_clear) struct registry registry = { 0 };
    int result = registry_read(&registry, error);
    for (size_t i = 0; result == 0 && i < registry.count; i++) {
        struct record *other = &registry.records[i];
        bool same_name = strcmp(other->name, record->name) == 0;
        bool same_place = other->mount_point[0] && !strcmp(other->mount_point, record->mount_point);
        if (other->supervised && same_name)
            return error_set(error, EBUSY,
                             "the name %s is in use, for %s" HINT
                             "choose another, or run: nbdcrypt close %s",
                             other->name, other->backing, other->name);
        if (!other->supervised && (same_name || same_place))
            result = closing_run(other, false, error);
    }
    return result;
}

static int plan(struct record *record, const struct route **route,
                const struct attach_request *request, struct error *error)
{
    const char *mount_point = request->mounting.point;
    int result = record_name_check(request->name, error);
    if (result == 0)
        result = route_choose(route, request->route, mount_point, error);
    if (result == 0)
        result = registry_prepare(record, request->name, error);
    if (result < 0)
        return result;
    if (mount_point && (result = path_resolve(record->mount_point, mount_point)) < 0)
        return error_system(error, result,
                            "cannot mount on %s" HINT "the directory above it must exist",
                            mount_point);
    result = make_room(record, error);
    return result == 0 && mount_point ? mount_point_check(record, error) : result;
}

int supervisor_check(const struct attach_request *request, struct error *error)
{
    struct record record;
    const struct route *route;
    return plan(&record, &route, request, error);
}

/* Freeing memory may mean writing to the volume, so those who serve it must not wait for that, nor
 * be killed for it. Their children inherit both settings. Both need CAP_SYS_RESOURCE; without it
 * only the FUSE routes are in reach, whose dirty pages the kernel limits by itself. */
static void join_writeback_path(void)
{
    if (prctl(PR_SET_IO_FLUSHER, 1, 0, 0, 0) == 0)
        file_write_text("/proc/self/oom_score_adj", "-900");
}

/* Start the server, and take the route. */
static int attach(struct supervisor *supervisor, const struct image *image, struct error *error)
{
    const struct route *route = supervisor->route;
    struct record *record = &supervisor->record;
    struct link *link = &supervisor->link;
    disk_inspect(&link->disk, &image->data);
    record_describe(record, image);
    TEXT_COPY(record->route, route->name);
    record->removable = link->disk.removable && !supervisor->request->mounting.is_trusted;
    record->discards = image->spec.allow_discards && route->passes_discards && !record->readonly;
    if (image->request.allow_discards && !route->passes_discards)
        report_warning("discards stay off: only the kernel route can pass them safely");
    if (record->mount_point[0])
        space_warn_of_shortage(image);

    struct record_path socket = record_path(record, RECORD_SOCKET);
    const struct server_request request = {
        .image = image,
        .serving = supervisor->request->serving,
        .socket_path = socket.text,
        .no_discards = !route->passes_discards,
        .for_bridge = route->has_bridge,
        .waiter = link->waiter,
    };
    int result = record_save(record, error) ?: server_start(&link->server, &request, error);
    if (result < 0)
        return result;
    result = route->attach(link, error);
    helper_signal(&link->bridge, HANDOVER_BRIDGE_TENDED);
    loop_describe(supervisor);
    return result ?: record_save(record, error);
}

static int mount_job(void *context, struct error *error)
{
    struct supervisor *supervisor = context;
    return mount_filesystem(&supervisor->record, &supervisor->request->mounting,
                            &supervisor->fuse2fs, error);
}

static int partitions_job(void *context, struct error *error)
{
    (void)error;
    partitions_show(context);
    return 0;
}

static int ready_job(void *context, struct error *error)
{
    const struct supervisor *supervisor = context;
    return supervisor->request->ready(supervisor->request->context, &supervisor->record, error);
}

static int bring_up(struct supervisor *supervisor, struct error *error)
{
    struct record *record = &supervisor->record;
    int result = 0;
    if (record->mount_point[0] && (result = mount_point_make(record, error)) == 0)
        result =
            record_save(record, error) ?: loop_run_job(supervisor, mount_job, supervisor, error);
    if (!record->mount_point[0] && supervisor->request->supervision != SUPERVISE_ONCE)
        result = loop_run_job(supervisor, partitions_job, record, error);
    if (result < 0 || supervisor->health != HEALTH_GOOD)
        return result;
    record->ready = true;
    return record_save(record, error) ?: loop_run_job(supervisor, ready_job, supervisor, error);
}

/* fuse2fs writes its last blocks after the unmount, and then exits. Asked to, it does the same
 * while it still has users; but a signal after the unmount would cut those writes short. So the
 * time that the disk takes does not count. */
static int await_fuse2fs(struct supervisor *supervisor, bool in_use, bool force,
                         struct error *error)
{
    struct helper *fuse2fs = &supervisor->fuse2fs;
    const struct server *server = supervisor->link.server;
    int result = helper_wait(fuse2fs, 0, error);
    for (int idle_ms = 0; result == -ETIMEDOUT && !in_use && idle_ms < FUSE2FS_PATIENCE_MS;) {
        result = helper_wait(fuse2fs, FUSE2FS_STEP_MS, error);
        struct server_status status;
        server_get_status(server, &status);
        idle_ms += status.awaits_disk && !server_has_died(server) ? 0 : FUSE2FS_STEP_MS;
    }
    if (result != -ETIMEDOUT)
        return result;
    if (!force)
        return error_set(error, EBUSY,
                         "fuse2fs does not end: it may be mounted somewhere out of sight" HINT
                         "unmount it there, or add --force");
    helper_signal(fuse2fs, SIGTERM);
    helper_wait(fuse2fs, -1, error); /* it takes being interrupted for a failure */
    return 0;
}

static void keep_first(struct error *first, int result, const struct error *error)
{
    if (result < 0 && first->result == 0) {
        *first = *error;
        first->result = result;
    }
}

/* Unmount and flush. -EBUSY means that the volume is still in service. */
static int take_out_of_use(struct supervisor *supervisor, unsigned flags, struct error *error)
{
    const struct record *record = &supervisor->record;
    bool force = flags & UNMOUNT_FORCE, dead = flags & UNMOUNT_DEAD;
    int forced = unmount_all(record, flags, error);
    if (forced == -EBUSY && unmount_may_refuse(flags))
        return error_as(error, EBUSY);
    if (forced > 0 && !dead)
        report_warning("%s was still in use: its users have been cut off", record->name);
    if (forced == -EBUSY)
        error_prefix(error, "%s was closed under a mount that stays", record->name);
    struct error first = { 0 };
    keep_first(&first, forced == -EBUSY ? -EIO : forced, error);

    int result = await_fuse2fs(supervisor, forced != 0, force, error);
    if (result == 0 && !force)
        result = unmount_check_users(record, false, error);
    if (result == -EBUSY)
        return first.result ? error_prefix(error, "%s", first.message) : result;
    keep_first(&first, result, error);
    if (!dead)
        keep_first(&first, unmount_flush_device(record, error), error);
    *error = first;
    return first.result;
}

/* What a job needs of the state, as it was when the job began. */
struct close_task {
    struct supervisor *supervisor;
    enum wish wish;
    bool dead;
};

static int close_job(void *context, struct error *error)
{
    const struct close_task *task = context;
    if (task->dead)
        return take_out_of_use(task->supervisor, UNMOUNT_FORCE | UNMOUNT_DEAD, error);
    if (task->wish == WISH_CLOSE || task->wish == WISH_FORCE)
        return take_out_of_use(task->supervisor, task->wish == WISH_FORCE ? UNMOUNT_FORCE : 0,
                               error);

    struct deadline deadline = deadline_in(STOP_PATIENCE_MS);
    int result = -EBUSY;
    while (task->wish == WISH_STOP &&
           (result = take_out_of_use(task->supervisor, 0, error)) == -EBUSY &&
           deadline_pause(&deadline))
        continue;
    return result == -EBUSY
               ? take_out_of_use(task->supervisor, UNMOUNT_FORCE | UNMOUNT_REGARDLESS, error)
               : result;
}

static int run_close_job(struct supervisor *supervisor, struct error *error)
{
    struct close_task task = { supervisor, supervisor->wish, supervisor->health != HEALTH_GOOD };
    return loop_run_job(supervisor, close_job, &task, error);
}

/* Serve until the volume is out of use, or broken. */
static int serve(struct supervisor *supervisor, struct error *error)
{
    for (;;) {
        loop_wait(supervisor);
        if (supervisor->health != HEALTH_GOOD)
            return 0;
        enum wish wish = supervisor->wish;
        int result = run_close_job(supervisor, error);
        if (result != -EBUSY)
            return result;
        /* The refusal stands, unless more has happened meanwhile. */
        if ((wish == WISH_CLOSE || wish == WISH_FORCE) && supervisor->wish == wish &&
            supervisor->health == HEALTH_GOOD) {
            loop_answer(supervisor, error, false);
            supervisor->wish = WISH_NONE;
        }
    }
}

/* Returns 0 if all that the server acknowledged is on the disk. */
static int stop_server(struct supervisor *supervisor, struct error *error)
{
    struct server *server = supervisor->link.server;
    /* A server that died may have left acknowledged writes for the next one to finish. */
    bool died = supervisor->health != HEALTH_GOOD || server_has_died(server);
    if (died)
        server_await_exit(server);
    if (supervisor->health == HEALTH_ABANDONED)
        return 0;
    return (died ? server_restart(server, error) : 0) ?: server_stop(server, error);
}

/* Undo attach. Lost writes and a broken volume replace the outcome so far, which only follows from
 * them. */
static void detach(struct supervisor *supervisor, struct error *outcome)
{
    struct record *record = &supervisor->record;
    struct link *link = &supervisor->link;
    if (supervisor->health == HEALTH_GOOD)
        route_detach(record);
    helper_clear(&link->bridge);
    if (supervisor->route->release)
        supervisor->route->release(link);

    struct error error = { 0 };
    int lost = 0;
    if (link->server) {
        keep_first(outcome, stop_server(supervisor, &error), &error);
        lost = server_check_writes(link->server, record->title, outcome);
    }
    server_free(TAKE(link->server));
    disk_clear(&link->disk);
    if (supervisor->health != HEALTH_GOOD && lost != -ENOSPC)
        error_set(outcome, EIO, "%s has failed: %s" HINT "what was not yet flushed may be lost",
                  record->name, record->failure);
}

/* A volume's whole life. */
static void supervise(struct supervisor *supervisor, const struct image *image,
                      struct error *outcome)
{
    enum supervision supervision = supervisor->request->supervision;
    struct record *record = &supervisor->record;
    struct error error = { 0 };
    keep_first(outcome, attach(supervisor, image, &error), &error);
    bool attached = outcome->result == 0;
    if (attached)
        keep_first(outcome, bring_up(supervisor, &error), &error);
    bool served = outcome->result == 0 && record->ready;
    if (!served || supervision == SUPERVISE_ONCE)
        loop_wish(supervisor, WISH_STOP);
    if (attached)
        keep_first(outcome, serve(supervisor, &error), &error);

    /* A volume that breaks in the background keeps its record and its dead mount until `close`. One
     * that never served has the wish to stop, from above. */
    bool broken = supervisor->health != HEALTH_GOOD;
    bool stays = broken && supervision == SUPERVISE_BACKGROUND && supervisor->wish < WISH_STOP;
    if (broken && !stays)
        run_close_job(supervisor, &error);
    detach(supervisor, outcome);
    /* So does the record of one that closed itself and lost a write, since nobody has heard. */
    if (!broken && outcome->result < 0 && supervisor->wish == WISH_CLOSE &&
        supervisor->closer_count == 0) {
        TEXT_COPY(record->failure, outcome->message);
        mount_point_remove(record);
        stays = true;
    }
    if (stays) {
        unmount_bridge(record);
        record_save(record, &error);
        supervisor->fuse2fs.pid = 0; /* it keeps the dead mount in place, and exits with it */
    } else {
        closing_remove(record);
    }
    helper_clear(&supervisor->fuse2fs);
}

int supervisor_run(const struct image *image, const struct attach_request *request,
                   struct error *error)
{
    struct supervisor supervisor = {
        .request = request,
        .link = { .record = &supervisor.record,
                  .waiter = &supervisor.waiter,
                  .bridge = HELPER_NONE },
        .fuse2fs = HELPER_NONE,
    };
    struct record *record = &supervisor.record;
    int result = plan(record, &supervisor.route, request, error);
    auto_close int lock_fd = result < 0 ? result : registry_claim(record, error);
    if (lock_fd < 0)
        return lock_fd;
    record->pid = getpid();
    record->background = request->supervision == SUPERVISE_BACKGROUND;
    record->closes_on_unmount = request->mounting.closes_on_unmount;
    record->mount_namespace = mounts_namespace();

    join_writeback_path();
    result = loop_start(&supervisor, error);
    if (result == 0 && request->mounting.point)
        result = registry_reserve_mount_point(record, error);
    if (result == 0) {
        *error = (struct error){ 0 };
        supervise(&supervisor, image, error);
    } else {
        registry_remove(record);
    }
    loop_answer(&supervisor, error, true);
    loop_clear(&supervisor, request->supervision == SUPERVISE_ONCE);
    return error->result;
}
