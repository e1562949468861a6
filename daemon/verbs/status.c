#include "base/size.h"
#include "base/text.h"
#include "daemon/attach/closing.h"
#include "daemon/attach/control.h"
#include "daemon/attach/registry.h"
#include "daemon/mount/footprint.h"
#include "daemon/route/route.h"
#include "daemon/system/report.h"
#include "daemon/verbs/verb.h"

static bool is_served(const struct record *record)
{
    return record->supervised && !record->failure[0];
}

static const char *failure_of(const struct record *record)
{
    if (!is_served(record))
        return closing_reason(record);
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
    report_field("kernel", "%s", record->simd_kernel);
    report_field("engine", "%s%s", record->engine, record->direct ? ", direct I/O" : "");
    report_field("route", "%s (%s)", record->route, route_of(record)->description);
    if (is_served(record) && record->node[0])
        report_field("device", "%s (%s)", record->device, record->node);
    else if (is_served(record))
        report_field("device", "%s", record->device);
    for (size_t i = 0; i < footprint->mount_count; i++)
        report_field("mounted on", "%s", mnt_fs_get_target(footprint->mounts[i]));
    if (footprint->mount_count == 0)
        report_field("mounted on", "nothing");
    if (record->closes_on_unmount)
        report_field("closes", "once it is unmounted");
    report_field("access", "%s", record->readonly ? "read-only" : "read and write");
    report_field("discards", "%s", record->discards ? "on" : "off");
    report_field("read", "%s", size_text(record->read_bytes).text);
    report_field("written", "%s", size_text(record->written_bytes).text);
    report_field("errors", "%" PRIu64, record->failed_requests);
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

static void add_json(struct json_object *object, const struct record *record,
                     const struct footprint *footprint)
{
    bool served = is_served(record);
    json_add_text(object, "name", record->name);
    json_add_text(object, "state", state_of(record));
    json_add_text(object, "failure", failure_of(record));
    json_add_text(object, "backing", record->backing);
    json_add_number(object, "size", record->size_bytes);
    json_add_number(object, "sector_size", record->sector_bytes);
    json_add_text(object, "cipher", record->cipher);
    json_add_text(object, "kernel", record->simd_kernel);
    json_add_text(object, "engine", record->engine);
    json_add_switch(object, "direct", record->direct);
    json_add_text(object, "route", record->route);
    json_add_number(object, "connections", record->connections);
    json_add_text(object, "device", served && record->device[0] ? record->device : NULL);
    struct json_object *mount_points = json_add_array(object, "mount_points");
    for (size_t i = 0; i < footprint->mount_count; i++)
        json_add_text(mount_points, NULL, mnt_fs_get_target(footprint->mounts[i]));
    json_add_switch(object, "readonly", record->readonly);
    json_add_switch(object, "discards", record->discards);
    json_add_switch(object, "auto_close", record->closes_on_unmount);
    json_add_number(object, "bytes_read", record->read_bytes);
    json_add_number(object, "bytes_written", record->written_bytes);
    json_add_number(object, "errors", record->failed_requests);
    json_add_number(object, "restarts", record->restarts);
    json_add_number(object, "failed_checks", record->failed_checks);
    json_add(object, "pid", served ? json_object_new_uint64(record->pid) : NULL);
    json_add(object, "server_pid", served ? json_object_new_uint64(record->server_pid) : NULL);
}

/* Returns whether there is still something to show. A volume that failed in an orderly way stays
 * until it is closed, so that its owner can learn why; so does a dead mount that is in use. */
static bool bring_up_to_date(struct record *record)
{
    if (record->supervised) {
        control_check_health(record);
        return true;
    }
    struct error ignored;
    if (record->failure[0] || closing_clear_up(record, false, &ignored) < 0)
        return true;
    if (record->backing[0])
        report_note("cleared up after %s: %s", record->name, closing_reason(record));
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
        auto_clear(footprint_clear) struct footprint footprint = { 0 };
        int result = footprint_read(&footprint, record, error);
        if (result < 0)
            return result;
        if (array) {
            add_json(json_add_object(array, NULL), record, &footprint);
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
    auto_release(json_object_put) struct json_object *object = json_object_new_object();
    struct json_object *array = json_add_array(object, "volumes");
    int shown = array ? show(records, count, array, error) : error_no_memory(error);
    return shown < 0 ? shown : report_json(object, error) ?: shown;
}

static int run(const struct options *options, struct error *error)
{
    const char *wanted = options->operands[0];
    auto_clear(registry_clear) struct registry registry = { 0 };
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
    .summary = "show the open volumes",
    .details = "NAME may also be an image or a mount point; the exit code is 4 if it is not open.\n"
               "What a crash left behind is cleared away.",
    .run = run,
};
