#include "daemon/image/content.h"

#include "base/size.h"
#include "volume/spec.h"

#include <string.h>
#include <sys/mman.h>

/* It reaches the start of a first partition. */
#define SAMPLE_BYTES (2 * MIB)
#define MAX_NOISY_REPEATS 32 /* in 512 bytes, where two are usual */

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
    return pread(place->fd, buffer, bytes, (off_t)(place->offset + offset)) == (ssize_t)bytes;
}

bool content_has_magic(const struct place *place, const char *magic, uint64_t offset)
{
    char found[32];
    return read_at(place, found, strlen(magic), offset) && memcmp(found, magic, strlen(magic)) == 0;
}

struct contents content_at(const struct place *place, uint64_t offset)
{
    struct contents contents = { 0 };
    const struct place rest = { .kind = PLACE_FILE,
                                .fd = place->fd,
                                .offset = place->offset + offset,
                                .bytes = place->bytes - MIN(offset, place->bytes) };
    probe_signatures(&rest, &contents, &(struct error){ 0 });
    return contents;
}

/* A GPT's header is in its second sector. Returns 0 if there is none. */
static uint32_t gpt_sector_bytes(const struct place *place, uint32_t likeliest)
{
    if (content_has_magic(place, "EFI PART", likeliest))
        return likeliest;
    for (uint32_t bytes = 512; bytes <= VOLUME_MAX_SECTOR_BYTES; bytes *= 2)
        if (content_has_magic(place, "EFI PART", bytes))
            return bytes;
    return 0;
}

/* An MBR does not say, but its partitions have contents only at the right size. Returns 0 if none
 * is in sight. */
