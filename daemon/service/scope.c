/* At shutdown the scope stops after sessions and ordinary services, and before systemd unmounts
 * local filesystems. The supervisor therefore does the unmounting itself, of whatever mounts the
 * volume has by then, and within its own time limit rather than a mount unit's 90 seconds. */
#include "daemon/service/scope.h"

#include "base/clock.h"
#include "daemon/attach/registry.h"
#include "daemon/service/systemd.h"
#include "daemon/system/mounts.h"
#include "daemon/system/report.h"

#include <libmount.h>
#include <signal.h>
#include <string.h>
#include <systemd/sd-bus.h>
#include <systemd/sd-daemon.h>
#include <systemd/sd-login.h>

#define SYSTEMD "org.freedesktop.systemd1"
#define SYSTEMD_PATH "/org/freedesktop/systemd1"
#define ENTER_PATIENCE_MS 25000
#define MAX_BENEATH 4 /* a mount and a volume, beneath the image and beneath its header */

/* A scope has no main process, so all its processes get the signal that stops it. fuse2fs and
 * ntfs-3g must outlive the unmount: this is a signal that they ignore. */
#define STOP_SIGNAL SIGURG

DEFINE_RELEASE(sd_bus *, sd_bus_flush_close_unref);
DEFINE_RELEASE(sd_bus_message *, sd_bus_message_unref);

struct scope {
    sd_bus *bus;
    const char *volume_name;
    struct unit_name unit;
    struct unit_name beneath[MAX_BENEATH]; /* what must outlast it */
    size_t beneath_count;
    bool needs_network;
};

/* systemd knows best: it goes by the filesystem's type and by _netdev. */
static bool is_after_network(sd_bus *bus, const char *unit)
{
    auto_free char *path = NULL;
    auto_free char **after = NULL;
    if (sd_bus_path_encode(SYSTEMD_PATH "/unit", unit, &path) < 0 ||
        sd_bus_get_property_strv(bus, SYSTEMD, path, SYSTEMD ".Unit", "After", NULL, &after) < 0)
        return false;
    bool found = false;
    for (char **other = after; other && *other; other++) {
        found |= strcmp(*other, "network.target") == 0;
        free(*other);
    }
    return found;
}

static void add_beneath(struct scope *scope, const char *unit)
{
    if (!unit[0])
        return;
    snprintf(scope->beneath[scope->beneath_count++].text, UNIT_NAME_BYTES, "%s", unit);
    scope->needs_network |= is_after_network(scope->bus, unit);
}

/* place is a device or a mount point, perhaps of another volume. */
static void add_volume_at(struct scope *scope, const char *place)
{
    auto_clear(registry_clear) struct registry registry = { 0 };
    auto_free char *unit = NULL;
    struct record *record;
    struct error ignored;
    if (registry_read(&registry, &ignored) == 0 &&
        registry_select(&registry, place, &record, &ignored) == 0 && record->supervised &&
        strcmp(record->backing, place) != 0 && sd_pid_get_unit((pid_t)record->pid, &unit) >= 0)
        add_beneath(scope, unit);
}

static void add_filesystem_of(struct scope *scope, const char *path)
{
    auto_release(mnt_unref_table) struct libmnt_table *mounts = mounts_read();
    struct libmnt_fs *mount =
        mounts ? mnt_table_find_mountpoint(mounts, path, MNT_ITER_BACKWARD) : NULL;
    /* The root filesystem outlasts every unit. */
    if (!mount || mnt_fs_streq_target(mount, "/"))
        return;
    add_beneath(scope, unit_of_path(mnt_fs_get_target(mount), "mount").text);
    add_volume_at(scope, mnt_fs_get_target(mount));
}

static int append_unit(sd_bus_message *call, const char *relation, const char *unit)
{
    return sd_bus_message_append(call, "(sv)", relation, "as", 1, unit);
}

static int append_order(sd_bus_message *call, const struct scope *scope)
{
    /* Ordinary services stop before sysinit.target. So does the network, hence the exception. */
    int result = scope->needs_network
                     ? sd_bus_message_append(call, "(sv)", "After", "as", 2, "network.target",
                                             "network-online.target")
                     : append_unit(call, "Before", "sysinit.target");
    if (result >= 0)
        result = sd_bus_message_append(call, "(sv)(sv)(sv)(sv)", "DefaultDependencies", "b", 0,
                                       "Conflicts", "as", 1, "umount.target", "Before", "as", 2,
                                       "umount.target", "remote-fs.target", "After", "as", 1,
                                       "local-fs.target");
    for (size_t i = 0; result >= 0 && i < scope->beneath_count; i++)
        result = append_unit(call, "After", scope->beneath[i].text);
    return result;
}

