#include "base/size.h"
#include "base/text.h"
#include "daemon/attach/footprint.h"
#include "daemon/attach/health.h"
#include "daemon/attach/leftovers.h"
#include "daemon/attach/registry.h"
#include "daemon/attach/route.h"
#include "daemon/report.h"
#include "daemon/verb.h"

#include <inttypes.h>

static bool is_served(const struct record *record)
{
    return record->supervised && !record->failure[0];
}

static const char *failure_of(const struct record *record)
{
    if (!is_served(record))
        return leftovers_reason(record);
    return record->trouble[0] ? record->trouble : NULL;
}

static const char *state_of(const struct record *record)
{
    if (failure_of(record))
        return "failed";
    return record->stalled ? "stalled" : record->ready ? "open" : "opening";
}

static void print_text(const struct record *record, const struct footprint *footprint)
{
    const char *failure = failure_of(record);
    report_field("name", "%s", record->name);
    report_field("state", "%s%s%s", state_of(record), failure ? ": " : "", failure ? failure : "");
    report_field("backing", "%s", record->backing);
    report_field("size", "%s in sectors of %" PRIu64 " bytes", size_text(record->size_bytes).text,
                 record->sector_bytes);
    report_field("cipher", "%s", record->cipher);
    report_field("kernel", "%s", record->kernel);
    report_field("engine", "%s%s", record->engine, record->direct ? ", direct I/O" : "");
    report_field("route", "%s (%s)", record->route, route_description(record->route));
    if (is_served(record) && record->node[0])
        report_field("device", "%s (%s)", record->device, record->node);
    else if (is_served(record))
        report_field("device", "%s", record->device);
    for (size_t i = 0; i < footprint->mount_count; i++)
        report_field("mounted on", "%s", mnt_fs_get_target(footprint->mounts[i]));
    if (footprint->mount_count == 0)
        report_field("mounted on", "nothing");
    report_field("access", "%s", record->readonly ? "read-only" : "read and write");
    report_field("discards", "%s", record->discards ? "on" : "off");
    if (record->restarts > 0)
        report_field("restarts", "%" PRIu64, record->restarts);
    if (record->failed_checks > 0)
        report_field("failed checks", "%" PRIu64, record->failed_checks);

    if (!is_served(record))
        report_hint("to clear up, run: nbdcrypt close --force %s", record->name);
    else if (failure)
        report_hint("save your work elsewhere, and then run: nbdcrypt close %s", record->name);
    else if (record->stalled)
        report_hint("it does not answer; to give up on it, run: nbdcrypt close --force %s",
                    record->name);
    if (record->failed_checks > 0)
        report_hint("data was damaged or changed; close %s, then run: nbdcrypt verify %s",
                    record->name,
                    record->words[0] ? record->words : shell_word(record->backing).text);
}

static struct json_object *to_json(const struct record *record, const struct footprint *footprint)
{
    bool served = is_served(record);
    struct json_object *mount_points = json_object_new_array();
    for (size_t i = 0; mount_points && i < footprint->mount_count; i++)
        json_object_array_add(mount_points,
                              report_json_text(mnt_fs_get_target(footprint->mounts[i])));

    const struct {
        const char *key;
        struct json_object *value;
    } members[] = {
        { "name", report_json_text(record->name) },
        { "state", report_json_text(state_of(record)) },
        { "failure", report_json_text(failure_of(record)) },
        { "backing", report_json_text(record->backing) },
        { "size", json_object_new_uint64(record->size_bytes) },
        { "sector_size", json_object_new_uint64(record->sector_bytes) },
        { "cipher", report_json_text(record->cipher) },
        { "kernel", report_json_text(record->kernel) },
        { "engine", report_json_text(record->engine) },
        { "direct", json_object_new_boolean(record->direct) },
        { "route", report_json_text(record->route) },
        { "connections", json_object_new_uint64(record->connections) },
        { "device", report_json_text(served && record->device[0] ? record->device : NULL) },
        { "mount_points", mount_points },
        { "readonly", json_object_new_boolean(record->readonly) },
        { "discards", json_object_new_boolean(record->discards) },
        { "restarts", json_object_new_uint64(record->restarts) },
        { "failed_checks", json_object_new_uint64(record->failed_checks) },
        { "pid", served ? json_object_new_uint64(record->pid) : NULL },
        { "server_pid", served ? json_object_new_uint64(record->server_pid) : NULL },
    };
    struct json_object *object = json_object_new_object();
    for (size_t i = 0; i < COUNT_OF(members); i++)
        if (!object || json_object_object_add(object, members[i].key, members[i].value) < 0)
            json_object_put(members[i].value);
    return object;
}

/* Returns whether there is still something to show. A volume that failed in an orderly way stays
 * until it is closed, so that its owner can learn why; so does a dead mount that is in use. */
static bool bring_up_to_date(struct record *record)
{
    if (record->supervised) {
        health_check(record);
        return true;
    }
    struct error ignored;
    if (record->failure[0] || leftovers_clear(record, false, &ignored) < 0)
        return true;
    if (record->backing[0])
        report_note("cleared up after %s: %s", record->name, leftovers_reason(record));
    return false;
}

/* Adds to the array, or prints if there is none. Returns how many volumes there were. */
static int show(struct record *records, size_t count, struct json_object *array,
                struct error *error)
{
    int shown = 0;
    for (size_t index = 0; index < count; index++) {
        struct record *record = &records[index];
        if (!bring_up_to_date(record))
            continue;
        auto_footprint struct footprint footprint = { 0 };
        int result = footprint_read(&footprint, record, error);
        if (result < 0)
            return result;
        if (array) {
            json_object_array_add(array, to_json(record, &footprint));
        } else {
            if (shown > 0)
                report_line("%s", "");
            print_text(record, &footprint);
        }
        shown++;
    }
    return shown;
}

static int show_json(struct record *records, size_t count, struct error *error)
{
    struct json_object *object = json_object_new_object(), *array = json_object_new_array();
    if (!object || !array || json_object_object_add(object, "volumes", array) < 0) {
        json_object_put(object);
        json_object_put(array);
        return error_no_memory(error);
    }
    int shown = show(records, count, array, error);
    if (shown < 0) {
        json_object_put(object);
        return shown;
    }
    int result = report_json(object, error);
    return result < 0 ? result : shown;
}

static int run(const struct options *options, struct error *error)
{
    const char *wanted = options->operands[0];
    auto_registry struct registry registry = { 0 };
    int result = registry_read(&registry, error);
    struct record *records = registry.records;
    if (result == 0 && wanted)
        result = registry_select(&registry, wanted, &records, error);
    if (result < 0)
        return result;

    size_t count = wanted ? 1 : registry.count;
    int shown =
        options->json ? show_json(records, count, error) : show(records, count, NULL, error);
    if (shown != 0)
        return MIN(shown, 0);
    if (wanted)
        return error_set(error, ENOENT, "%s is no longer open", wanted);
    if (!options->json)
        report_line("no volume is open");
    if (registry_hides_volumes())
        report_hint("to see those opened with sudo, use sudo");
    return 0;
}

const struct verb verb_status = {
    .name = "status",
    .operands = "[NAME]",
    .summary = "Show the open volumes",
    .details = "NAME may also be an image or a mount point; the exit code is 4 if it is not open.\n"
               "What a crash left behind is cleared away.",
    .options = WITH(JSON),
    .run = run,
};
