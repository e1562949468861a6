/* The file grows first, then the header's size, then an authenticated volume's own record of it.
 * Each is enough for the next, so a run that is killed leaves a working volume, and can be
 * repeated. One that fails or is interrupted takes back the first two steps, unless the third has
 * begun. The filesystem follows last. */
#include "base/progress.h"
#include "base/size.h"
#include "daemon/image/space.h"
#include "daemon/key/unlock.h"
#include "daemon/system/interrupt.h"
#include "daemon/system/report.h"
#include "daemon/verbs/resize.h"
#include "daemon/verbs/verb.h"
#include "volume/auth/auth.h"
#include "volume/luks/change.h"
#include "volume/volume.h"

struct growth {
    bool authenticated;
    uint64_t old_bytes; /* usable, like new_bytes */
    uint64_t new_bytes;
    uint64_t area_bytes;
    uint64_t room_bytes; /* from the data's start to the end of the store, as it will be */
    bool lengthen;
    bool allocate;
    bool was_reserved;                   /* an image without holes */
    const struct filesystem *filesystem; /* to enlarge; or null */
};

static int read_size_record(const struct image *image, uint64_t *bytes, struct error *error)
{
    auto_release(volume_free) struct volume *volume = NULL;
    int result = image_open_volume(image, IMAGE_READONLY, &volume, error);
    if (result == 0)
        *bytes = volume_size_bytes(volume);
    return result;
}

/* Only its key can tell an authenticated volume's size. A filesystem needs the key too. */
static int find_old_size(struct growth *growth, struct image *image, const struct options *options,
                         struct error *error)
{
    growth->old_bytes = image_usable_bytes(image, &image->spec);
    if (!growth->authenticated && !options->resize_filesystem)
        return 0;
    int result = key_unlock(image, &options->key, NULL, error);
    return result < 0 || !growth->authenticated
               ? result
               : read_size_record(image, &growth->old_bytes, error);
}

static int plan(struct growth *growth, const struct image *image, const struct options *options,
                struct error *error)
{
    const struct volume_spec *spec = &image->spec;
    int64_t store_bytes = store_size(image->data.store);
    if (store_bytes < 0)
        return error_system(error, (int)store_bytes, "cannot find the size");
    growth->room_bytes = store_bytes - spec->offset_bytes;
    growth->area_bytes = round_down(growth->room_bytes, spec->sector_bytes);
    uint64_t most_bytes = volume_spec_usable_bytes(spec, growth->area_bytes);
    uint64_t wanted_bytes =
        options->size_bytes + (options_size_is_relative(options) ? growth->old_bytes : 0);
    growth->new_bytes = wanted_bytes ? round_up(wanted_bytes, spec->sector_bytes) : most_bytes;
    if (growth->new_bytes < growth->old_bytes)
        return error_set(error, EINVAL,
                         "it has %s, and never shrinks to %s" HINT
                         "--size is the new usable size; an amount to add begins with +",
                         size_text(growth->old_bytes).text, size_text(growth->new_bytes).text);
    if (options->size_bytes) {
        int64_t area_bytes = volume_spec_area_bytes(spec, growth->new_bytes, error);
        if (area_bytes < 0)
            return (int)area_bytes;
        growth->area_bytes = area_bytes;
    }
    if (growth->area_bytes <= growth->room_bytes)
        return 0;
    if (!place_is_resizable(&image->data))
        return error_set(error, ENOSPC,
                         "it has room for only %s" HINT "enlarge the partition or disk first",
                         size_text(most_bytes).text);
    growth->lengthen = true;
    growth->room_bytes = growth->area_bytes;
    return 0;
}

/* As format does, keep the size dynamic wherever the volume fills its store exactly. */
static int record_size(const struct growth *growth, struct image *image, struct error *error)
{
    uint64_t stored = growth->area_bytes == growth->room_bytes ? 0 : growth->area_bytes;
    if (stored == image->spec.area_bytes || luks_summary(image->luks)->version == 1)
        return 0;
    int result = luks_set_area_bytes(image->luks, image->header->store, stored, error);
    if (result == 0 && !growth->authenticated && growth->room_bytes % image->spec.sector_bytes)
        report_warning("%s does not end on a whole sector, so the volume has a fixed size; "
                       "cryptsetup before 2.7 will not open it unless it is resized",
                       image->data.name);
    return result;
}

static bool means_full(int result)
{
    return result == -ENOSPC || result == -EDQUOT;
}

/* Space is freed first, because rewriting the header may need some. Meanwhile the header is true of
 * either length: that of a lengthened file says "to the end". */
static int take_back(const struct growth *growth, struct image *image, int cause,
                     struct error *error)
{
    /* After any other failure, the disk may hold another size record than reading shows. */
    uint64_t recorded_bytes = 0;
    if ((cause != -ECANCELED && !means_full(cause)) ||
        read_size_record(image, &recorded_bytes, error) < 0 || recorded_bytes != growth->old_bytes)
        return cause;