static uint32_t mbr_sector_bytes(const struct place *place, const struct mbr_entry entries[4],
                                 uint32_t likeliest)
{
    const uint32_t sizes[] = { likeliest, 512, VOLUME_MAX_SECTOR_BYTES };
    for (size_t i = 0; i < 4; i++)
        for (size_t j = 0; entries[i].type && entries[i].first_sector && j < COUNT_OF(sizes); j++)
            if (content_at(place, (uint64_t)le32toh(entries[i].first_sector) * sizes[j]).name[0])
                return sizes[j];
    return 0;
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

uint32_t content_table_sector(const struct place *place, uint32_t likeliest, bool *is_sure)
{
    struct mbr_entry entries[4];
    bool is_gpt;
    *is_sure = false;
    if (!read_mbr(place, entries, &is_gpt))
        return 0;
    uint32_t known =
        is_gpt ? gpt_sector_bytes(place, likeliest) : mbr_sector_bytes(place, entries, likeliest);
    *is_sure = known;
    /* Partitioning programs start the first at 1 MiB. */
    bool looks_large = le32toh(entries[0].first_sector) == MIB / VOLUME_MAX_SECTOR_BYTES;
    return known ?: looks_large ? VOLUME_MAX_SECTOR_BYTES : 512;
}

int content_survey(const struct place *place, struct contents *contents, struct error *error)
{
    int result = probe_signatures(place, contents, error);
    if (result < 0 || !contents->name[0] || contents->is_partitioned || place->partition ||
        !content_table_sector(place, 512, &(bool){ 0 }) ||
        (result = probe_is_partitioned(place, error)) <= 0)
        return result;
    contents->is_partitioned = contents->is_mixed = true;
    return 0;
}

uint32_t content_best_sector(const struct place *place, const struct contents *contents)
{
    if (contents->is_partitioned)
        return content_table_sector(place, 512, &(bool){ 0 });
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

/* A little-endian number of that many bytes; 0 if it cannot be read. */
static uint64_t number_at(const struct place *place, uint64_t offset, size_t bytes)
{
    uint64_t number = 0;
    return read_at(place, &number, bytes, offset) ? le64toh(number) : 0;
}

static uint64_t product(uint64_t count, uint64_t unit_bytes)
{
    uint64_t bytes;
    return __builtin_mul_overflow(count, unit_bytes, &bytes) ? UINT64_MAX : bytes;
}

static uint64_t power_at(const struct place *place, uint64_t offset)
{
    return UINT64_C(1) << number_at(place, offset, 1) % 32;
}

/* A GPT ends in its own backup. */
static uint64_t table_bytes(const struct place *place)
{
    struct mbr_entry entries[4];
    bool is_gpt;
    uint64_t sector_bytes = content_table_sector(place, 512, &(bool){ 0 }), sectors = 0;
    if (!read_mbr(place, entries, &is_gpt))
        return 0;
    if (is_gpt)
        sectors = number_at(place, sector_bytes + GPT_BACKUP_SECTOR_OFFSET, 8) + 1;
    for (size_t i = 0; i < COUNT_OF(entries) && !is_gpt; i++)
        sectors = MAX(sectors, (uint64_t)le32toh(entries[i].first_sector) +
                                   le32toh(entries[i].sector_count));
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
        bool is_wide = number_at(place, EXT_SUPERBLOCK + 0x60, 4) & EXT_INCOMPAT_64BIT;
        uint64_t high = is_wide ? number_at(place, EXT_SUPERBLOCK + 0x150, 4) : 0;
        return product(high << 32 | number_at(place, EXT_SUPERBLOCK + 4, 4),
                       KIB * power_at(place, EXT_SUPERBLOCK + 24));
    }
    if (strcmp(type, "xfs") == 0)
        return product(__builtin_bswap64(number_at(place, 8, 8)),
                       __builtin_bswap32((uint32_t)number_at(place, 4, 4)));
    if (strcmp(type, "btrfs") == 0)
        return number_at(place, BTRFS_DEVICE_ITEM + 8, 8);
    if (strcmp(type, "f2fs") == 0)
        return product(number_at(place, F2FS_SUPERBLOCK + 36, 8),
                       power_at(place, F2FS_SUPERBLOCK + 16));
    if (strcmp(type, "exfat") == 0)
        return product(number_at(place, 72, 8), power_at(place, 108));
    if (strcmp(type, "vfat") == 0)
        return product(number_at(place, 19, 2) ?: number_at(place, 32, 4), number_at(place, 11, 2));
    /* NTFS does not count the backup of its first sector. */
    if (strcmp(type, "ntfs") == 0)
        return product(number_at(place, 40, 8) + 1, number_at(place, 11, 2));
    return 0;
}

/* No sector of noise has many a byte twice in a row, or is all ASCII. */
static bool is_noise(const uint8_t *data, size_t bytes)
{
    bool has_order = false;
    for (size_t at = 0; at < bytes; at += 512) {
        unsigned repeats = 0, high_bits = 0;
        for (size_t i = at + 1; i < at + 512; i++) {
            repeats += data[i] == data[i - 1];
            high_bits |= data[i] >> 7;
        }
        has_order |= (repeats > MAX_NOISY_REPEATS) | !high_bits;
    }
    return !has_order;
}

/* libblkid reads only descriptors. This one is on no disk, and has no name. */
int content_sample(struct content_sample *sample, const struct image *image, struct error *error)
{
    auto_release(volume_free) struct volume *volume = NULL;
    int result = image_open_volume(image, IMAGE_READONLY, &volume, error);
    if (result < 0)
        return result;
    sample->place.bytes = volume_size_bytes(volume);
    size_t bytes = MIN(sample->place.bytes, SAMPLE_BYTES);
    int fd = sample->place.fd = memfd_create("sample", MFD_CLOEXEC);
    void *start = fd < 0 || ftruncate(fd, (off_t)sample->place.bytes) < 0
                      ? MAP_FAILED
                      : mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (start == MAP_FAILED)
        return error_no_memory(error);
    sample->start = start;
    sample->start_bytes = bytes;
    if ((result = volume_read(volume, start, bytes, 0)) < 0)
        return error_system(error, result, "cannot read its start");
    sample->is_noise = is_noise(start, bytes);
    return 0;
}

void content_sample_clear(struct content_sample *sample)
{
    if (sample->start) {
        explicit_bzero(sample->start, sample->start_bytes);
        munmap(sample->start, sample->start_bytes);
    }
    fd_close(&sample->place.fd);
}
