#include "base/fd.h"
#include "daemon/attach/attach.h"
#include "daemon/attach/device.h"
#include "daemon/new_file.h"
#include "daemon/report.h"
#include "daemon/service/compose.h"
#include "daemon/service/generator.h"
#include "daemon/service/systemctl.h"
#include "daemon/service/unit_name.h"
#include "daemon/service/unlock.h"
#include "daemon/verb.h"

#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <time.h>

static const char preamble[] =
    "# See nbdcrypt.conf(5). After a change, run: systemctl daemon-reload\n";

static int refuse_taken(const char *name, const char *path, struct error *error)
{
    error_set(error, EBUSY, "%s is already enabled", name);
    return error_hint(error, -EBUSY, "edit %s, or first run: nbdcrypt disable %s", path, name);
}

static int check_request(const struct options *options, const char *path, struct error *error)
{
    if (options->key_file && strcmp(options->key_file, "-") == 0) {
        error_set(error, EINVAL, "a service cannot read its key from standard input");
        return error_hint(error, -EINVAL, "name a file, or leave --key-file out to be asked");
    }
    if (!!options->key_file + !!options->key_command + !!options->key_credential > 1)
        return error_set(error, EINVAL,
                         "give only one of --key-file, --key-command and --key-credential");
    if (options->mount_options && !options->mount_point)
        return error_set(error, EINVAL, "--options needs --mount");

    int result = settings_check_writable(error);
    if (result < 0)
        return result;
    if (access(path, F_OK) == 0)
        return refuse_taken(options->operands[1], path, error);
    if (systemctl_is_available() && systemctl("cat", "nbdcrypt@.service", true, error) < 0) {
        error_set(error, ENOENT, "systemd does not know nbdcrypt@.service");
        return error_hint(error, -ENOENT,
                          "install the package, or run: sudo meson install -C build");
    }
    return 0;
}

/* Try what the service will do, as far as that needs neither systemd nor a person. */
static int rehearse(const struct options *options, char **text, struct error *error)
{
    const char *name = options->operands[1];
    auto_release(target_free) struct target *target = NULL;
    auto_release(settings_free) struct settings *settings = NULL;
    int result = target_open_described(&target, options->operands[0], options, TARGET_READ, error);
    if (result < 0 || (result = compose_configuration(target, options, text, error)) < 0 ||
        (result = settings_load(&settings, name, *text, error)) < 0 ||
        (result = generator_check(settings, error)) < 0)
        return result;
    const struct attach_request request = { .name = name, .mount_point = options->mount_point };
    if (systemctl_is_available() && (result = attach_check(options, &request, error)) < 0)
        return result;
    return options->key_file || options->key_command
               ? service_unlock(target, settings, false, error)
               : 0;
}

/* The file appears whole or not at all, and never replaces another. A command or a URI may hold
 * a secret, so it is private. */
static int write_file(const char *name, const char *path, const char *text, struct error *error)
{
    auto_new_file struct new_file file = { 0 };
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

static int run(const struct options *options, struct error *error)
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
    if (!options->route || strcasecmp(options->route, "fuse") != 0)
        report_line(DEVICE_DIRECTORY "/%s", name);
    return 0;
}

const struct verb verb_enable = {
    .name = "enable",
    .operands = "IMAGE NAME",
    .summary = "open a volume now, at boot, and whenever its drive is plugged in",
    .details = "Writes /etc/nbdcrypt/NAME.conf and starts nbdcrypt@NAME.service. Without a source\n"
               "for the key, systemd asks for the passphrase at each start.\n\n"
               "  sudo nbdcrypt enable /dev/sda1 usb --key-file /root/usb.key --mount /mnt/usb",
    .options = WITH_VOLUME | WITH_SERVER | WITH(KEY_COMMAND) | WITH(KEY_CREDENTIAL) | WITH(MOUNT) |
               WITH(OPTIONS) | WITH(ROUTE),
    .run = run,
};
