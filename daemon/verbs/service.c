#include "base/fd.h"
#include "daemon/attach/attach.h"
#include "daemon/attach/leftovers.h"
#include "daemon/attach/registry.h"
#include "daemon/attach/sleep.h"
#include "daemon/process.h"
#include "daemon/report.h"
#include "daemon/service/generator.h"
#include "daemon/service/unlock.h"
#include "daemon/verb.h"

#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <systemd/sd-daemon.h>

/* The device came up before it had its name, so udev must look again; an fstab line waits for
 * that. */
static void announce_device(const char *device)
{
    struct stat status;
    char path[64];
    if (stat(device, &status) < 0)
        return;
    snprintf(path, sizeof path, "/sys/dev/block/%u:%u/uevent", major(status.st_rdev),
             minor(status.st_rdev));
    auto_close int fd = open(path, O_WRONLY | O_CLOEXEC);
    if (fd >= 0)
        fd_write_all(fd, "change", strlen("change"));
}

static int announce(void *context, const struct attach_place *place, struct error *error)
{
    (void)context, (void)error;
    if (place->is_device)
        announce_device(place->device);
    report_note("open as %s, by the %s route", place->device, place->route);
    sd_notifyf(0, "READY=1\nSTATUS=Open as %s, by the %s route", place->device, place->route);
    return 0;
}

static int serve(const struct settings *settings, struct error *error)
{
    const struct options *options = &settings->options;
    const struct attach_request request = {
        .name = settings->name,
        .mount_point = options->mount_point,
        .ready = announce,
    };
    enum target_access access = options->readonly ? TARGET_READ : TARGET_WRITE;
    auto_release(target_free) struct target *target = NULL;
    int result = attach_check(options, &request, error);
    if (result < 0 ||
        (result = target_open_described(&target, settings->image, options, access, error)) < 0 ||
        (result = service_unlock(target, settings, true, error)) < 0)
        return result;
    return attach_run(target, options, &request, error);
}

static int print_settings(const struct settings *settings, struct error *error)
{
    auto_free char *text = NULL;
    int result = config_format((const char *const *)settings->config->values, &text, error);
    char *rest = text;
    for (char *line; result == 0 && (line = strsep(&rest, "\n")) && *line;)
        report_line("%s", line);
    return result;
}

/* systemd starts this before the machine sleeps, and stops it afterwards. */
static int hold_for_sleep(struct error *error)
{
    sigset_t stop;
    process_stop_signals(&stop);
    sigprocmask(SIG_BLOCK, &stop, NULL);

    struct attach_pause *pause = NULL;
    int result = attach_quiesce_all(&pause, error);
    if (result < 0) /* What is paused stays so: the sleep goes ahead in any case. */
        report_warning("%s", error->message);
    sd_notify(0, "READY=1");
    while (sigwaitinfo(&stop, NULL) < 0)
        ;
    attach_resume_all(pause);
    return result;
}

/* systemd runs this whenever the service has ended. One that exited has cleared up for itself, and
 * what then bears its name is someone else's. */
static int clear(const char *name, struct error *error)
{
    const char *ending = getenv("EXIT_CODE");
    if (ending && strcmp(ending, "exited") == 0)
        return 0;
    auto_registry struct registry registry = { 0 };
    int result = attach_name_check(name, error);
    if (result < 0 || (result = registry_read(&registry, error)) < 0)
        return result;
    const struct record *record = registry_find(&registry, name);
    if (!record || record->supervised)
        return 0;
    report_warning("%s has failed: %s; what was not yet flushed is lost", name,
                   leftovers_reason(record));
    return leftovers_clear(record, true, error);
}

static int run(const struct options *options, struct error *error)
{
    const char *name = options->operands[0];
    if (!!name + options->sleep + !!options->generate != 1 ||
        options->check + options->clear > !!name)
        return error_set(error, EINVAL,
                         "give one of NAME, NAME --check, NAME --clear, --sleep and --generate");
    if (options->clear)
        return clear(name, error);
    if (options->sleep)
        return hold_for_sleep(error);
    if (options->generate)
        return generator_run(options->generate, error);

    auto_release(settings_free) struct settings *settings = NULL;
    int result = settings_load(&settings, name, NULL, error);
    if (result == 0)
        result = generator_check(settings, error);
    if (result == 0)
        result = options->check ? print_settings(settings, error) : serve(settings, error);
    if (result < 0 && !options->check)
        sd_notifyf(0, "STATUS=Failed\nERRNO=%d", -result);
    return result;
}

const struct verb verb_service = {
    .name = "service",
    .operands = "[NAME]",
    .summary = "what nbdcrypt@NAME.service runs; or check its configuration",
    .details =
        "Opens the volume that /etc/nbdcrypt/NAME.conf describes, and stays in the foreground\n"
        "until it is stopped. See nbdcrypt.conf(5).",
    .options = WITH(CHECK) | WITH(SLEEP) | WITH(CLEAR) | WITH(GENERATE),
    .run = run,
};
