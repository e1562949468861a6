#include "daemon/attach/registry.h"
#include "daemon/options/settings.h"
#include "daemon/route/route.h"
#include "daemon/service/systemd.h"
#include "daemon/system/report.h"
#include "daemon/verbs/attach.h"
#include "daemon/verbs/verb.h"

#include <time.h>

static void announce(const struct record *record)
{
    report_note("opened %s by the %s route (%s)%s%s", record->name, record->route,
                route_of(record)->description, record->mount_point[0] ? ", on " : "",
                record->mount_point);
    report_line("%s", record->device);
}

static int open_here(const struct options *options, struct error *error)
{
    struct record record;
    int result = attach_in_background(&record, *options, options->image.name, error);
    if (result == 0)
        announce(&record);
    return result;
}

static int start_service(const char *name, struct error *error)
{
    struct unit_name unit = unit_of_volume(name);
    auto_clear(registry_clear) struct registry registry = { 0 };
    time_t began = time(NULL);
    struct record *record;
    if (systemctl("start", unit.text, false, error) < 0) {
        systemctl_show_log(unit.text, began);
        return error_set(error, EIO, "%s did not start", unit.text);
    }
    int result =
        registry_read(&registry, error) ?: registry_select(&registry, name, &record, error);
    if (result == 0)
        announce(record);
    return result;
}

/* Only the service has the volume's credential, and the units that wait for it. But it cannot take
 * what the command line adds. */
static int open_configured(const struct options *given, struct error *error)
{
    auto_release(settings_free) struct settings *settings = NULL;
    int result = settings_load(&settings, given->image.name, NULL, error);
    if (result < 0)
        return result == -EACCES ? error_hint(error, "run this with sudo") : result;
    struct options options = settings->options;
    bool is_changed = false;
    if (given->key.file)
        options.key = given->key;
    for (const struct option_row *row = option_rows; result == 0 && row->name; row++) {
        const char *value = given->given[row - option_rows];
        if (value && row->verbs) {
            result = option_set(&options, row, value, error);
            is_changed = true;
        }
    }
    if (result < 0)
        return result;
    if (!is_changed && systemctl_is_available())
        return start_service(settings->name, error);
    if (options.key.credential)
        return error_set(error, EINVAL,
                         "only the service of %s gets its credential" HINT
                         "give no other options, or give --key-file too",
                         settings->name);
    return open_here(&options, error);
}

static int run(const struct options *given, struct error *error)
{
    struct options options = *given;
    const char *name = options.operands[1];
    if (name && options.attach.name)
        return error_set(error, EINVAL, "give NAME or --name, and not both");
    int result = name ? option_set(&options, option_named("name"), name, error) : 0;
    if (result < 0)
        return result;
    return (settings_are_meant(options.image.name) ? open_configured : open_here)(&options, error);
}

const struct verb verb_open = {
    .name = "open",
    .operands = "IMAGE [NAME]",
    .summary = "attach a volume as a block device, and print its path",
    .details =
        "The device is /dev/nbdcrypt/NAME until `nbdcrypt close NAME`. Without root it is a\n"
        "regular file, which e2fsck, mkfs and dd take just as well. A NAME alone opens the\n"
        "volume that /etc/nbdcrypt/NAME.conf describes.",
    .run = run,
};
