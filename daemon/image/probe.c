#include "daemon/image/probe.h"

#include "base/size.h"
#include "base/text.h"

#include <blkid.h>
#include <glob.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/mount.h>

#define SAMPLE_BYTES (1 * MIB)
#define MAX_SCAN_BYTES (256 * MIB)

DEFINE_RELEASE(blkid_probe, blkid_free_probe);

bool probe_is_tag(const char *image)
{
    return tag_of(image, strncmp) != TAG_NONE && access(image, F_OK) < 0;
}

enum tag probe_parse_tag(const char *text, char **value)
{
    enum tag tag = tag_of(text, strncmp);
    return tag != TAG_NONE && blkid_parse_tag_string(text, NULL, value) == 0 ? tag : TAG_NONE;
}

/* Whether the kernel's name is that of an open volume's device, or of a partition of one. */
static bool is_open_volume(const char *name)
{
    glob_t links = { 0 };
    bool found = false;
    glob(DEVICE_DIRECTORY "/*", 0, NULL, &links);
    for (size_t i = 0; i < links.gl_pathc && !found; i++) {
        auto_free char *node = realpath(links.gl_pathv[i], NULL);
        size_t length = node ? strlen(basename(node)) : 0;
        found = node && strncmp(name, basename(node), length) == 0 && strchr("p", name[length]);
    }
    globfree(&links);
    return found;
}

/* Read either the open volumes or all other disks into the cache. */
static void probe_disks(blkid_cache cache, bool open_volumes)
{
    FILE *list = fopen("/proc/partitions", "re");
    char line[256], path[128] = "/dev/", *name = path + strlen(path);
    while (list && fgets(line, sizeof line, list))
        if (sscanf(line, "%*u %*u %*u %100s", name) == 1 && is_open_volume(name) == open_volumes)
            blkid_get_dev(cache, path, BLKID_DEV_NORMAL);
    if (list)
        fclose(list);
}

/* A filesystem inside a volume often has the volume's label, so a LUKS header is preferred.
 * Returns how many devices tie. */
static int choose_tagged(blkid_cache cache, const char *type, const char *value, char **path,
                         bool *best_is_luks)
{
    blkid_dev device;
    int count = 0;
    blkid_dev_iterate devices = blkid_dev_iterate_begin(cache);
    blkid_dev_set_search(devices, (char *)type, (char *)value);
    while (blkid_dev_next(devices, &device) == 0) {
        bool is_luks = blkid_dev_has_tag(device, "TYPE", "crypto_LUKS");
        if (count == 0 || is_luks > *best_is_luks) {
            free(*path);
            *path = strdup(blkid_dev_devname(device));
            *best_is_luks = is_luks;
            count = 0;
        }
        count += is_luks == *best_is_luks;
    }
    blkid_dev_iterate_end(devices);
    return count;
}

/* Without a stored cache, which may remember a drive that has been replugged. An open volume may
 * have stalled, so those are read only if no other disk has such a header. */
static int find_tagged(const char *tag, char **path)
{
    auto_free char *type = NULL, *value = NULL;
    blkid_cache cache = NULL;
    int count = 0;
    bool is_luks = false;
    if (blkid_parse_tag_string(tag, &type, &value) != 0 || blkid_get_cache(&cache, "/dev/null") < 0)
        return 0;
    for (int open_volumes = 0; open_volumes < 2 && !is_luks; open_volumes++) {
        probe_disks(cache, open_volumes);
        count = choose_tagged(cache, type, value, path, &is_luks);
    }
    blkid_put_cache(cache);
    /* Those who may not read the disks can still follow udev's links. */
    if (count == 0 && (*path = blkid_evaluate_tag(type, value, NULL)))
        count = 1;
    return count;
}

int probe_resolve(const char *image, char **path, struct error *error)
{
    if (!probe_is_tag(image))
        return (*path = strdup(image)) ? 0 : error_no_memory(error);
    auto_free char *found = NULL;
    int count = find_tagged(image, &found);
    if (count == 1)
        return (*path = TAKE(found)) ? 0 : error_no_memory(error);
    return error_set(error, ENODEV, "%s disk has %s" HINT "%s", count ? "more than one" : "no",
                     image,
                     count ? "name the device itself; lsblk -f lists them"
                           : "check that it is plugged in; lsblk -f lists the disks");
}

/* libblkid needs a descriptor, so a remote store lends it a copy of both ends of the range. A
 * partition table can do without the far end, which holds only its spare copy. */
