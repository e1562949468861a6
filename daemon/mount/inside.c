#include "daemon/mount/inside.h"

#include "base/fd.h"
#include "base/size.h"
#include "base/text.h"
#include "daemon/image/content.h"
#include "daemon/image/image.h"
#include "daemon/image/wrapping.h"
#include "daemon/mount/mount.h"
#include "daemon/route/device.h"
#include "daemon/route/route.h"
#include "daemon/system/report.h"

#include <fcntl.h>
#include <string.h>

/* The way from a volume to its files, as it is worked out. */
struct way {
    const struct record *record;
    bool is_open; /* when the user sets out */
    struct place place;
    bool is_foreign; /* its table is for another sector size, so Linux misreads it */
    const struct partition *partition; /* the one that the way leads into, if any */
    struct shell_word directory;
    char options[40]; /* for any mount on the way: " --options nosuid,nodev", or empty */

    struct steps steps;
    char device[sizeof((struct record){ 0 }).device]; /* the volume's, once those are taken */
};

static bool is_block_device(const struct way *way)
{
    return route_of(way->record)->makes_block_device;
}

/* The first steps: have the volume open, and on a block device if that is needed. */
static void add_opening(struct way *way, bool needs_block_device)
{
    const struct record *record = way->record;
    bool changes_route = needs_block_device && !is_block_device(way);
    TEXT_COPY(way->device, record->device);
    if (changes_route)
        snprintf(way->device, sizeof way->device, DEVICE_DIRECTORY "/%s", record->name);
    if (way->is_open && !changes_route)
        return;
    if (way->is_open)
        steps_add(&way->steps, "%snbdcrypt close %s", process_sudo(), record->name);
    /* Root would get a better route, and with it another path. */
    bool names_route = !changes_route && !is_block_device(way) && process_is_privileged();
    steps_add(&way->steps, "%snbdcrypt open %s %s%s%s", changes_route ? "sudo " : process_sudo(),
              record->words, record->name, record->readonly ? " --readonly" : "",
              names_route ? " --route fuse" : "");
}

/* Returns the word for a block device of the partition, or else of the whole. */
static struct shell_word add_block_device(struct way *way)
{
    struct shell_word word;
    add_opening(way, true);
    if (!way->partition)
        return shell_word(way->device);
    TEXT_COPY(word.text,
              way->is_foreign
                  ? steps_add_loop(&way->steps, way->device, way->partition, way->record->readonly)
                  : device_partition_path(way->record->name, way->partition->number).text);
    return word;
}

static void add_mount(struct way *way, const struct contents *contents)
{
    const char *directory = way->directory.text;
    if (is_block_device(way) || !content_is_ext(contents)) {
        const struct shell_word device = add_block_device(way);
        steps_add(&way->steps, "sudo mount --mkdir %s %s%s", device.text, directory, way->options);
        return;
    }
    /* Only for reading: on its own, fuse2fs has faults that lose data. */
    add_opening(way, false);
    steps_add(&way->steps, "mkdir -p %s", directory);
    steps_add(&way->steps, "%sfuse2fs -o ro,fakeroot,offset=%ju %s %s", process_sudo(),
              (uintmax_t)way->partition->offset, shell_word(way->device).text, directory);
}

static void add_inner_volume(struct way *way)
{
    add_opening(way, false);
    auto_free char *words =
        image_words(way->device, way->partition ? way->partition->number : 0, NULL);
    steps_add(&way->steps, "%snbdcrypt mount %s %s%s%s", process_sudo(), words ?: "",
              way->directory.text, way->options, way->record->readonly ? " --readonly" : "");
}