static int append_settings(sd_bus_message *call, const struct scope *scope)
{
    char description[RECORD_NAME_MAX + 32];
    snprintf(description, sizeof description, "Encrypted volume %s", scope->volume_name);
    /* Process 0 is the caller, in whatever PID namespace. */
    /* clang-format off */
    return sd_bus_message_append(call, "(sv)(sv)(sv)(sv)(sv)(sv)",
                                 "Description", "s", description,
                                 "PIDs", "au", 1, 0,
                                 "Slice", "s", "system.slice",
                                 "CollectMode", "s", "inactive-or-failed",
                                 "KillSignal", "i", STOP_SIGNAL,
                                 "TimeoutStopUSec", "t", UNIT_STOP_MINUTES * UINT64_C(60000000));
    /* clang-format on */
}

static int request(const struct scope *scope, bool with_oom_policy, sd_bus_error *refusal)
{
    auto_release(sd_bus_message_unref) sd_bus_message *call = NULL;
    int result = sd_bus_message_new_method_call(scope->bus, &call, SYSTEMD, SYSTEMD_PATH,
                                                SYSTEMD ".Manager", "StartTransientUnit");
    /* The order is for stopping. During the boot, waiting for it could mean waiting for us. */
    if (result < 0 ||
        (result = sd_bus_message_append(call, "ss", scope->unit.text, "ignore-dependencies")) < 0 ||
        (result = sd_bus_message_open_container(call, 'a', "(sv)")) < 0 ||
        (result = append_settings(call, scope)) < 0 || (result = append_order(call, scope)) < 0 ||
        (with_oom_policy &&
         (result = sd_bus_message_append(call, "(sv)", "OOMPolicy", "s", "continue")) < 0) ||
        (result = sd_bus_message_close_container(call)) < 0 ||
        (result = sd_bus_message_append(call, "a(sa(sv))", 0)) < 0)
        return result;
    return sd_bus_call(scope->bus, call, 0, refusal, NULL);
}

static bool is_inside(const struct scope *scope)
{
    auto_free char *unit = NULL;
    return sd_pid_get_unit(0, &unit) >= 0 && strcmp(unit, scope->unit.text) == 0;
}

static int start(const struct scope *scope, struct error *error)
{
    auto_clear(sd_bus_error_free) sd_bus_error refusal = SD_BUS_ERROR_NULL;
    int result = request(scope, true, &refusal);
    /* Before systemd 253, a scope has no such setting and needs none. */
    if (sd_bus_error_has_name(&refusal, SD_BUS_ERROR_PROPERTY_READ_ONLY)) {
        sd_bus_error_free(&refusal);
        result = request(scope, false, &refusal);
    }
    if (result < 0)
        return error_set(error, -result, "%s", refusal.message ?: strerror(-result));

    struct deadline deadline = deadline_in(ENTER_PATIENCE_MS);
    while (!is_inside(scope))
        if (!deadline_pause(&deadline))
            return error_set(error, ETIMEDOUT, "%s did not start", scope->unit.text);
    return 0;
}

/* Such a service is there to hold what its command leaves behind, and would end without it. */
static bool is_in_forking_service(sd_bus *bus)
{
    auto_free char *type = NULL;
    return sd_bus_get_property_string(bus, SYSTEMD, SYSTEMD_PATH "/unit/self", SYSTEMD ".Service",
                                      "Type", NULL, &type) >= 0 &&
           strcmp(type, "forking") == 0;
}

bool scope_is_mount_unit(void)
{
    auto_free char *unit = NULL;
    return sd_pid_get_unit(0, &unit) >= 0 && strcmp(strrchr(unit, '.') ?: "", ".mount") == 0;
}

static void on_stop_signal(int number)
{
    (void)number;
    kill(getpid(), SIGTERM);
}

static int enter(const char *name, const struct image *image, struct error *error)
{
    auto_release(sd_bus_flush_close_unref) sd_bus *bus = NULL;
    int result = sd_bus_open_system(&bus);
    if (result < 0)
        return error_system(error, result, "cannot reach the system bus");
    if (is_in_forking_service(bus))
        return 0;

    struct scope scope = { .bus = bus, .volume_name = name, .unit = unit_of_scope(name, getpid()) };
    if (image->data.kind == PLACE_REMOTE)
        scope.needs_network = true;
    else if (image->data.kind == PLACE_DISK)
        add_volume_at(&scope, image->data.path);
    else
        add_filesystem_of(&scope, image->data.path);
    if (image->is_detached)
        add_filesystem_of(&scope, image->header->path);

    const struct sigaction action = { .sa_handler = on_stop_signal, .sa_flags = SA_RESTART };
    sigaction(STOP_SIGNAL, &action, NULL);
    return start(&scope, error);
}

void scope_enter(const char *name, const struct image *image)
{
    struct error error;
    if (geteuid() != 0 || sd_booted() <= 0 || scope_is_mount_unit() ||
        enter(name, image, &error) == 0)
        return;
    report_warning("systemd gave %s no unit of its own: %s", name, error.message);
    report_hint("close it before you log out, suspend or shut down; or use: nbdcrypt enable");
}
