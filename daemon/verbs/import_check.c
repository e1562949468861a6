#include "daemon/verbs/import_check.h"

#include "base/fd.h"
#include "base/size.h"
#include "daemon/image/probe.h"
#include "daemon/system/report.h"

#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>

/* This fits in a pipe of the usual size, and reaches the superblock of ISO 9660. */
#define HEAD_BYTES (40 * KIB)
/* libblkid looks for fewer filesystems on what is as small as a floppy. */
#define COPY_BYTES (64 * MIB)
#define PATIENCE_MS 5000
#define STEP_MS 10

#define MBR_ENTRIES_OFFSET 446
#define MBR_TYPE_PROTECTIVE 0xee

/* The start of what a descriptor holds, even a pipe, seen without taking any of it. */
struct preview {
    /* To read with pread, or -1 if there is nothing to see. For a pipe it is a copy in memory, with
     * zeroes in place of all but the first bytes. */
    int fd;
    uint64_t offset; /* where the data begins in fd */
    uint64_t bytes;
};

/* Returns how much is waiting. Patience ends because very small pieces can fill a pipe. */
static size_t await_head(int fd)
{
    poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, -1);
    int waiting = 0;
    bool ended = false;
    for (int waited_ms = 0; ioctl(fd, FIONREAD, &waiting) == 0; waited_ms += STEP_MS) {
        if ((size_t)waiting >= HEAD_BYTES || ended || waited_ms >= PATIENCE_MS)
            break;
        ended = poll(&(struct pollfd){ .fd = fd, .events = POLLRDHUP }, 1, STEP_MS) > 0;
    }
    return MIN((size_t)waiting, HEAD_BYTES);
}

static ssize_t peek_pipe(int fd, void *buffer, size_t bytes)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return -1;
    auto_close int reader = ends[0], writer = ends[1];
    ssize_t count = tee(fd, writer, bytes, SPLICE_F_NONBLOCK);
    return count > 0 ? fd_read_all(reader, buffer, (size_t)count) : count;
}

/* libblkid reads only descriptors. This one is on no disk, and has no name. */
static int copy_head(int fd, bool is_socket)
{
    uint8_t head[HEAD_BYTES];
    size_t bytes = await_head(fd);
    if (bytes == 0)
        return -1;
    ssize_t count = is_socket ? recv(fd, head, bytes, MSG_PEEK) : peek_pipe(fd, head, bytes);
    auto_close int copy = memfd_create("preview", MFD_CLOEXEC);
    bool is_copied = count > 0 && ftruncate(copy, COPY_BYTES) == 0 &&
                     fd_write_all(copy, head, (size_t)count) == 0;
    explicit_bzero(head, sizeof head);
    return is_copied ? take_fd(&copy) : -1;
}

/* Waits for a pipe's first bytes. */
static struct preview preview_start(int source_fd)
{
    struct stat status;
    if (fstat(source_fd, &status) == 0 && (S_ISFIFO(status.st_mode) || S_ISSOCK(status.st_mode)))
        return (struct preview){ copy_head(source_fd, S_ISSOCK(status.st_mode)), 0, COPY_BYTES };
    uint64_t bytes = fd_bytes_left(source_fd);
    int fd = bytes ? fcntl(source_fd, F_DUPFD_CLOEXEC, 0) : -1;
    return (struct preview){ fd, (uint64_t)lseek(source_fd, 0, SEEK_CUR), bytes };
}

/* Leaves the source standing where it stood, whoever has sought in it. */
static void preview_clear(struct preview *preview)
{
    if (preview->fd < 0)
        return;
    lseek(preview->fd, (off_t)preview->offset, SEEK_SET);
    fd_close(&preview->fd);
}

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
    const struct place rest = { .kind = PLACE_FILE,
                                .fd = source->fd,
                                .offset = source->offset + offset,
                                .bytes = source->bytes - MIN(offset, source->bytes) };
    probe_signatures(&rest, &contents, &(struct error){ 0 });
    return contents;
}

static void warn_of_wrapping(const struct wrapping *wrapping, const char *name,
                             const struct image *image)
{
    report_warning("%s is %s, and is copied as it is: the volume will not hold the disk inside it",
                   name, wrapping->name);
    if (wrapping->unpack)
        report_hint("to unpack it on the way, run: %s FILE | nbdcrypt import %s --from -",
                    wrapping->unpack, image->words);
    else
        report_hint("convert it first, on a disk that may hold plaintext: %s", wrapping->unwrap);
}

static void hint_at_sector_size(const struct image *image, uint32_t bytes)
{
    report_hint(image->luks ? "import it into a volume that was formatted with --sector-size %u"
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

static void check_table(const struct preview *source, const char *name, const struct image *image)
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
    uint32_t ours = image->spec.sector_bytes;
    uint32_t known =
        is_gpt ? gpt_sector_bytes(source, ours) : mbr_sector_bytes(source, entries, ours);
    /* Partitioning programs start the first at 1 MiB. */
    bool looks_large = le32toh(entries[0].first_sector) == MIB / VOLUME_MAX_SECTOR_BYTES;
    uint32_t theirs = known ?: looks_large ? VOLUME_MAX_SECTOR_BYTES : 512;
    if (!is_used || theirs == ours)
        return;
    report_warning("%s has a partition table that was %smade for %u-byte sectors, and %s has a "
                   "sector size of %u, so its partitions will not be found",
                   name, known ? "" : "probably ", theirs, image->data.name, ours);
    hint_at_sector_size(image, theirs);
}

static void check(const struct preview *source, const char *name, const struct image *image)
{
    for (size_t i = 0; i < COUNT_OF(wrappings); i++)
        if (has_magic(source, wrappings[i].magic, wrappings[i].offset)) {
            warn_of_wrapping(&wrappings[i], name, image);
            return;
        }
    struct contents contents = contents_at(source, 0);
    if (contents.is_partitioned) {
        check_table(source, name, image);
    } else if (contents.block_bytes >= 512 && contents.block_bytes < image->spec.sector_bytes) {
        report_warning("%s holds %s with %u-byte blocks, and %s has a sector size of %u, so the "
                       "kernel will not mount it there",
                       name, contents.name, contents.block_bytes, image->data.name,
                       image->spec.sector_bytes);
        hint_at_sector_size(image, contents.block_bytes);
    }
}

void import_check(int fd, const char *name, const struct image *image)
{
    auto_clear(preview_clear) struct preview source = preview_start(fd);
    if (source.fd >= 0)
        check(&source, name, image);
}
