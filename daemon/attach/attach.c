#include "daemon/attach/attach.h"

#include "base/fd.h"
#include "base/size.h"
#include "daemon/attach/footprint.h"
#include "daemon/attach/leftovers.h"
#include "daemon/attach/mount.h"
#include "daemon/attach/mount_point.h"
#include "daemon/attach/patience.h"
#include "daemon/attach/registry.h"
#include "daemon/attach/supervisor.h"
#include "daemon/attach/unmount.h"
#include "daemon/report.h"

#include <fcntl.h>
#include <string.h>
#include <sys/prctl.h>

#define STOP_PATIENCE_MS 3000 /* at shutdown its users have just been told to stop, too */
#define FUSE2FS_PATIENCE_MS 20000
#define FUSE2FS_STEP_MS 100

struct attachment {
    const struct attach_request *request;
    struct record record;
    struct pipeline pipeline;
    struct supervisor supervisor;
    enum wish closing; /* what the running close job is to do */
    bool dead;         /* and whether the pipeline had broken when it began */
    bool regardless;   /* and whether it must succeed */
};

/* A dead volume gives way to a new one with its name or mount point: most often it is the same
 * drive, plugged in again. */
static int make_room(const struct record *record, struct error *error)
{
    auto_registry struct registry registry = { 0 };
    int result = registry_read(&registry, error);
    for (size_t i = 0; result == 0 && i < registry.count; i++) {
        const struct record *other = &registry.records[i];
        bool same_name = strcmp(other->name, record->name) == 0;
        bool same_place = other->mount_point[0] && !strcmp(other->mount_point, record->mount_point);
        if (other->supervised && same_name) {
            error_set(error, EBUSY, "the name %s is in use, for %s", other->name, other->backing);
            return error_hint(error, -EBUSY, "choose another, or run: nbdcrypt close %s",
                              other->name);
        }
        if (!other->supervised && (same_name || same_place))
            result = leftovers_clear(other, false, error);
    }
    return result;
}

static int plan(struct record *record, enum route *route, const struct options *options,
                const struct attach_request *request, struct error *error)
{
    int result = attach_name_check(request->name, error);
    if (result == 0)
        result = route_choose(route, options->route, request->mount_point, error);
    if (result == 0)
        result = registry_prepare(record, request->name, error);
    if (result < 0)
        return result;
    if (request->mount_point &&
        (result = mount_point_resolve(record->mount_point, request->mount_point)) < 0) {
        result = error_system(error, result, "cannot mount on %s", request->mount_point);
        return error_hint(error, result, "the directory above it must exist");
    }
    result = make_room(record, error);
    return result == 0 && request->mount_point ? mount_point_check(record, error) : result;
}

int attach_check(const struct options *options, const struct attach_request *request,
                 struct error *error)
{
    struct record record;
    enum route route;
    return plan(&record, &route, options, request, error);
}

/* Freeing memory may mean writing to the volume, so those who serve it must not wait for that, nor
 * be killed for it. Their children inherit both settings. Both need CAP_SYS_RESOURCE; without it
 * only the FUSE routes are in reach, whose dirty pages the kernel limits by itself. */
static void join_writeback_path(void)
{
    if (prctl(PR_SET_IO_FLUSHER, 1, 0, 0, 0) < 0)
        return;
    auto_close int fd = open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC);
    if (fd >= 0)
        fd_write_all(fd, "-900", 4);
}

static int mount_job(void *context, struct error *error)
{
    struct attachment *attachment = context;
    struct mount_request request = {
        .directory = attachment->record.mount_point,
        .options = attachment->pipeline.options.mount_options,
        .removable = attachment->pipeline.disk.removable,
        .owner = owner_choose(&attachment->pipeline.options),
    };
    return mount_filesystem(&attachment->record, &request, &attachment->pipeline.fuse2fs, error);
}

static int ready_job(void *context, struct error *error)
{
    const struct attachment *attachment = context;
    const struct record *record = &attachment->record;
    struct attach_place place = { record->route, record->device, record->node[0] != '\0' };
    return attachment->request->ready(attachment->request->context, &place, error);
}

static int bring_up(struct attachment *attachment, struct error *error)
{
    struct record *record = &attachment->record;
    int result = 0;
    if (record->mount_point[0]) {
        result = mount_point_make(record, error);
        if (result == 0)
            result = record_save(record, error);
        if (result == 0)
            result = supervisor_run(&attachment->supervisor, mount_job, attachment, error);
    }
    if (result < 0 || attachment->pipeline.broken)
        return result;
    record->ready = true;
    result = record_save(record, error);
    if (result == 0 && attachment->request->ready)
        result = supervisor_run(&attachment->supervisor, ready_job, attachment, error);
    return result;
}

/* fuse2fs writes its last blocks after the unmount, and then exits. Asked to, it does the same
 * while it still has users; but a signal after the unmount would cut those writes short. So the
 * time that the disk takes does not count. */
static int await_fuse2fs(struct pipeline *pipeline, bool in_use, bool force, struct error *error)
{
    struct helper *fuse2fs = &pipeline->fuse2fs;
    int result = helper_wait(fuse2fs, 0, error);
    for (int idle_ms = 0; result == -ETIMEDOUT && !in_use && idle_ms < FUSE2FS_PATIENCE_MS;) {
        result = helper_wait(fuse2fs, FUSE2FS_STEP_MS, error);
        idle_ms += pipeline_awaits_disk(pipeline) ? 0 : FUSE2FS_STEP_MS;
    }
    if (result != -ETIMEDOUT)
        return result;
    if (!force) {
        error_set(error, EBUSY, "fuse2fs does not end: it may be mounted somewhere out of sight");
        return error_hint(error, -EBUSY, "unmount it there, or add --force");
    }
    helper_signal(fuse2fs, SIGTERM);
    helper_wait(fuse2fs, -1, error); /* it takes being interrupted for a failure */
    return 0;
}

