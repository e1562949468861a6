#include "daemon/attach/background.h"

#include "base/fd.h"
#include "daemon/attach/attach.h"
#include "daemon/attach/backing.h"
#include "daemon/attach/closing.h"
#include "daemon/attach/control.h"
#include "daemon/attach/footprint.h"
#include "daemon/attach/log_relay.h"
#include "daemon/attach/mount_point.h"
#include "daemon/attach/registry.h"
#include "daemon/process.h"
#include "daemon/report.h"
#include "daemon/service/scope.h"

#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/select.h>

/* The way back to the process that waits at the terminal; -1 once it has its answer. */
struct errand {
    int outcome_fd;
};

static int answer(struct errand *errand, int result, const struct error *error)
{
    struct outcome outcome = { .result = result };
    if (result < 0)
        outcome.error = *error;
    auto_close int fd = take_fd(&errand->outcome_fd);
    return fd_write_all(fd, &outcome, sizeof(outcome));
}

static int on_ready(void *context, const struct attach_place *place, struct error *error)
{
    (void)place;
    log_relay_detach();
    if (answer(context, 0, error) < 0)
        return error_set(error, ECANCELED, "the command was interrupted");
    return 0;
}

/* What the shell left open: it may hold the key, and afterwards must not be kept busy. */
static void list_inherited(fd_set *inherited)
{
    FD_ZERO(inherited);
    for (int fd = STDERR_FILENO + 1; fd < FD_SETSIZE; fd++)
        if (fcntl(fd, F_GETFD) == 0)
            FD_SET(fd, inherited);
}

static int leave_terminal(const fd_set *inherited, struct error *error)
{
    for (int fd = 0; fd < FD_SETSIZE; fd++)
        if (FD_ISSET(fd, inherited))
            close(fd);
    auto_close int null_fd = open("/dev/null", O_RDWR | O_CLOEXEC);
    if (null_fd < 0 || dup2(null_fd, STDIN_FILENO) < 0 || dup2(null_fd, STDOUT_FILENO) < 0 ||
        setsid() < 0 || chdir("/") < 0)
        return error_system(error, errno, "cannot go into the background");
    return log_relay_start(error);
}

/* The child unlocks for itself: a fork would not inherit the lock on the key's memory. */
static int run_supervisor(struct errand *errand, const char *image, const struct options *options,
                          const struct attach_request *request, struct error *error)
{
    fd_set inherited;
    list_inherited(&inherited);
    auto_release(target_free) struct target *target = NULL;
    int result = target_open_unlocked(&target, image, options,
                                      options->readonly ? TARGET_READ : TARGET_WRITE, NULL, error);
    if (result < 0)
        return result;
    scope_enter(request->name, target, options);
    result = leave_terminal(&inherited, error);
    if (result < 0)
        return result;

    result = attach_run(target, options, request, error);
    if (result < 0 && errand->outcome_fd < 0)
        report_error(error);
    log_relay_detach();
    return result;
}

static int await_outcome(int fd, pid_t child, struct error *error)
{
    struct outcome outcome;
    if (fd_read_all(fd, &outcome, sizeof(outcome)) != sizeof(outcome)) {
        int status = process_wait(child, -1);
        error_set(error, EIO, "the supervisor ended with status %d before it was ready", status);
        return error_hint(error, -EIO, "run: nbdcrypt status, which clears up after it");
    }
    if (outcome.result < 0) {
        *error = outcome.error;
        process_wait(child, -1);
    }
    return outcome.result;
}

static int fork_supervisor(const char *image, const struct options *options,
                           struct attach_request request, struct error *error)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return error_system(error, errno, "cannot make a pipe");
    auto_close int read_fd = ends[0];
    fflush(NULL);
    pid_t child = fork();
    if (child == 0) {
        close(take_fd(&read_fd));
        struct errand errand = { ends[1] };
        request.context = &errand;
        int result = run_supervisor(&errand, image, options, &request, error);
        if (errand.outcome_fd >= 0)
            answer(&errand, result, error);
        exit(result < 0 ? error_exit_code(result) : 0);
    }
    int errnum = errno;
    close(ends[1]);
    return child < 0 ? error_system(error, errnum, "cannot start the supervisor")
                     : await_outcome(read_fd, child, error);
}

/* The lock on the image would refuse a second use too, but could only name a process. Returns 1 for
 * a volume that was mounted here and has been unmounted, which gives way to a new mount. */
static int check_second_use(const struct record *other, const char *image, bool mounting,
                            const struct options *options, struct error *error)
{
    auto_footprint struct footprint footprint = { 0 };
    int result = footprint_read(&footprint, other, error);
    if (result < 0)
        return result;
    const char *place = footprint.mount_count ? mnt_fs_get_target(footprint.mounts[0]) : NULL;
    auto_free char *title = target_name(other->backing, options->partition);
    bool could_mount = mounting && !place && title && strcmp(title, other->title) == 0 &&
                       other->mount_namespace == footprint_namespace();
    if (could_mount && other->background && other->ready && other->mount_point[0])
        return 1;
    if (other->readonly && options->readonly)
        return 0;
    error_set(error, EBUSY, "%s is already open as %s%s%s", image, other->name,
              place ? ", on " : "", place ?: "");
    if (could_mount && other->node[0])
        return error_hint(error, -EBUSY, "mount %s with mount(8), or first run: nbdcrypt close %s",
                          other->device, other->name);
    return error_hint(error, -EBUSY, "to start again, run: nbdcrypt close %s", other->name);
}

/* "disk", or "disk-2" if another volume has that name. */
static void invent_name(char name[ATTACH_NAME_MAX + 1], const struct registry *registry,
                        const char *image)
{
    char stem[ATTACH_NAME_MAX + 1];
    attach_name_suggest(stem, image);
    memcpy(name, stem, sizeof(stem));
    const struct record *other;
    for (unsigned number = 2; (other = registry_find(registry, name)) && other->supervised;
         number++)
        snprintf(name, ATTACH_NAME_MAX + 1, "%.*s-%u", ATTACH_NAME_MAX - 11, stem, number);
}

int background_attach(struct record *record, const char *image, const char *name,
                      const char *mount_point, const struct options *options, struct error *error)
{
    char invented[ATTACH_NAME_MAX + 1], directory[PATH_MAX];
    auto_registry struct registry registry = { 0 };
    struct record *unmounted = NULL;
    int result = registry_read(&registry, error);
    for (size_t i = 0; result == 0 && i < registry.count; i++) {
        struct record *other = &registry.records[i];
        if (other->supervised && backing_is(other, image) &&
            (result = check_second_use(other, image, mount_point, options, error)) > 0)
            unmounted = other;
    }
    if (result < 0)
        return result;
    invent_name(invented, &registry, image);

    struct attach_request request = {
        .name = name ? name : invented,
        .mount_point = mount_point,
        .ready = on_ready,
        .keep_failed = true,
    };
    /* The supervisor leaves the working directory. A path that fails here fails the check too. */
    if (mount_point && mount_point_resolve(directory, mount_point) == 0)
        request.mount_point = directory;
    result = attach_check(options, &request, error);
    if (result == 0 && unmounted) {
        report_note("%s was unmounted and still open; closing it first", unmounted->name);
        result = closing_run(unmounted, false, error);
        RECORD_SET(invented, unmounted->name);
    }
    registry_release(&registry); /* the supervisor would keep it for life */
    if (result == 0)
        result = registry_prepare(record, request.name, error);
    if (result == 0)
        result = fork_supervisor(image, options, request, error);
    if (result == 0)
        record_load(record);
    return result;
}