static int sample(struct store *store, uint64_t bytes, uint64_t offset, bool for_table)
{
    size_t end_bytes = MIN(bytes, SAMPLE_BYTES);
    auto_free char *buffer = malloc(SAMPLE_BYTES);
    auto_close int fd = memfd_create("sample", MFD_CLOEXEC);
    if (!buffer || fd < 0 || ftruncate(fd, (off_t)(offset + bytes)) < 0)
        return -ENOMEM;
    for (int i = 0; i < 2; i++) {
        uint64_t at = i == 0 ? offset : offset + bytes - end_bytes;
        int result = store_read(store, buffer, end_bytes, at);
        if (result < 0 && i == 1 && for_table)
            break;
        if (result < 0 || pwrite(fd, buffer, end_bytes, (off_t)at) != (ssize_t)end_bytes)
            return result < 0 ? result : -ENOMEM;
    }
    return take_fd(&fd);
}

static int start(blkid_probe *probe, int *copy, const struct place *place, bool for_table,
                 struct error *error)
{
    uint64_t bytes = place->bytes, offset = place->offset;
    int fd = place->fd;
    if (place->kind == PLACE_REMOTE &&
        (fd = *copy = sample(place->whole, bytes, offset, for_table)) < 0)
        return error_system(error, fd, "cannot read it");
    if (!(*probe = blkid_new_probe()))
        return error_no_memory(error);
    if (blkid_probe_set_device(*probe, fd, (blkid_loff_t)offset, (blkid_loff_t)bytes) != 0)
        return error_system(error, errno, "cannot examine it");
    return 0;
}

uint32_t probe_sector_bytes(const struct place *place)
{
    int bytes;
    return place->kind == PLACE_DISK && ioctl(place->fd, BLKSSZGET, &bytes) == 0 ? (uint32_t)bytes
                                                                                 : 512;
}

/* libblkid counts in 512 bytes, whatever the table does. */
static uint64_t table_bytes(blkid_loff_t count)
{
    return MIN((uint64_t)count, INT64_MAX / 512) * 512;
}

int probe_partitions(const struct place *place, uint32_t sector_bytes,
                     struct partitions *partitions, struct error *error)
{
    auto_release(blkid_free_probe) blkid_probe probe = NULL;
    auto_close int copy = -1;
    partitions->count = 0;
    int result = start(&probe, &copy, place, true, error);
    if (result < 0)
        return result;
    blkid_probe_set_sectorsize(probe, sector_bytes);
    blkid_partlist list = blkid_probe_get_partitions(probe);
    if (!list || !blkid_partlist_get_table(list))
        return error_set(error, ENXIO, "it has no partition table");
    for (int i = 0; i < MIN(blkid_partlist_numof_partitions(list), PROBE_MAX_PARTITIONS); i++) {
        blkid_partition partition = blkid_partlist_get_partition(list, i);
        if (!blkid_partition_is_extended(partition))
            partitions->list[partitions->count++] = (struct partition){
                (uint32_t)blkid_partition_get_partno(partition),
                table_bytes(blkid_partition_get_start(partition)),
                table_bytes(blkid_partition_get_size(partition)),
            };
    }
    return 0;
}

static const char *value_of(blkid_probe probe, const char *name)
{
    const char *value = NULL;
    return blkid_probe_lookup_value(probe, name, &value, NULL) == 0 ? value : NULL;
}

static uint32_t block_bytes_of(blkid_probe probe)
{
    return (uint32_t)strtoul(value_of(probe, "BLOCK_SIZE") ?: "0", NULL, 10);
}

static const struct {
    const char *type, *name;
} better_names[] = {
    { "LVM2_member", "an LVM physical volume" },
    { "linux_raid_member", "a member of a RAID array" },
    { "swap", "a swap area" },
};

static void note_signature(blkid_probe probe, struct contents *contents)
{
    const char *type = value_of(probe, "TYPE"), *label = value_of(probe, "LABEL");
    const char *usage = value_of(probe, "USAGE"), *kind = "signature";
    const char *magic = value_of(probe, type ? "SBMAGIC_OFFSET" : "PTMAGIC_OFFSET");
    bool only_luks = contents->is_luks;
    size_t magic_bytes = 0;
    blkid_probe_lookup_value(probe, type ? "SBMAGIC" : "PTMAGIC", NULL, &magic_bytes);
    if (magic) {
        contents->signatures[contents->signature_count].offset = strtoull(magic, NULL, 10);
        contents->signatures[contents->signature_count++].bytes = magic_bytes;
    }
    bool is_luks = type && strcmp(type, "crypto_LUKS") == 0;
    contents->is_luks = is_luks && (contents->is_luks || !contents->name[0]);
    contents->is_mixed |= contents->name[0] && !only_luks && usage &&
                          strcmp(usage, "filesystem") == 0 && type &&
                          strcmp(type, contents->type) != 0;
    /* What has overwritten the start of a volume says more than that volume's second header. */
    if (contents->name[0] && (is_luks || !only_luks))
        return;
    if (!type) {
        contents->is_partitioned = true;
        type = value_of(probe, "PTTYPE");
        if (type && strcmp(type, "PMBR") == 0) /* all that shows of one for another sector size */
            type = "gpt";
        kind = "partition table";
    } else if (is_luks) {
        type = "LUKS";
        kind = "volume";
    } else if (usage && strcmp(usage, "filesystem") == 0) {
        contents->is_filesystem = true;
        contents->block_bytes = block_bytes_of(probe);
        kind = "filesystem";
    }
    type = type ? type : "unknown";
    TEXT_COPY(contents->type, type);
    snprintf(contents->name, sizeof contents->name, "%s %s %s",
             strchr("aeiou", type[0]) ? "an" : "a", type, kind);
    for (size_t i = 0; i < COUNT_OF(better_names); i++)
        if (strcmp(type, better_names[i].type) == 0)
            TEXT_COPY(contents->name, better_names[i].name);
    if (label)
        text_append(contents->name, sizeof contents->name, " labelled \"%s\"", label);
}

