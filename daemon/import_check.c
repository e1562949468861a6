#include "daemon/import_check.h"

#include "base/size.h"
#include "daemon/preview.h"
#include "daemon/probe.h"
#include "daemon/report.h"

#include <endian.h>
#include <string.h>

#define MBR_ENTRIES_OFFSET 446
#define MBR_TYPE_PROTECTIVE 0xee

/* Files that hold a disk, but not byte for byte. */
static const struct wrapping {
    const char *name;
    size_t offset;
    const char *magic;
    const char *unwrap; /* a command that takes such a file, and writes plain.img */
    const char *unpack; /* or one that writes to a pipe */
} wrappings[] = {
#define CONVERT "qemu-img convert -O raw FILE plain.img"
    { "a qcow2 image", 0, "QFI\xfb", .unwrap = CONVERT },
    { "a VMDK image", 0, "KDMV", .unwrap = CONVERT },
    { "a VMDK image", 0, "# Disk DescriptorFile", .unwrap = CONVERT },
    { "a VDI image", 64, "\x7f\x10\xda\xbe", .unwrap = CONVERT },
    { "a VHD image", 0, "conectix", .unwrap = CONVERT },
    { "a VHDX image", 0, "vhdxfile", .unwrap = CONVERT },
#undef CONVERT
    { "an Android sparse image", 0, "\x3a\xff\x26\xed", .unwrap = "simg2img FILE plain.img" },
    { "compressed with xz", 0, "\3757zXZ", .unpack = "xzcat" },
    { "compressed with gzip", 0, "\x1f\x8b\x08", .unpack = "zcat" },
    { "compressed with zstd", 0, "\x28\xb5\x2f\xfd", .unpack = "zstdcat" },
    { "compressed with bzip2", 4, "1AY&SY", .unpack = "bzcat" },
    { "a zip archive", 0, "PK\x03\x04", .unpack = "unzip -p" },
};

struct mbr_entry {
    uint8_t status, first_place[3], type, last_place[3];
    uint32_t first_sector, sector_count;
};

static bool read_at(const struct preview *source, void *buffer, size_t bytes, uint64_t offset)
{
    return pread(source->fd, buffer, bytes, (off_t)(source->offset + offset)) == (ssize_t)bytes;
}

static bool has_magic(const struct preview *source, const char *magic, uint64_t offset)
{
    char found[32];
    return read_at(source, found, strlen(magic), offset) &&
           memcmp(found, magic, strlen(magic)) == 0;
}

static struct contents contents_at(const struct preview *source, uint64_t offset)
{
    struct contents contents = { 0 };
    if (offset < source->bytes)
        probe_signatures(NULL, source->fd, source->bytes - offset, source->offset + offset,
                         &contents, &(struct error){ 0 });
    return contents;
}

static void warn_of_wrapping(const struct wrapping *wrapping, const char *name,
                             const struct target *target)
{
    report_warning("%s is %s, and is copied as it is: the volume will not hold the disk inside it",
                   name, wrapping->name);
    if (wrapping->unpack)
        report_hint("to unpack it on the way, run: %s FILE | nbdcrypt import %s --from -",
                    wrapping->unpack, target->words);
    else
        report_hint("convert it first, on a disk that may hold plaintext: %s", wrapping->unwrap);
}

static void hint_at_sector_size(const struct target *target, uint32_t bytes)
{
    report_hint(target->luks ? "import it into a volume that was formatted with --sector-size %u"
                             : "give --sector-size %u, here and whenever you open the volume",
                bytes);
}

/* A GPT's header is in its second sector. Returns 0 if there is none. */
static uint32_t gpt_sector_bytes(const struct preview *source, uint32_t likeliest)
{
    if (has_magic(source, "EFI PART", likeliest))
        return likeliest;
    for (uint32_t bytes = 512; bytes <= VOLUME_MAX_SECTOR_BYTES; bytes *= 2)
        if (has_magic(source, "EFI PART", bytes))
            return bytes;
    return 0;
}

/* An MBR does not say, but its partitions have contents only at the right size. Returns 0 if none
 * is in sight. */
static uint32_t mbr_sector_bytes(const struct preview *source, const struct mbr_entry entries[4],
                                 uint32_t likeliest)
{
    const uint32_t sizes[] = { likeliest, 512, VOLUME_MAX_SECTOR_BYTES };
    for (size_t i = 0; i < 4; i++)
        for (size_t j = 0; entries[i].type && entries[i].first_sector && j < COUNT_OF(sizes); j++)
            if (contents_at(source, (uint64_t)le32toh(entries[i].first_sector) * sizes[j]).name[0])
                return sizes[j];
    return 0;
}

static void check_table(const struct preview *source, const char *name, const struct target *target)
{
    struct mbr_entry entries[4];
    if (!has_magic(source, "\x55\xaa", 510) ||
        !read_at(source, entries, sizeof entries, MBR_ENTRIES_OFFSET))
        return;
    bool is_gpt = false, is_used = false;
    for (size_t i = 0; i < COUNT_OF(entries); i++) {
        is_gpt |= entries[i].type == MBR_TYPE_PROTECTIVE;
        is_used |= entries[i].type != 0;
    }
    uint32_t ours = target->spec.sector_bytes;
    uint32_t known =
        is_gpt ? gpt_sector_bytes(source, ours) : mbr_sector_bytes(source, entries, ours);
    /* Partitioning programs start the first at 1 MiB. */
    bool looks_large = le32toh(entries[0].first_sector) == MIB / VOLUME_MAX_SECTOR_BYTES;
    uint32_t theirs = known ?: looks_large ? VOLUME_MAX_SECTOR_BYTES : 512;
    if (!is_used || theirs == ours)
        return;
    report_warning("%s has a partition table that was %smade for %u-byte sectors, and %s has a "
                   "sector size of %u, so its partitions will not be found",
                   name, known ? "" : "probably ", theirs, target->name, ours);
    hint_at_sector_size(target, theirs);
}

static void check(const struct preview *source, const char *name, const struct target *target)
{
    for (size_t i = 0; i < COUNT_OF(wrappings); i++)
        if (has_magic(source, wrappings[i].magic, wrappings[i].offset)) {
            warn_of_wrapping(&wrappings[i], name, target);
            return;
        }
    struct contents contents = contents_at(source, 0);
    if (contents.is_partitioned) {
        check_table(source, name, target);
    } else if (contents.block_bytes >= 512 && contents.block_bytes < target->spec.sector_bytes) {
        report_warning("%s holds %s with %u-byte blocks, and %s has a sector size of %u, so the "
                       "kernel will not mount it there",
                       name, contents.name, contents.block_bytes, target->name,
                       target->spec.sector_bytes);
        hint_at_sector_size(target, contents.block_bytes);
    }
}

void import_check(int fd, const char *name, const struct target *target)
{
    __attribute__((cleanup(preview_end))) struct preview source = preview_start(fd);
    if (source.fd >= 0)
        check(&source, name, target);
}
