#include "base/size.h"
#include "daemon/copy.h"
#include "daemon/report.h"
#include "daemon/verb.h"

static int print_json(const struct damage *damage, uint64_t size_bytes, struct error *error)
{
    struct json_object *report = json_object_new_object(), *ranges = json_object_new_array();
    for (size_t i = 0; i < damage->range_count; i++) {
        struct json_object *range = json_object_new_object();
        json_object_object_add(range, "offset", json_object_new_uint64(damage->ranges[i].offset));
        json_object_object_add(range, "length", json_object_new_uint64(damage->ranges[i].bytes));
        json_object_array_add(ranges, range);
    }
    json_object_object_add(report, "intact", json_object_new_boolean(!damage_found(damage)));
    json_object_object_add(report, "size", json_object_new_uint64(size_bytes));
    json_object_object_add(report, "damaged_bytes", json_object_new_uint64(damage->bytes));
    json_object_object_add(report, "damaged", ranges);
    json_object_object_add(report, "truncated", json_object_new_boolean(damage->truncated));
    json_object_object_add(report, "journal_unreadable",
                           json_object_new_boolean(damage->doubts.journal));
    json_object_object_add(report, "size_unreadable", json_object_new_boolean(damage->doubts.size));
    return report_json(report, error);
}

static int verify(const struct options *options, struct error *error)
{
    auto_release(target_free) struct target *target = NULL;
    /* Only the key can tell whether a header that denies authentication is lying. */
    int result =
        target_open_unlocked(&target, options->operands[0], options, TARGET_READ, NULL, error);
    if (result < 0)
        return result;
    auto_free struct damage *damage = calloc(1, sizeof *damage);
    auto_release(volume_free) struct volume *volume = NULL;
    if (!damage)
        return error_no_memory(error);
    target->spec.salvage = true;
    if ((result = copy_open_volume(&volume, target, error)) < 0)
        return result;
    if (!target_is_authenticated(target)) {
        error_set(error, ENOTSUP, "%s is not authenticated, so damage to it cannot be detected",
                  target->name);
        return error_hint(
            error, -ENOTSUP,
            "format --authenticated makes volumes that can be verified; fsck checks a filesystem");
    }
    if ((result = copy_out(volume, target->spec.sector_bytes, -1, NULL, damage, error)) < 0)
        return result;

    uint64_t size_bytes = volume_size_bytes(volume);
    if (options->json)
        result = print_json(damage, size_bytes, error);
    else if (!damage_found(damage))
        report_line("%s is intact: all %s passed", target->name, size_text(size_bytes).text);
    else
        damage_print(damage, report_line);
    if (result < 0 || !damage_found(damage))
        return result;
    if (damage->bytes == 0) {
        error_set(error, EBADMSG, "every sector of %s passed, but part of the image is unreadable",
                  target->name);
        return error_hint(error, -EBADMSG, "nbdcrypt export --salvage copies out all the sectors");
    }
    error_set(error, EBADMSG, "%s of %s is damaged", size_text(damage->bytes).text, target->name);
    return error_hint(error, -EBADMSG,
                      "nbdcrypt export --salvage copies out the rest; writing a "
                      "damaged sector whole heals it");
}

const struct verb verb_verify = {
    .name = "verify",
    .operands = "IMAGE",
    .summary = "check every sector of an authenticated volume",
    .details = "Lists the damaged byte ranges, and exits with 6 if there are any. Never writes.",
    .options = WITH_VOLUME | WITH(READONLY) | WITH(JSON),
    .run = verify,
};
