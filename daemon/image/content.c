#include "daemon/image/content.h"

#include "base/size.h"
#include "volume/spec.h"

#include <fcntl.h>
#include <string.h>

#define MBR_ENTRIES_OFFSET 446
#define MBR_TYPE_PROTECTIVE 0xee
#define GPT_BACKUP_SECTOR_OFFSET 32

#define EXT_SUPERBLOCK 1024
#define EXT_INCOMPAT_64BIT 0x80
#define F2FS_SUPERBLOCK 1024
#define BTRFS_DEVICE_ITEM (64 * KIB + 0xc9)

struct mbr_entry {
    uint8_t status, first_place[3], type, last_place[3];
    uint32_t first_sector, sector_count;
};

static bool read_at(const struct place *place, void *buffer, size_t bytes, uint64_t offset)
{
    if (offset > place->bytes || bytes > place->bytes - offset)
        return false;
    if (place->kind == PLACE_REMOTE)
        return store_read(place->whole, buffer, bytes, place->offset + offset) == 0;
    return pread(place->fd, buffer, bytes, (off_t)(place->offset + offset)) == (ssize_t)bytes;
}

/* Through the cache, Linux would read ahead, and then try again. */
bool content_is_readable(const struct place *place)
{
    _Alignas(VOLUME_MAX_SECTOR_BYTES) char sector[VOLUME_MAX_SECTOR_BYTES];
    int flags = fcntl(place->fd, F_GETFL);
    fcntl(place->fd, F_SETFL, flags | O_DIRECT);
    bool has_failed = pread(place->fd, sector, sizeof sector, 0) < 0 && errno != EINVAL;
    fcntl(place->fd, F_SETFL, flags);
    explicit_bzero(sector, sizeof sector);
    return !has_failed;
}

bool content_has_magic(const struct place *place, const char *magic, uint64_t offset)
{
    char found[32];
    return read_at(place, found, strlen(magic), offset) && memcmp(found, magic, strlen(magic)) == 0;
}

uint64_t content_number(const struct place *place, uint64_t offset, size_t bytes)
{
    uint64_t number = 0;
    return read_at(place, &number, bytes, offset) ? le64toh(number) : 0;
}

struct contents content_in(const struct place *place, const struct partition *partition)
{
    struct contents contents = { 0 };
    uint64_t offset = MIN(partition->offset, place->bytes);
    const struct place part = { .kind = place->kind,
                                .whole = place->whole,
                                .fd = place->fd,
                                .offset = place->offset + offset,
                                .bytes = MIN(partition->bytes, place->bytes - offset) };
    probe_signatures(&part, &contents, &(struct error){ 0 });
    return contents;
}

struct contents content_at(const struct place *place, uint64_t offset)
{
    return content_in(place, &(struct partition){ .offset = offset, .bytes = UINT64_MAX });
}

/* A GPT's header is in its second sector, and again in its last. Returns 0 if there is none. */
static uint32_t gpt_sector_bytes(const struct place *place, uint32_t likeliest)
{
    const uint32_t sizes[] = { likeliest, 512, 1024, 2048, VOLUME_MAX_SECTOR_BYTES };
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        if (content_has_magic(place, "EFI PART", sizes[i]) ||
            content_has_magic(place, "EFI PART", round_down(place->bytes, sizes[i]) - sizes[i]))
            return sizes[i];
    return 0;
}

static uint64_t mbr_sector_count(const struct mbr_entry entries[4])
{
    uint64_t count = 0;
    for (size_t i = 0; i < 4; i++)
        count = MAX(count,
                    (uint64_t)le32toh(entries[i].first_sector) + le32toh(entries[i].sector_count));
    return count;
}

static uint32_t mbr_first_sector(const struct mbr_entry entries[4])
{
    uint32_t first = UINT32_MAX;
    for (size_t i = 0; i < 4; i++)
        if (entries[i].type)
            first = MIN(first, le32toh(entries[i].first_sector));
    return first;
}

/* How many of its partitions begin with something, if it was made for that sector size. */
static unsigned mbr_count_contents(const struct place *place, const struct mbr_entry entries[4],
                                   uint64_t sector_bytes)
{
    unsigned count = 0;
    for (size_t i = 0; i < 4; i++) {
        const struct partition partition = {
            .offset = le32toh(entries[i].first_sector) * sector_bytes,
            .bytes = le32toh(entries[i].sector_count) * sector_bytes,
        };
        count += entries[i].type && partition.offset && content_in(place, &partition).name[0];
    }
    return count;
}

/* An MBR does not say, but its partitions have contents at the right size. At a wrong one, one may
 * still fall on the start of another, or on something stale. */
static struct table_reading mbr_reading(const struct place *place,
                                        const struct mbr_entry entries[4], uint32_t own_bytes)
{
    const uint32_t large = VOLUME_MAX_SECTOR_BYTES, other_bytes = own_bytes == 512 ? large : 512;
    uint64_t room = place->bytes / MAX(mbr_sector_count(entries), 1); /* for each sector */
    /* Partitioning programs start the first at 1 MiB. */
    bool looks_large = mbr_first_sector(entries) == MIB / large;
    if (own_bytes == 512 && room < large && !looks_large) /* as with most disks */
        return (struct table_reading){ 512, 512, .is_sure = room >= 512 };
    unsigned own = mbr_count_contents(place, entries, own_bytes),
             other = mbr_count_contents(place, entries, other_bytes);
    uint32_t likely = own > other   ? own_bytes
                      : own < other ? other_bytes
                      : looks_large ? large
                                    : 512;
    bool fits_only_other = room >= other_bytes && room < own_bytes;
    return (struct table_reading){ fits_only_other ? likely : own_bytes, likely, other_bytes,
                                   .is_sure = own != other };
}

