/* Writing a volume's configuration and starting its service; and the reverse. */
#include "base/fd.h"
#include "daemon/attach/closing.h"
#include "daemon/attach/supervisor.h"
#include "daemon/image/probe.h"
#include "daemon/key/unlock.h"
#include "daemon/options/settings.h"
#include "daemon/route/route.h"
#include "daemon/service/generator.h"
#include "daemon/service/systemd.h"
#include "daemon/system/new_file.h"
#include "daemon/system/report.h"
#include "daemon/verbs/verb.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

static const char preamble[] =
    "# See nbdcrypt.conf(5). After a change, run: systemctl daemon-reload\n";

static int refuse_taken(const char *name, const char *path, struct error *error)
{
    return error_set(error, EBUSY,
                     "%s is already enabled" HINT "edit %s, or first run: nbdcrypt disable %s",
                     name, path, name);
}

static int check_request(const struct options *options, const char *path, struct error *error)
{
    if (options->key.file && strcmp(options->key.file, "-") == 0)
        return error_set(error, EINVAL,
                         "a service cannot read its key from standard input" HINT
                         "name a file, or leave --key-file out to be asked");
    if (!!options->key.file + !!options->key.command + !!options->key.credential > 1)
        return error_set(error, EINVAL,
                         "give only one of --key-file, --key-command and --key-credential");
    if (options->attach.mounting.options && !options->attach.mounting.point)
        return error_set(error, EINVAL, "--options needs --mount");

    int result = settings_check_writable(error);
    if (result < 0)
        return result;
    if (access(path, F_OK) == 0)
        return refuse_taken(options->operands[1], path, error);
    if (systemctl_is_available() && systemctl("cat", "nbdcrypt@.service", true, error) < 0)
        return error_set(error, ENOENT,
                         "systemd does not know nbdcrypt@.service" HINT
                         "install the package, or run: sudo meson install -C build");
    return 0;
}

/* Try what the service will do, as far as that needs neither systemd nor a person. */
static int rehearse(const struct options *options, char **text, struct error *error)
{
    const char *name = options->operands[1];
    auto_release(image_free) struct image *image = NULL;
    auto_release(settings_free) struct settings *settings = NULL;
    int result = verb_open_image(&image, options, IMAGE_READ, error);
    if (result < 0 || (result = settings_compose(image, options, text, error)) < 0 ||
        (result = settings_load(&settings, name, *text, error)) < 0 ||
        (result = generator_check(settings, error)) < 0)
        return result;
    struct attach_request request = options->attach;
    request.name = name;
    if (systemctl_is_available() && (result = supervisor_check(&request, error)) < 0)
        return result;
    const struct key_request *key = &settings->options.key;
    return key->file || key->command ? key_unlock(image, key, NULL, error) : 0;
}

/* The file appears whole or not at all, and never replaces another. A command or a URI may hold
 * a secret, so it is private. */
static int write_file(const char *name, const char *path, const char *text, struct error *error)
{
    auto_clear(new_file_clear) struct new_file file = { 0 };
    int result = new_file_start(&file, path, false, error);
    if (result == 0) {
        result = fd_write_all(file.fd, preamble, strlen(preamble))
                     ?: fd_write_all(file.fd, text, strlen(text));
        if (result < 0)
            return error_system(error, result, "cannot write %s", path);
        result = new_file_keep(&file, error);
    }
    return result == -EEXIST ? refuse_taken(name, path, error) : result;
}

static int start(const char *name, const char *path, struct error *error)
{
    struct unit_name unit = unit_of_volume(name);
    time_t began = time(NULL);
    if (systemctl("daemon-reload", NULL, false, error) == 0 &&
        systemctl("start", unit.text, false, error) == 0)
        return 0;

    systemctl_show_log(unit.text, began);
    unlink(path);
    file_sync_entry(path);
    systemctl("stop", unit.text, true, error);
    systemctl("reset-failed", unit.text, true, error);
    systemctl("daemon-reload", NULL, true, error);
    return error_set(error, EIO, "%s did not start, so it is not enabled", unit.text);
}

static int enable(const struct options *options, struct error *error)
{
    const char *name = options->operands[1];
    auto_free char *path = NULL, *text = NULL;
    int result = settings_path(name, &path, error);
    if (result < 0 || (result = check_request(options, path, error)) < 0 ||
        (result = rehearse(options, &text, error)) < 0 ||
        (result = write_file(name, path, text, error)) < 0)
        return result;

    if (!systemctl_is_available()) {
        report_note("wrote %s, but no running systemd reads it, so nothing was started", path);
        report_hint("to run it under another supervisor: nbdcrypt service %s", name);
        return 0;
    }
    if ((result = start(name, path, error)) < 0)
        return result;
    report_note("wrote %s and started %s", path, unit_of_volume(name).text);
    const struct route *route = route_named(options->attach.route);
    if (!route || route->makes_block_device)
        report_line(DEVICE_DIRECTORY "/%s", name);
    return 0;
}

/* systemd would cut a busy volume's users off, where close names them and refuses. */
static int stop(const char *name, struct error *error)
{
    struct unit_name unit = unit_of_volume(name);
    bool is_active = systemctl("is-active", unit.text, true, error) == 0;
    return (is_active ? closing_run_named(name, false, error) : 0)
               ?: systemctl("stop", unit.text, false, error);
}

static int disable(const struct options *options, struct error *error)
{
    const char *name = options->operands[0];
    auto_free char *path = NULL;
    int result = settings_path(name, &path, error);
    if (result < 0)
        return result;
    struct stat status;
    if (lstat(path, &status) < 0 && errno == ENOENT)
        return error_set(error, ENOENT, "%s is not enabled: there is no %s", name, path);
    if ((result = settings_check_writable(error)) < 0)
        return result;

    bool managed = systemctl_is_available();
    if (managed && (result = stop(name, error)) < 0)
        return result;

    /* The file may be the only record of how to open a plain volume, or of where its header is. */
    char kept[PATH_MAX];
    snprintf(kept, sizeof kept, "%s.disabled", path);
    result = rename(path, kept) < 0 ? -errno : file_sync_entry(kept);
    if (result < 0)
        return error_system(error, result, "cannot rename %s", path);
    report_note("disabled %s; its settings are kept in %s", name, kept);
    if (!managed)
        return 0;
    systemctl("reset-failed", unit_of_volume(name).text, true, error);
    return systemctl("daemon-reload", NULL, false, error);
}

const struct verb verb_enable = {
    .name = "enable",
    .operands = "IMAGE NAME",
    .summary = "open a volume now, at boot, and whenever its drive is plugged in",
    .details = "Writes /etc/nbdcrypt/NAME.conf and starts nbdcrypt@NAME.service. Without a source\n"
               "for the key, systemd asks for the passphrase at each start.\n\n"
               "  sudo nbdcrypt enable /dev/sda1 usb --key-file /root/usb.key --mount /mnt/usb",
    .run = enable,
};

const struct verb verb_disable = {
    .name = "disable",
    .operands = "NAME",
    .summary = "close a volume's service, and no longer start it",
    .details = "The volume and its key file are not touched.",
    .run = disable,
};
