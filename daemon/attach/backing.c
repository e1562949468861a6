#include "daemon/attach/backing.h"

#include "base/size.h"
#include "daemon/attach/mount_point.h"

#include <blkid.h>
#include <string.h>

DEFINE_RELEASE(blkid_probe, blkid_free_probe);

static const char *value_of(blkid_probe probe, const char *name)
{
    const char *value = "";
    blkid_probe_lookup_value(probe, name, &value, NULL);
    return value;
}

/* What the disk itself tells. */
static void identify(struct record *record)
{
    record->backing_id = file_id_of_path(record->backing);
    auto_release(blkid_free_probe) blkid_probe probe =
        blkid_new_probe_from_filename(record->backing);
    if (!probe)
        return;
    blkid_probe_enable_partitions(probe, true);
    blkid_probe_set_partitions_flags(probe, BLKID_PARTS_ENTRY_DETAILS);
    blkid_do_fullprobe(probe);
    RECORD_SET(record->uuid, value_of(probe, "UUID"));
    RECORD_SET(record->label, value_of(probe, "LABEL"));
    RECORD_SET(record->partition_uuid, value_of(probe, "PART_ENTRY_UUID"));
    RECORD_SET(record->partition_label, value_of(probe, "PART_ENTRY_NAME"));
}

void backing_describe(struct record *record, const struct target *target,
                      const struct options *options)
{
    RECORD_SET(record->backing, target->path);
    identify(record);

    char link[32];
    snprintf(link, sizeof link, "/proc/self/fd/%d", target->header_fd);
    auto_free char *header = realpath(link, NULL);
    auto_free char *title = target_name(target->path, options->partition);
    auto_free char *words = target_words(target->path, options->partition, header);
    RECORD_SET(record->title, title ?: target->name);
    RECORD_SET(record->words, words ?: target->words);
}

static bool has_tag(const struct record *record, const char *text)
{
    const struct {
        const char *name, *value;
        int (*compare)(const char *, const char *);
    } tags[] = {
        { "UUID", record->uuid, strcasecmp },
        { "LABEL", record->label, strcmp },
        { "PARTUUID", record->partition_uuid, strcasecmp },
        { "PARTLABEL", record->partition_label, strcmp },
    };
    auto_free char *name = NULL, *value = NULL;
    if (blkid_parse_tag_string(text, &name, &value) < 0)
        return false;
    for (size_t i = 0; i < COUNT_OF(tags); i++)
        if (strcmp(name, tags[i].name) == 0)
            return tags[i].value[0] && tags[i].compare(value, tags[i].value) == 0;
    return false;
}

bool backing_is(struct record *record, const char *image)
{
    char path[PATH_MAX];
    if (!record->backing[0])
        return false;
    if (record->supervised && !record->backing_id.device)
        identify(record);
    auto_free char *address = address_is(image) ? address_absolute(image) : NULL;
    if (strcmp(address ?: image, record->backing) == 0 || has_tag(record, image))
        return true;
    /* The number of a dead volume's disk may have gone to another. */
    return mount_point_resolve(path, image) == 0 &&
           (strcmp(path, record->backing) == 0 ||
            (record->supervised && file_id_equal(file_id_of_path(path), record->backing_id)));
}
