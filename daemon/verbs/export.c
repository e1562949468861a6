#include "base/size.h"
#include "daemon/copy.h"
#include "daemon/output.h"
#include "daemon/report.h"
#include "daemon/verb.h"

static int export(const struct options *options, struct error *error)
{
    if (!options->to)
        return error_set(error, EINVAL, "export needs --to FILE, or --to - for a pipe");
    auto_free struct damage *damage = options->salvage ? calloc(1, sizeof *damage) : NULL;
    if (options->salvage && !damage)
        return error_no_memory(error);
    auto_release(target_free) struct target *target = NULL;
    auto_release(volume_free) struct volume *volume = NULL;
    __attribute__((cleanup(output_end))) struct output output = { .fd = -1 };
    int result = target_open_described(&target, options->operands[0], options, TARGET_READ, error);
    if (result < 0 || (result = output_check(&output, target, options, error)) < 0 ||
        (result = target_unlock(target, options, NULL, error)) < 0)
        return result;
    target->spec.salvage = options->salvage;
    if ((result = copy_open_volume(&volume, target, error)) < 0 ||
        (result = output_open(&output, volume_size_bytes(volume), error)) < 0)
        return result;

    result = copy_out(volume, target->spec.sector_bytes, output.fd, output.name, damage, error);
    if ((result == -EBADMSG || result == -EIO) && !damage)
        return error_hint(error, result, "to copy out all that is intact, add --salvage");
    if (result == -ENOSPC && output.replaces && output.path)
        return error_hint(error, result,
                          "the old %s is unchanged; replacing it takes room for both", output.name);
    /* Half a copy must not pass for a backup; but half a rescue may be all there is. */
    if (result < 0 && damage && !output.replaces && output_keep(&output, &(struct error){ 0 }) == 0)
        return error_hint(error, result, "%s holds what was read until then", output.name);
    if (result < 0 || (result = output_keep(&output, error)) < 0 || !damage ||
        !damage_found(damage))
        return result;
    damage_print(damage, report_note);
    if (damage->bytes == 0)
        return error_hint(error,
                          error_set(error, EBADMSG, "part of %s is unreadable", target->name),
                          "%s has every sector, and each passed its check", output.name);
    error_set(error, EBADMSG, "%s of %s could not be recovered", size_text(damage->bytes).text,
              target->name);
    return error_hint(error, -EBADMSG, "%s has zeroes there, and all the rest", output.name);
}

const struct verb verb_export = {
    .name = "export",
    .operands = "IMAGE",
    .summary = "decrypt the volume into a plaintext image",
    .details = "The new file is private to you, and appears only once it is whole.\n"
               "Example: nbdcrypt export disk.img --to plain.img",
    .options = WITH_VOLUME | WITH(TO) | WITH(SALVAGE) | WITH(READONLY) | WITH(FORCE),
    .run = export,
};
