#include "daemon/image/around.h"

#include "base/size.h"
#include "base/text.h"
#include "daemon/image/content.h"
#include "daemon/image/wrapping.h"
#include "daemon/system/report.h"

#include <string.h>

#define MAX_EXAMINED_PARTITIONS 16 /* each may cost a slow server 2 MiB */

static int hint_at_assembly(const struct place *place, const struct contents *contents,
                            struct error *error)
{
    if (place->kind == PLACE_REMOTE)
        return error_hint(error, "assemble it on the machine that has it, or copy it to a file and "
                                 "name that");
    if (place->kind == PLACE_DISK && place->table_sector_bytes == probe_sector_bytes(place))
        return error_hint(error, "name the partition's own device, which lsblk lists");
    struct steps steps = { "" };
    struct shell_word device = shell_word(place->path);
    const struct partition part = { place->partition, place->offset, place->bytes };
    if (place->kind == PLACE_FILE || place->partition)
        TEXT_COPY(device.text,
                  steps_add_loop(&steps, place->path, place->partition ? &part : NULL, false));
    const char *wanted = steps_add_assembly(&steps, contents, device.text);
    return error_hint(error, "if the volume is inside, run: %s; then name %s%s", steps.text, wanted,
                      strcmp(contents->type, "linux_raid_member") == 0 ? ", with --readonly" : "");
}

static int hint_at_partitions(const struct place *place, struct error *error)
{
    struct partitions partitions;
    struct table_reading table = content_table_reading(place, probe_sector_bytes(place));
    probe_partitions(place, content_table_telling(table), &partitions, &(struct error){ 0 });
    char choices[sizeof error->hint] = "";
    for (size_t i = 0; i < MIN(partitions.count, MAX_EXAMINED_PARTITIONS); i++) {
        const struct contents contents = content_in(place, &partitions.list[i]);
        if (contents.is_luks || steps_can_assemble(&contents))
            text_append(choices, sizeof choices, "%s --partition %u for %s",
                        choices[0] ? ", or" : "add", partitions.list[i].number, contents.name);
    }
    return error_hint(error, "%s",
                      choices[0]
                          ? choices
                          : "name the partition that holds the volume, or add --partition NUMBER");
}

int around_refuse(const struct place *place, struct error *error)
{
    struct contents contents;
    int result = wrapping_refuse(place, error);
    if (result < 0 || probe_signatures(place, &contents, &(struct error){ 0 }) < 0 ||
        contents.signature_count == 0 || contents.is_luks)
        return result;
    result = error_set(error, EMEDIUMTYPE, "not a LUKS volume: it holds %s" HINT "check the path",
                       contents.name);
    if (steps_can_assemble(&contents))
        return hint_at_assembly(place, &contents, error);
    return contents.is_partitioned && !place->partition ? hint_at_partitions(place, error) : result;
}

/* Some arrays keep their superblock at the end, so a member starts as the array does. */
void around_warn(const struct place *place, bool has_header)
{
    if (place->kind == PLACE_REMOTE) /* too slow for a warning */
        return;
    const struct wrapping *wrapping = has_header ? NULL : wrapping_of(place);
    const struct contents contents = content_at(place, 0);
    struct error found = { 0 };
    if (wrapping)
        wrapping_refuse(place, &found);
    else if (steps_can_assemble(&contents))
        hint_at_assembly(place, &contents, &found);
    else
        return;
    report_warning("%s seems to be %s: used as it is, it may read wrongly, and writing may ruin it",
                   place->name, wrapping ? wrapping->name : contents.name);
    report_hint("%s", found.hint);
}

static int hint_at_range(const struct place *place, const struct partition *part,
                         struct error *error)
{
    if (place->kind == PLACE_REMOTE)
        return error_hint(error, "if that is right, have its server offer that partition alone");
    struct steps steps = { "" };
    const char *device = steps_add_loop(&steps, place->path, part, false);
    return error_hint(error, "if that is right, run: %s; then name %s, without --partition",
                      steps.text, device);
}

void around_warn_of_table(const struct place *place, uint32_t likely_bytes,
                          const struct partition *there)
{
    struct error found = { 0 };
    hint_at_range(place, there, &found);
    report_warning("%s: its MBR is read with the disk's own %u-byte sectors, but may be made for "
                   "%u-byte sectors",
                   place->name, place->table_sector_bytes, likely_bytes);
    report_hint("%s", found.hint);
}

int around_refuse_guess(const struct place *place, struct error *error)
{
    error_set(error, EINVAL,
              "%s: its MBR seems to be made for %u-byte sectors, but does not say, and nothing is "
              "written on a guess",
              place->name, place->table_sector_bytes);
    hint_at_range(place, &(struct partition){ place->partition, place->offset, place->bytes },
                  error);
    text_append(error->hint, sizeof error->hint,
                ". If not, name the partition's own device, which for a file "
                "losetup --partscan makes");
    return error->result;
}
