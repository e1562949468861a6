#include "daemon/attach/closing.h"

#include "base/clock.h"
#include "base/size.h"
#include "daemon/attach/control.h"
#include "daemon/attach/registry.h"
#include "daemon/attach/vacancy.h"
#include "daemon/mount/mount.h"
#include "daemon/mount/unmount.h"
#include "daemon/mount/utab.h"
#include "daemon/route/route.h"
#include "daemon/system/interrupt.h"
#include "daemon/system/mounts.h"
#include "daemon/system/report.h"

#define ANSWER_PATIENCE_MS 10000 /* a supervisor that is starting or ending does not listen */

void closing_remove(const struct record *record)
{
    unmount_bridge(record);
    if (record->closes_on_unmount)
        utab_remove(record);
    mount_point_remove(record);
    registry_remove(record);
}

int closing_clear_up(const struct record *seen, bool force, struct error *error)
{
    auto_close int lock_fd = registry_lock(seen);
    if (lock_fd < 0)
        return 0;
    struct record record = *seen;
    record_load(&record);

    route_detach(&record);
    int result = unmount_all(&record, UNMOUNT_DEAD | (force ? UNMOUNT_FORCE : 0), error);
    if (result < 0)
        return result;
    closing_remove(&record);
    return 0;
}

const char *closing_reason(const struct record *record)
{
    return record->failure[0] ? record->failure : "its supervisor was killed";
}

static int close_failed(struct record *record, bool force, struct error *error)
{
    record->supervised = false;
    record_load(record);
    int result = closing_clear_up(record, force, error);
    if (result == 0)
        report_warning("%s had failed: %s; what was not yet flushed is lost", record->name,
                       closing_reason(record));
    return result;
}

/* Returns -ESRCH if there turns out to be no supervisor. */
static int ask_supervisor(const struct record *record, bool force, struct error *error)
{
    struct deadline deadline = deadline_in(ANSWER_PATIENCE_MS);
    int result;
    while ((result = control_close(record, force, error)) == -ESRCH) {
        auto_close int lock_fd = registry_lock(record);
        if (lock_fd == -ENOENT) /* it closed on its own */
            return 0;
        if (lock_fd != -EBUSY)
            break;
        if (!deadline_pause(&deadline))
            return error_as(error, EBUSY);
    }
    return result;
}

/* The supervisor does the work, and finishes it even if this process is interrupted. But one in a
 * service cannot see others' open files, and none can see into another mount namespace. */
static int close_gently(const struct record *record, struct error *error)
{
    auto_clear(registry_clear) struct registry registry = { 0 };
    int result = unmount_check_users(record, true, error);
    if (result == -EBUSY && registry_read(&registry, &(struct error){ 0 }) == 0)
        unmount_blame_inner(record, registry.records, registry.count, error);
    if (result < 0 || record->mount_namespace == mounts_namespace())
        return result ?: ask_supervisor(record, false, error);

    interrupt_hold(); /* until the request is sent: once unmounted, it must not stay unlocked */
    struct error later_error;
    result = unmount_all(record, 0, error);
    int later = result == -EBUSY ? 0 : ask_supervisor(record, false, &later_error);
    if (later < 0)
        *error = later_error;
    return interrupt_resume(later ?: MIN(result, 0), error);
}

/* Our own namespace comes last: only the supervisor can get us past a disk that hangs. */
static int close_by_force(const struct record *record, struct error *error)
{
    int result = ask_supervisor(record, true, error);
    if (result == -EBUSY || result == -ESRCH)
        return result;
    struct error ignored;
    int unmounted =
        unmount_all(record, UNMOUNT_FORCE | UNMOUNT_DEAD, result < 0 ? &ignored : error);
    return result ?: MIN(unmounted, 0);
}

int closing_run(struct record *record, bool force, struct error *error)
{
    auto_close int hold_fd = vacancy_hold(record);
    int result =
        record->supervised ? (force ? close_by_force : close_gently)(record, error) : -ESRCH;
    return result == -ESRCH ? close_failed(record, force, error) : result;
}

int closing_run_named(const char *text, bool force, struct error *error)
{
    auto_clear(registry_clear) struct registry registry = { 0 };
    struct record *record;
    int result =
        registry_read(&registry, error) ?: registry_select(&registry, text, &record, error);
    return result < 0 ? result : closing_run(record, force, error);
}