static bool read_mbr(const struct place *place, struct mbr_entry entries[4], bool *is_gpt)
{
    bool is_used = *is_gpt = false;
    if (!content_has_magic(place, "\x55\xaa", 510) ||
        !read_at(place, entries, 4 * sizeof *entries, MBR_ENTRIES_OFFSET))
        return false;
    for (size_t i = 0; i < 4; i++) {
        *is_gpt |= entries[i].type == MBR_TYPE_PROTECTIVE;
        is_used |= entries[i].type != 0;
    }
    return is_used;
}

struct table_reading content_table_reading(const struct place *place, uint32_t own_bytes)
{
    struct mbr_entry entries[4];
    bool is_gpt;
    if (!read_mbr(place, entries, &is_gpt))
        return (struct table_reading){ .sector_bytes = own_bytes };
    if (!is_gpt)
        return mbr_reading(place, entries, own_bytes);
    uint32_t known = gpt_sector_bytes(place, own_bytes);
    return (struct table_reading){ known ?: own_bytes, known ?: 512, .is_sure = known };
}

int content_survey(const struct place *place, struct contents *contents, struct error *error)
{
    int result = probe_signatures(place, contents, error);
    if (result < 0 || !contents->name[0] || contents->is_partitioned || place->partition)
        return result;
    struct table_reading table = content_table_reading(place, probe_sector_bytes(place));
    if (!table.likely_bytes)
        return 0;
    struct partitions partitions;
    if ((result = probe_partitions(place, table.sector_bytes, &partitions, error)) < 0)
        return result == -ENXIO ? 0 : result;
    contents->is_partitioned = contents->is_mixed = true;
    return 0;
}

uint32_t content_best_sector(const struct place *place, const struct contents *contents)
{
    if (contents->is_partitioned)
        return content_table_reading(place, 512).likely_bytes;
    uint32_t bytes = MIN(contents->block_bytes, VOLUME_MAX_SECTOR_BYTES);
    return bytes >= 512 && powerof2(bytes) ? bytes : 0;
}

int content_check_sector(const struct place *place, const struct contents *contents,
                         uint32_t sector_bytes, struct error *error)
{
    uint32_t best = content_best_sector(place, contents);
    if (best == 0 || sector_bytes == best || (sector_bytes < best && !contents->is_partitioned))
        return 0;
    return error_set(
        error, EINVAL,
        "it holds %s, which needs %u-byte sectors and could not be mounted with %u" HINT
        "leave out --sector-size",
        contents->name, best, sector_bytes);
}

static uint64_t product(uint64_t count, uint64_t unit_bytes)
{
    uint64_t bytes;
    return __builtin_mul_overflow(count, unit_bytes, &bytes) ? UINT64_MAX : bytes;
}

static uint64_t power_at(const struct place *place, uint64_t offset)
{
    return UINT64_C(1) << content_number(place, offset, 1) % 32;
}

/* A GPT ends in its own backup. */
static uint64_t table_bytes(const struct place *place)
{
    struct mbr_entry entries[4];
    bool is_gpt;
    uint64_t sector_bytes = content_table_reading(place, 512).likely_bytes;
    if (!read_mbr(place, entries, &is_gpt))
        return 0;
    uint64_t sectors = is_gpt
                           ? content_number(place, sector_bytes + GPT_BACKUP_SECTOR_OFFSET, 8) + 1
                           : mbr_sector_count(entries);
    return sectors > 1 ? product(sectors, sector_bytes) : 0;
}

bool content_is_ext(const struct contents *contents)
{
    return strncmp(contents->type, "ext", 3) == 0;
}

/* From each filesystem's own description of its superblock. libblkid tells it from 2.39 on, which
 * is newer than Debian 12's. */
uint64_t content_own_bytes(const struct place *place, const struct contents *contents)
{
    const char *type = contents->type;
    if (contents->is_partitioned)
        return table_bytes(place);
    if (content_is_ext(contents)) {
        bool is_wide = content_number(place, EXT_SUPERBLOCK + 0x60, 4) & EXT_INCOMPAT_64BIT;
        uint64_t high = is_wide ? content_number(place, EXT_SUPERBLOCK + 0x150, 4) : 0;
        return product(high << 32 | content_number(place, EXT_SUPERBLOCK + 4, 4),
                       KIB * power_at(place, EXT_SUPERBLOCK + 24));
    }
    if (strcmp(type, "xfs") == 0)
        return product(__builtin_bswap64(content_number(place, 8, 8)),
                       __builtin_bswap32((uint32_t)content_number(place, 4, 4)));
    if (strcmp(type, "btrfs") == 0)
        return content_number(place, BTRFS_DEVICE_ITEM + 8, 8);
    if (strcmp(type, "f2fs") == 0)
        return product(content_number(place, F2FS_SUPERBLOCK + 36, 8),
                       power_at(place, F2FS_SUPERBLOCK + 16));
    if (strcmp(type, "exfat") == 0)
        return product(content_number(place, 72, 8), power_at(place, 108));
    if (strcmp(type, "vfat") == 0)
        return product(content_number(place, 19, 2) ?: content_number(place, 32, 4),
                       content_number(place, 11, 2));
    /* NTFS does not count the backup of its first sector. */
    if (strcmp(type, "ntfs") == 0)
        return product(content_number(place, 40, 8) + 1, content_number(place, 11, 2));
    return 0;
}
