#include "daemon/verbs/attach.h"

#include "base/path.h"
#include "base/text.h"
#include "daemon/attach/background.h"
#include "daemon/attach/closing.h"
#include "daemon/attach/registry.h"
#include "daemon/attach/supervisor.h"
#include "daemon/key/unlock.h"
#include "daemon/mount/footprint.h"
#include "daemon/mount/inside.h"
#include "daemon/route/route.h"
#include "daemon/service/scope.h"
#include "daemon/system/mounts.h"
#include "daemon/system/report.h"
#include "daemon/verbs/verb.h"

#include <signal.h>
#include <string.h>
#include <sys/prctl.h>

/* The lock on the image would refuse a second use too, but could only name a process. Returns 1 for
 * a volume that was mounted here and has been unmounted, which gives way to a new mount. */
static int check_second_use(const struct record *other, const struct image_request *wanted,
                            bool mounting, struct error *error)
{
    auto_clear(footprint_clear) struct footprint footprint = { 0 };
    int result = footprint_read(&footprint, other, error);
    if (result < 0)
        return result;
    const char *place = footprint.mount_count ? mnt_fs_get_target(footprint.mounts[0]) : NULL;
    auto_free char *title = place_name(other->backing, wanted->partition);
    bool could_mount = mounting && !place && title && strcmp(title, other->title) == 0 &&
                       other->mount_namespace == mounts_namespace();
    if (could_mount && other->background && other->ready && other->mount_point[0])
        return 1;
    if (other->readonly && wanted->readonly)
        return 0;
    error_set(error, EBUSY, "%s is already open as %s%s%s", wanted->name, other->name,
              place ? ", on " : "", place ?: "");
    if (could_mount && other->device[0] && route_of(other)->makes_block_device)
        return error_hint(error, "mount %s with mount(8), or first run: nbdcrypt close %s",
                          other->device, other->name);
    return error_hint(error, "to start again, run: nbdcrypt close %s", other->name);
}

/* "disk", or "disk-2" if another volume has that name. */
static void invent_name(char name[RECORD_NAME_MAX + 1], const struct registry *registry,
                        const char *namesake)
{
    char stem[RECORD_NAME_MAX + 1];
    record_name_suggest(stem, namesake);
    memcpy(name, stem, sizeof stem);
    const struct record *other;
    for (unsigned number = 2; (other = registry_find(registry, name)) && other->supervised;
         number++)
        snprintf(name, RECORD_NAME_MAX + 1, "%.*s-%u", RECORD_NAME_MAX - 11, stem, number);
}

static int on_ready(void *context, const struct record *record, struct error *error)
{
    (void)context;
    if (!record->mount_point[0])
        inside_tell(record);
    return background_ready(error);
}

/* The child unlocks for itself: a fork would not inherit the lock on the key's memory. */
static int unlock_and_supervise(void *context, struct error *error)
{
    const struct options *options = context;
    if (options->run) /* however the command that waits for it ends */
        prctl(PR_SET_PDEATHSIG, SIGTERM);
    auto_release(image_free) struct image *image = NULL;
    int result = verb_open_image(&image, options, IMAGE_WRITE, error);
    if (result < 0 || (result = key_unlock(image, &options->key, NULL, error)) < 0)
        return result;
    scope_enter(options->attach.name, image);
    return background_leave_terminal(error) ?: supervisor_run(image, &options->attach, error);
}

int attach_in_background(struct record *record, struct options options, const char *namesake,
                         struct error *error)
{
    const char *mount_point = options.attach.mounting.point;
    char invented[RECORD_NAME_MAX + 1], directory[PATH_MAX];
    auto_clear(registry_clear) struct registry registry = { 0 };
    struct record *unmounted = NULL;
    int result = registry_read(&registry, error);
    for (size_t i = 0; result == 0 && i < registry.count; i++) {
        struct record *other = &registry.records[i];
        if (other->supervised && registry_is_backing(other, options.image.name) &&
            (result = check_second_use(other, &options.image, mount_point, error)) > 0)
            unmounted = other;
    }
    if (result < 0)
        return result;
    invent_name(invented, &registry, namesake);

    struct attach_request *request = &options.attach;
    request->name = request->name ?: invented;
    options.key.patient = scope_is_mount_unit();
    options.key.service = options.key.patient ? request->name : NULL;
    request->supervision = SUPERVISE_BACKGROUND;
    request->ready = on_ready;
    /* The supervisor leaves the working directory. A path that fails here fails the check too. */
    request->mounting.point =
        mount_point && path_resolve(directory, mount_point) == 0 ? directory : mount_point;
    result = supervisor_check(request, error);
    if (result == 0 && unmounted) {
        report_note("%s was unmounted and still open; closing it first", unmounted->name);
        result = closing_run(unmounted, false, error);
        TEXT_COPY(invented, unmounted->name);
    }
    registry_clear(&registry); /* the supervisor would keep it for life */
    if (result < 0 || (result = registry_prepare(record, request->name, error)) < 0 ||
        (result = background_run(unlock_and_supervise, &options, error)) < 0)
        return result;
    record_load(record);
    return 0;
}