static int hint_at_files(struct way *way, const struct contents *contents, struct error *error)
{
    char start[80] = "to get at the files";
    if (way->partition)
        text_append(start, sizeof start, " in partition %u", way->partition->number);
    if (steps_can_assemble(contents)) {
        const struct shell_word device = add_block_device(way);
        const char *wanted = steps_add_assembly(&way->steps, contents, device.text);
        return error_hint(error, "%s, run: %s; then mount %s%s", start, way->steps.text, wanted,
                          way->options);
    }
    if (strcmp(contents->type, "swap") == 0)
        return error_hint(error, "swap has no files; never swap to a volume, whose server needs "
                                 "memory to write");
    if (contents->is_luks) {
        add_inner_volume(way);
    } else if (contents->is_filesystem) {
        add_mount(way, contents);
    } else {
        add_opening(way, false);
        return error_hint(error, "%s%s%suse the tools for that on %s",
                          way->is_open ? "" : "run: ", way->steps.text,
                          way->is_open ? "" : "; then ", shell_word(way->device).text);
    }
    return error_hint(error, "%s, run: %s", start, way->steps.text);
}

/* The way leads into the largest partition that may have files. */
static int explain_table(struct way *way, struct error *error)
{
    struct partitions partitions;
    struct contents chosen = { 0 };
    uint32_t own_bytes = (uint32_t)way->record->sector_bytes;
    uint32_t sector_bytes = content_table_telling(content_table_reading(&way->place, own_bytes));
    way->is_foreign = sector_bytes != own_bytes;
    probe_partitions(&way->place, sector_bytes, &partitions, &(struct error){ 0 });
    error_set(error, EMEDIUMTYPE, "a partition table");
    if (way->is_foreign)
        text_append(error->message, sizeof error->message,
                    " for %u-byte sectors, though its own have %u", sector_bytes, own_bytes);
    for (const struct partition *it = partitions.list; it < partitions.list + partitions.count;
         it++) {
        const struct contents contents = content_in(&way->place, it);
        if (contents.name[0])
            text_append(error->message, sizeof error->message, "; partition %u is %s", it->number,
                        contents.name);
        if ((contents.is_filesystem || contents.is_luks || steps_can_assemble(&contents)) &&
            (!way->partition || it->bytes > way->partition->bytes)) {
            way->partition = it;
            chosen = contents;
        }
    }
    int result = hint_at_files(way, &chosen, error);
    way->partition = NULL;
    return result;
}

static int explain_wrapping(struct way *way, const struct wrapping *wrapping, struct error *error)
{
    add_opening(way, false);
    const char *copy =
        wrapping_add_undoing(&way->steps, wrapping, &way->place, way->device, process_sudo());
    return error_set(error, EMEDIUMTYPE,
                     "%s%s" HINT
                     "in a directory that may hold plaintext, run: %s; then mount %s%s%s",
                     wrapping->unpack ? "a file that is " : "", wrapping->name, way->steps.text,
                     copy, way->options, wrapping_caveat(wrapping, &way->place));
}

/* The message is only the name of what it holds. */
static int explain(const struct record *record, bool is_open, struct error *error)
{
    auto_close int fd = open(record->device, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return 0;
    struct way way = {
        .record = record,
        .is_open = is_open,
        .place = { .kind = PLACE_DISK, .fd = fd, .bytes = fd_bytes_left(fd) },
        .directory = shell_word(record->mount_point[0] ? record->mount_point : "mnt"),
    };
    if (!content_is_readable(&way.place))
        return 0;
    const char *flags = mount_default_flags(record);
    if (flags[0])
        snprintf(way.options, sizeof way.options, " --options %s", flags + strlen(","));
    const struct contents contents = content_at(&way.place, 0);
    if (contents.is_filesystem)
        return 0;
    const struct wrapping *wrapping = wrapping_of(&way.place);
    if (wrapping)
        return explain_wrapping(&way, wrapping, error);
    if (contents.is_partitioned)
        return explain_table(&way, error);
    if (!contents.name[0])
        return 0;
    error_set(error, EMEDIUMTYPE, "%s", contents.name);
    return hint_at_files(&way, &contents, error);
}

int inside_refuse(const struct record *record, struct error *error)
{
    return explain(record, false, error) < 0
               ? error_prefix(error, "%s opens, but what it holds is not a filesystem",
                              record->title)
               : 0;
}

bool inside_name(const struct record *record, struct error *found)
{
    return explain(record, false, found) < 0;
}

void inside_tell(const struct record *record)
{
    struct error found;
    if (report_is_quiet() || explain(record, true, &found) == 0)
        return;
    report_note("%s holds %s", record->name, found.message);
    report_hint("%s", found.hint);
}
