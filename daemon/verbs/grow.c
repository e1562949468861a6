/* The file grows first, then the header's size, then an authenticated volume's own record of it.
 * Each is enough for the next, so a run that is killed leaves a working volume, and can be
 * repeated. One that fails or is interrupted takes back the first two steps, unless the third has
 * begun. */
#include "base/size.h"
#include "daemon/interrupt.h"
#include "daemon/progress.h"
#include "daemon/report.h"
#include "daemon/target.h"
#include "daemon/verb.h"
#include "volume/luks/change.h"
#include "volume/volume.h"

struct growth {
    bool authenticated;
    uint64_t old_bytes; /* usable, like new_bytes */
    uint64_t new_bytes;
    uint64_t area_bytes;
    uint64_t room_bytes; /* from the data's start to the end of the store, as it will be */
    bool lengthen;
    uint64_t old_store_bytes;
    uint64_t old_area_bytes; /* as the header has it: 0 for "to the end" */
};

static int read_size_record(const struct target *target, uint64_t *bytes, struct error *error)
{
    struct volume_spec spec = target->spec;
    spec.readonly = true;
    auto_release(volume_free) struct volume *volume = NULL;
    int result = volume_open(&volume, target->data, &spec, target->key, NULL, error);
    if (result < 0)
        return error_prefix(error, result, "%s", target->name);
    *bytes = volume_size_bytes(volume);
    return 0;
}

/* Only its key can tell an authenticated volume's size. */
static int find_old_size(struct growth *growth, struct target *target,
                         const struct options *options, struct error *error)
{
    growth->old_bytes = target_usable_bytes(target);
    if (!growth->authenticated)
        return 0;
    return target_unlock(target, options, NULL, error)
               ?: read_size_record(target, &growth->old_bytes, error);
}

static int plan(struct growth *growth, const struct target *target, const struct options *options,
                struct error *error)
{
    const struct volume_spec *spec = &target->spec;
    int64_t store_bytes = store_size(target->data);
    if (store_bytes < 0)
        return error_system(error, (int)store_bytes, "cannot find the size");
    growth->old_store_bytes = store_bytes;
    growth->old_area_bytes = spec->area_bytes;
    growth->room_bytes = store_bytes - spec->offset_bytes;
    growth->area_bytes = round_down(growth->room_bytes, spec->sector_bytes);
    growth->new_bytes = growth->authenticated
                            ? auth_usable_bytes(growth->area_bytes, spec->sector_bytes)
                            : growth->area_bytes;
    uint64_t most_bytes = growth->new_bytes;
    if (options->given & WITH(SIZE)) {
        growth->new_bytes = round_up(options->size_bytes, spec->sector_bytes);
        growth->area_bytes = growth->authenticated
                                 ? auth_area_bytes(growth->new_bytes, spec->sector_bytes)
                                 : growth->new_bytes;
    }

    if (growth->new_bytes < growth->old_bytes) {
        error_set(error, EINVAL, "it has %s, and never shrinks to %s",
                  size_text(growth->old_bytes).text, size_text(growth->new_bytes).text);
        return error_hint(error, -EINVAL, "--size is the new usable size, not the amount to add");
    }
    if (growth->area_bytes < growth->new_bytes ||
        growth->area_bytes > INT64_MAX - spec->offset_bytes)
        return error_set(error, EINVAL, "--size is too large for any file or disk");
    if (growth->area_bytes <= growth->room_bytes)
        return 0;
    if (target->fd < 0 || target->is_device || options->partition) {
        error_set(error, ENOSPC, "it has room for only %s", size_text(most_bytes).text);
        return error_hint(error, -ENOSPC, "enlarge the partition or disk first");
    }
    growth->lengthen = true;
    growth->room_bytes = growth->area_bytes;
    return 0;
}

static int lengthen(struct target *target, const struct options *options, uint64_t bytes,
                    struct error *error)
{
    if (ftruncate(target->fd, (off_t)bytes) < 0 || fsync(target->fd) < 0) {
        int result =
            error_system(error, errno, "cannot make the file %s long", size_text(bytes).text);
        return error_hint(error, result, "its filesystem may limit files, as FAT does to 4 GiB");
    }
    return target_measure(target, options, error);
}

/* As format does, keep the size dynamic wherever the volume fills its store exactly. */
static int record_size(const struct growth *growth, struct target *target, struct error *error)
{
    uint64_t stored = growth->area_bytes == growth->room_bytes ? 0 : growth->area_bytes;
    if (stored == target->spec.area_bytes || luks_summary(target->luks)->version == 1)
        return 0;
    int result = luks_set_area_bytes(target->luks, target->header, stored, error);
    if (result == 0 && !growth->authenticated && growth->room_bytes % target->spec.sector_bytes)
        report_warning("%s does not end on a whole sector, so the volume has a fixed size; "
                       "cryptsetup before 2.7 will not open it unless it is resized",
                       target->name);
    return result;
}

