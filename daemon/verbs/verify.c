#include "base/size.h"
#include "daemon/image/copy.h"
#include "daemon/key/unlock.h"
#include "daemon/system/report.h"
#include "daemon/verbs/verb.h"
#include "volume/volume.h"

static int print_json(const struct damage *damage, uint64_t size_bytes, struct error *error)
{
    auto_release(json_object_put) struct json_object *report = json_object_new_object();
    json_add_switch(report, "intact", !damage_found(damage));
    json_add_number(report, "size", size_bytes);
    damage_add_json(damage, report);
    return report_json(report, error);
}

static int verify(const struct options *options, struct error *error)
{
    auto_release(image_free) struct image *image = NULL;
    /* Only the key can tell whether a header that denies authentication is lying. */
    int result = verb_open_image(&image, options, IMAGE_READ, error);
    if (result < 0 || (result = key_unlock(image, &options->key, NULL, error)) < 0)
        return result;
    auto_free struct damage *damage = calloc(1, sizeof *damage);
    auto_release(volume_free) struct volume *volume = NULL;
    if (!damage)
        return error_no_memory(error);
    if ((result = image_open_volume(image, IMAGE_SALVAGE, &volume, error)) < 0)
        return result;
    if (!volume_spec_is_authenticated(&image->spec))
        return error_set(
            error, ENOTSUP,
            "%s is not authenticated, so damage to it cannot be detected" HINT
            "format --authenticated makes volumes that can be verified; for the header and "
            "the filesystem, run: nbdcrypt check %s",
            image->data.name, image->words);
    if ((result = copy_out(volume, image->spec.sector_bytes, -1, NULL, damage, error)) < 0)
        return result;

    uint64_t size_bytes = volume_size_bytes(volume);
    if (options->json)
        result = print_json(damage, size_bytes, error);
    else if (!damage_found(damage))
        report_done("%s is intact: all %s passed", image->data.name, size_text(size_bytes).text);
    else
        damage_print(damage, stdout, "");
    if (result < 0 || !damage_found(damage))
        return result;
    if (damage->bytes == 0)
        return error_set(error, EBADMSG,
                         "every sector of %s passed, but part of the image is unreadable" HINT
                         "nbdcrypt export --salvage copies out all the sectors",
                         image->data.name);
    return error_set(error, EBADMSG,
                     "%s of %s is damaged" HINT
                     "nbdcrypt export --salvage copies out the rest; writing a "
                     "damaged sector whole heals it",
                     size_text(damage->bytes).text, image->data.name);
}

const struct verb verb_verify = {
    .name = "verify",
    .operands = "IMAGE",
    .summary = "check every sector of an authenticated volume",
    .details = "Lists the damaged byte ranges, and exits with 6 if there are any. Never writes.",
    .run = verify,
};
