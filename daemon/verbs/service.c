#include "base/fd.h"
#include "config/config.h"
#include "daemon/attach/closing.h"
#include "daemon/attach/registry.h"
#include "daemon/attach/supervisor.h"
#include "daemon/key/unlock.h"
#include "daemon/options/settings.h"
#include "daemon/route/route.h"
#include "daemon/service/generator.h"
#include "daemon/service/sleep.h"
#include "daemon/service/udev.h"
#include "daemon/system/process.h"
#include "daemon/system/report.h"
#include "daemon/verbs/verb.h"

#include <signal.h>
#include <stdio.h>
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
    file_write_text(path, "change");
}

static int announce(void *context, const struct record *record, struct error *error)
{
    (void)context, (void)error;
    if (route_of(record)->makes_block_device)
        announce_device(record->device);
    report_note("open as %s, by the %s route", record->device, record->route);
    sd_notifyf(0, "READY=1\nSTATUS=Open as %s, by the %s route", record->device, record->route);
    return 0;
}

static int serve(const struct settings *settings, struct error *error)
{
    const struct options *options = &settings->options;
    struct attach_request request = options->attach;
    struct key_request key = options->key;
    request.ready = announce;
    key.patient = true;
    auto_release(image_free) struct image *image = NULL;
    int result = supervisor_check(&request, error);
    if (result < 0 || (result = verb_open_image(&image, options, IMAGE_WRITE, error)) < 0 ||
        (result = key_unlock(image, &key, NULL, error)) < 0)
        return result;
    return supervisor_run(image, &request, error);
}

static int print_settings(const struct settings *settings, struct error *error)
{
    auto_free char *text = NULL;
    int result = config_format(&settings->config, &text, error);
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

    int result = sleep_prepare(error);
    if (result < 0) /* What is paused stays so: the sleep goes ahead in any case. */
        report_warning("%s", error->message);
    sd_notify(0, "READY=1");
    while (sigwaitinfo(&stop, NULL) < 0)
        ;
    return result;
}

/* systemd runs this whenever the service has ended. One that exited has cleared up for itself, and
 * what then bears its name is someone else's. */
static int clear(const char *name, struct error *error)
{
    const char *ending = getenv("EXIT_CODE");
    if (ending && strcmp(ending, "exited") == 0)
        return 0;
    auto_clear(registry_clear) struct registry registry = { 0 };
    int result = record_name_check(name, error);
    if (result < 0 || (result = registry_read(&registry, error)) < 0)
        return result;
    const struct record *record = registry_find(&registry, name);
    if (!record || record->supervised)
        return 0;
    report_warning("%s has failed: %s; what was not yet flushed is lost", name,
                   closing_reason(record));
    return closing_clear_up(record, true, error);
}

static int run(const struct options *options, struct error *error)
{
    const char *name = options->operands[0];
    if (!!name + options->sleep + options->udev + !!options->generate != 1 ||
        options->check + options->clear > !!name)
        return error_set(
            error, EINVAL,
            "give one of NAME, NAME --check, NAME --clear, --sleep, --udev and --generate");
    if (options->clear)
        return clear(name, error);
    if (options->sleep)
        return hold_for_sleep(error);
    if (options->udev)
        return udev_drive_is_ours() ? 0 : error_exit_code(-ENOENT);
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
    .summary = "run a configured volume, as systemd does; or check its file",
    .details =
        "Opens the volume that /etc/nbdcrypt/NAME.conf describes, and stays in the foreground\n"
        "until it is stopped. See nbdcrypt.conf(5).",
    .run = run,
};