/* Keep the first failure. */
static void merge(int *result, struct error *error, int next, const struct error *next_error)
{
    if (*result < 0 || next >= 0)
        return;
    *result = next;
    *error = *next_error;
}

/* Unmount and flush. -EBUSY means that the volume is still in service. */
static int take_out_of_use(struct attachment *attachment, bool force, struct error *error)
{
    const struct record *record = &attachment->record;
    unsigned flags = (force ? UNMOUNT_FORCE : 0) | (attachment->dead ? UNMOUNT_DEAD : 0) |
                     (attachment->regardless ? UNMOUNT_REGARDLESS : 0);
    int forced = unmount_all(record, flags, error);
    if (forced == -EBUSY && !(force && (attachment->dead || attachment->regardless)))
        return -EBUSY;
    if (forced > 0 && !attachment->dead)
        report_warning("%s was still in use: its users have been cut off", record->name);
    if (forced == -EBUSY)
        error_prefix(error, forced, "%s was closed under a mount that stays", record->name);

    struct error next_error;
    int result = forced == -EBUSY ? -EIO : MIN(forced, 0);
    int next = await_fuse2fs(&attachment->pipeline, forced != 0, force, &next_error);
    if (next == 0 && !force)
        next = unmount_check_users(record, false, &next_error);
    if (next == -EBUSY) {
        if (result < 0)
            error_prefix(&next_error, next, "%s", error->message);
        *error = next_error;
        return next;
    }
    merge(&result, error, next, &next_error);
    if (!attachment->dead)
        merge(&result, error, unmount_flush_device(record, &next_error), &next_error);
    return result;
}

static int close_job(void *context, struct error *error)
{
    struct attachment *attachment = context;
    if (attachment->closing != WISH_STOP)
        return take_out_of_use(attachment, attachment->closing == WISH_FORCE, error);

    struct patience patience = patience_for(STOP_PATIENCE_MS);
    int result;
    do
        result = take_out_of_use(attachment, false, error);
    while (result == -EBUSY && patience_pause(&patience));
    return result == -EBUSY ? take_out_of_use(attachment, true, error) : result;
}

static int run_close_job(struct attachment *attachment, struct error *error)
{
    attachment->dead = attachment->pipeline.broken;
    attachment->closing = attachment->dead ? WISH_FORCE : attachment->supervisor.wish;
    attachment->regardless = attachment->supervisor.stopping;
    return supervisor_run(&attachment->supervisor, close_job, attachment, error);
}

/* Serve until the volume is out of use, or broken. */
static int serve(struct attachment *attachment, struct error *error)
{
    struct supervisor *supervisor = &attachment->supervisor;
    for (;;) {
        supervisor_wait(supervisor);
        if (attachment->pipeline.broken)
            return 0;
        int result = run_close_job(attachment, error);
        if (result != -EBUSY)
            return result;
        if (supervisor->wish == attachment->closing && !supervisor->stopping &&
            !attachment->pipeline.broken) {
            supervisor_answer(supervisor, result, error, false);
            supervisor->wish = WISH_NONE;
        }
    }
}

static int supervise(struct attachment *attachment, const struct target *target,
                     const struct options *options, enum route route, struct error *error)
{
    struct supervisor *supervisor = &attachment->supervisor;
    struct pipeline *pipeline = &attachment->pipeline;
    struct record *record = &attachment->record;
    struct error next_error;

    int result =
        pipeline_start(pipeline, record, target, options, route, &supervisor->waiter, error);
    bool started = result == 0;
    if (started)
        result = bring_up(attachment, error);
    bool served = result == 0 && record->ready;
    if (!served || attachment->request->once)
        supervisor_wish(supervisor, WISH_STOP);
    if (started)
        merge(&result, error, serve(attachment, &next_error), &next_error);

    bool keep = pipeline->broken && served && attachment->request->keep_failed &&
                supervisor->wish < WISH_STOP;
    if (pipeline->broken && !keep)
        run_close_job(attachment, &next_error);
    int stopped = pipeline_stop(pipeline, &next_error);
    /* Whatever else went wrong only follows from these. */
    if (pipeline->broken || pipeline->lost_writes)
        result = 0;
    merge(&result, error, stopped, &next_error);

    if (keep) {
        unmount_nbdfuse(record);
        record_save(record, &next_error);
        attachment->pipeline.fuse2fs.pid =
            0; /* it keeps the dead mount in place, and exits with it */
    } else {
        leftovers_remove(record);
    }
    helper_release(&attachment->pipeline.fuse2fs);
    return result;
}

int attach_run(const struct target *target, const struct options *options,
               const struct attach_request *request, struct error *error)
{
    struct attachment attachment = { .request = request };
    struct record *record = &attachment.record;
    enum route route = ROUTE_KERNEL;
    int result = plan(record, &route, options, request, error);
    if (result < 0)
        return result;
    auto_close int lock_fd = registry_claim(record, error);
    if (lock_fd < 0)
        return lock_fd;
    record->pid = getpid();
    record->background = request->keep_failed;
    record->mount_namespace = footprint_namespace();

    join_writeback_path();
    result = supervisor_init(&attachment.supervisor, &attachment.pipeline, record, error);
    if (result == 0 && request->mount_point)
        result = registry_reserve_mount_point(record, error);
    if (result == 0)
        result = supervise(&attachment, target, options, route, error);
    else
        registry_remove(record);
    supervisor_answer(&attachment.supervisor, result, error, true);
    supervisor_release(&attachment.supervisor, request->once);
    return result;
}