/* Name whatever is neither a hole nor zeroes. */
static int scan(const struct place *place, struct contents *contents)
{
    auto_free uint8_t *buffer = malloc(SAMPLE_BYTES);
    uint64_t offset = place->offset, end = offset + place->bytes;
    if (!buffer)
        return -ENOMEM;
    for (uint64_t scanned = 0; scanned <= MAX_SCAN_BYTES; scanned += SAMPLE_BYTES) {
        off_t next = lseek(place->fd, (off_t)offset, SEEK_DATA);
        offset = next >= 0 ? (uint64_t)next : errno == ENXIO ? end : offset;
        if (offset >= end)
            return 0;
        size_t step = MIN(end - offset, SAMPLE_BYTES);
        int result = store_read(place->whole, buffer, step, offset);
        if (result < 0)
            return result;
        if (buffer[0] || memcmp(buffer, buffer + 1, step - 1) != 0) {
            strcpy(contents->name, "data of an unknown kind");
            return 0;
        }
        offset += step;
    }
    strcpy(contents->name, "zeroes at its start and perhaps data further on");
    return 0;
}

int probe_signatures(const struct place *place, struct contents *contents, struct error *error)
{
    auto_release(blkid_free_probe) blkid_probe probe = NULL;
    auto_close int copy = -1;
    *contents = (struct contents){ 0 };
    if (place->bytes == 0)
        return 0;
    int result = start(&probe, &copy, place, false, error);
    if (result < 0)
        return result;
    blkid_probe_enable_partitions(probe, 1);
    blkid_probe_set_partitions_flags(probe, BLKID_PARTS_MAGIC);
    blkid_probe_set_superblocks_flags(probe, BLKID_SUBLKS_TYPE | BLKID_SUBLKS_LABEL |
                                                 BLKID_SUBLKS_USAGE | BLKID_SUBLKS_MAGIC |
                                                 BLKID_SUBLKS_BADCSUM);
    /* Hiding a signature uncovers the next, such as a backup of the same one. */
    for (int i = 0; i < PROBE_MAX_SIGNATURES && blkid_do_probe(probe) == 0; i++) {
        note_signature(probe, contents);
        blkid_do_wipe(probe, true);
    }
    return 0;
}

int probe_contents(const struct place *place, struct contents *contents, struct error *error)
{
    int result = probe_signatures(place, contents, error);
    if (result == 0 && !contents->name[0] && (result = scan(place, contents)) < 0)
        return error_system(error, result, "cannot read it");
    return result;
}

int probe_identify(const char *path, struct identity *identity)
{
    static const char *const names[TAG_NONE] = { "UUID", "LABEL", "PART_ENTRY_UUID",
                                                 "PART_ENTRY_NAME" };
    *identity = (struct identity){ 0 };
    auto_release(blkid_free_probe) blkid_probe probe = blkid_new_probe_from_filename(path);
    if (!probe)
        return -(errno ?: EIO);
    blkid_probe_set_superblocks_flags(probe, BLKID_SUBLKS_DEFAULT | BLKID_SUBLKS_USAGE);
    blkid_probe_enable_partitions(probe, true);
    blkid_probe_set_partitions_flags(probe, BLKID_PARTS_ENTRY_DETAILS);
    int result = blkid_do_fullprobe(probe);
    TEXT_COPY(identity->type, value_of(probe, "TYPE") ?: "");
    identity->is_filesystem = strcmp(value_of(probe, "USAGE") ?: "", "filesystem") == 0;
    identity->is_partitioned = value_of(probe, "PTTYPE");
    identity->block_bytes = block_bytes_of(probe);
    for (enum tag tag = 0; tag < TAG_NONE; tag++)
        TEXT_COPY(identity->tags[tag], value_of(probe, names[tag]) ?: "");
    return result < 0 ? -EBADMSG : 0;
}