static int shorten(const struct growth *growth, const struct target *target, struct error *error)
{
    if (growth->lengthen &&
        (ftruncate(target->fd, (off_t)growth->old_store_bytes) < 0 || fsync(target->fd) < 0))
        return error_system(error, errno, "cannot shorten the file again");
    return 0;
}

static bool means_full(int result)
{
    return result == -ENOSPC || result == -EDQUOT;
}

/* Space is freed first, because rewriting the header may need some. Meanwhile the header is true of
 * either length: that of a lengthened file says "to the end". */
static int take_back(const struct growth *growth, struct target *target,
                     const struct options *options, int cause, struct error *error)
{
    /* After any other failure, the disk may hold another size record than reading shows. */
    uint64_t recorded_bytes = 0;
    if ((cause != -ECANCELED && !means_full(cause)) ||
        read_size_record(target, &recorded_bytes, error) < 0 || recorded_bytes != growth->old_bytes)
        return cause;

    const struct volume_spec *spec = &target->spec;
    uint64_t used_bytes = auth_area_bytes(recorded_bytes, spec->sector_bytes);
    if (means_full(cause) && !target->is_device && used_bytes < growth->area_bytes)
        store_discard(target->data, growth->area_bytes - used_bytes,
                      spec->offset_bytes + used_bytes);
    int result = shorten(growth, target, error) ?: target_measure(target, options, error);
    if (result < 0 || luks_summary(target->luks)->spec.area_bytes == growth->old_area_bytes)
        return result;
    return luks_set_area_bytes(target->luks, target->header, growth->old_area_bytes, error);
}

static int extend_layout(const struct growth *growth, struct target *target,
                         const struct options *options, struct error *error)
{
    target->spec.area_bytes = growth->area_bytes;
    struct interruptible data = interruptible_over(target->data);
    struct progress_bar bar = progress_bar_start("growing");
    int result = auth_grow(&data.store, &target->spec, target->key, &bar.progress, error);
    progress_bar_clear(&bar);
    if (result == -ECANCELED)
        error_set(error, ECANCELED, "interrupted");
    if (result == 0)
        return 0;
    if (take_back(growth, target, options, result, &(struct error){ 0 }) == 0)
        return error_hint(error, result, "it still has %s usable, and its data is intact%s",
                          size_text(growth->old_bytes).text,
                          means_full(result) ? "; free some space, or give a smaller --size" : "");
    if (error->hint[0])
        return result;
    return error_hint(error, result,
                      "the data is intact, but info may show a size that it has not reached; to "
                      "finish, run: nbdcrypt grow %s",
                      target->words);
}

static int apply(const struct growth *growth, struct target *target, const struct options *options,
                 struct error *error)
{
    uint64_t store_bytes = target->spec.offset_bytes + growth->room_bytes;
    int result = growth->lengthen ? lengthen(target, options, store_bytes, error) : 0;
    if (result == 0 && (result = record_size(growth, target, error)) == 0)
        return growth->authenticated ? extend_layout(growth, target, options, error) : 0;
    if (shorten(growth, target, &(struct error){ 0 }) < 0)
        report_warning("%s may be longer than it was", target->name);
    return result;
}

static void tell(const struct growth *growth, const struct target *target,
                 const struct options *options)
{
    if (growth->new_bytes == growth->old_bytes) {
        report_line("%s has %s usable%s", target->name, size_text(growth->new_bytes).text,
                    options->given & WITH(SIZE) ? "" : ", which is all that there is room for");
        return;
    }
    report_line("Grew %s from %s to %s usable", target->name, size_text(growth->old_bytes).text,
                size_text(growth->new_bytes).text);
    report_hint("a filesystem inside keeps its size until you grow it too, as with resize2fs");
}

static int grow(const struct options *options, struct error *error)
{
    auto_release(target_free) struct target *target = NULL;
    int result =
        target_open_described(&target, options->operands[0], options, TARGET_RESHAPE, error);
    if (result < 0)
        return result;
    struct growth growth = { .authenticated = target_is_authenticated(target) };
    if ((result = find_old_size(&growth, target, options, error)) < 0)
        return result;
    interrupt_hold();
    result = plan(&growth, target, options, error) ?: apply(&growth, target, options, error);
    if (result < 0)
        error_prefix(error, result, "cannot grow %s", target->name);
    else
        tell(&growth, target, options);
    return interrupt_resume(result, error);
}

const struct verb verb_grow = {
    .name = "grow",
    .operands = "IMAGE",
    .summary = "enlarge a closed volume",
    .details =
        "With --size, lengthens an image file to that usable size. Without, takes up all of a\n"
        "file or partition that has grown. Only an authenticated volume asks for its key.",
    .options = WITH(SIZE) | WITH_PLACE | WITH_KEY,
    .run = grow,
};