    const struct volume_spec *spec = &image->spec;
    uint64_t used_bytes = auth_area_bytes(recorded_bytes, spec->sector_bytes);
    if (means_full(cause) && image->data.kind != PLACE_DISK && used_bytes < growth->area_bytes)
        store_discard(image->data.store, growth->area_bytes - used_bytes,
                      spec->offset_bytes + used_bytes);
    int result = place_shorten(&image->data, true) ?: place_measure(&image->data, error);
    if (result < 0 || luks_summary(image->luks)->spec.area_bytes == spec->area_bytes)
        return result;
    return luks_set_area_bytes(image->luks, image->header->store, spec->area_bytes, error);
}

static int extend_layout(const struct growth *growth, struct image *image, struct error *error)
{
    struct volume_spec spec = image->spec;
    spec.area_bytes = growth->area_bytes;
    struct interruptible data = interruptible_over(image->data.store);
    struct progress_bar bar = progress_bar_start("growing");
    int result = auth_grow(&data.base.store, &spec, image->key, &bar.progress, error);
    progress_bar_erase(&bar);
    if (result == -ECANCELED)
        error_set(error, ECANCELED, "interrupted");
    if (result == 0)
        return 0;
    if (take_back(growth, image, result, &(struct error){ 0 }) == 0)
        return error_hint(error, "it still has %s usable, and its data is intact%s",
                          size_text(growth->old_bytes).text,
                          means_full(result) ? "; free some space, or give a smaller --size" : "");
    if (error->hint[0])
        return result;
    return error_hint(error,
                      "the data is intact, but info may show a size that it has not reached; to "
                      "finish, run: nbdcrypt grow %s",
                      image->words);
}

static int apply(const struct growth *growth, struct image *image, struct error *error)
{
    uint64_t store_bytes = image->spec.offset_bytes + growth->room_bytes;
    int result = growth->lengthen ? place_resize(&image->data, store_bytes, true, error) : 0;
    if (result == 0 && growth->allocate)
        result = space_reserve(&image->data, image->spec.offset_bytes + growth->area_bytes, error);
    if (result == 0 && (result = record_size(growth, image, error)) == 0)
        return growth->authenticated ? extend_layout(growth, image, error) : 0;
    if (place_shorten(&image->data, true) < 0)
        report_warning("%s may be longer than it was", image->data.name);
    return result;
}

static void tell(const struct growth *growth, const struct image *image,
                 const struct options *options)
{
    bool grew = growth->new_bytes != growth->old_bytes;
    if (grew)
        report_done("Grew %s from %s to %s usable", image->data.name,
                    size_text(growth->old_bytes).text, size_text(growth->new_bytes).text);
    else
        report_done("%s has %s usable%s", image->data.name, size_text(growth->new_bytes).text,
                    options->size_bytes ? "" : ", which is all that there is room for");
    if (growth->allocate && image->data.kind == PLACE_FILE)
        report_done("All of its space is reserved");
    else if (growth->lengthen && growth->was_reserved)
        report_hint(
            "the new space is not reserved; for that, run: nbdcrypt grow %s --size %ju --allocate",
            image->words, (uintmax_t)growth->new_bytes);
    if (grew && !growth->filesystem)
        report_hint("a filesystem inside keeps its size; to enlarge it, run: nbdcrypt grow %s "
                    "--size %ju --resize-filesystem",
                    image->words, (uintmax_t)growth->new_bytes);
}

/* The hint has the size in full, since an amount to add would be added again. */
static int fill_volume(const struct growth *growth, struct image *image, struct error *error)
{
    int result = interrupt_check(error) ?: image_describe_quietly(image, error);
    image_unlock_header(image);
    if (result == 0 && (result = resize_run(image, growth->filesystem, error)) == 0) {
        report_done("Its %s filesystem fills it", growth->filesystem->type);
        return 0;
    }
    error_prefix(error, "cannot enlarge the filesystem in %s", image->data.name);
    return error_hint(error, "%sto finish, run: nbdcrypt grow %s --size %ju --resize-filesystem",
                      means_full(result) ? "free some space; then, " : "", image->words,
                      (uintmax_t)growth->new_bytes);
}

static int grow(const struct options *options, struct error *error)
{
    auto_release(image_free) struct image *image = NULL;
    int result = verb_open_image(&image, options, IMAGE_RESHAPE, error);
    if (result < 0)
        return result;
    struct growth growth = {
        .authenticated = volume_spec_is_authenticated(&image->spec),
        .allocate = options->allocate,
        .was_reserved = space_measure(&image->data, image->data.bytes).unreserved_bytes == 0,
    };
    if ((result = find_old_size(&growth, image, options, error)) < 0)
        return result;
    result = plan(&growth, image, options, error);
    if (result == 0 && options->resize_filesystem)
        result = resize_prepare(image, &growth.filesystem, error);
    interrupt_hold();
    if (result < 0 || (result = apply(&growth, image, error)) < 0)
        error_prefix(error, "cannot grow %s", image->data.name);
    else
        tell(&growth, image, options);
    if (result == 0 && growth.filesystem)
        result = fill_volume(&growth, image, error);
    return interrupt_resume(result, error);
}

const struct verb verb_grow = {
    .name = "grow",
    .operands = "IMAGE",
    .summary = "enlarge a closed volume",
    .details =
        "With --size, lengthens an image file to that usable size. Without, takes up all of a\n"
        "file or partition that has grown. Asks for the key only for an authenticated volume,\n"
        "or with --resize-filesystem.\n"
        "Example: nbdcrypt grow disk.img --size +500M --resize-filesystem",
    .run = grow,
};
