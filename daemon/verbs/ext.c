#include "daemon/verbs/ext.h"

#include "base/cleanup.h"
#include "base/size.h"

#include <endian.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#define SUPER_OFFSET 1024
#define SUPER_BYTES 1024
#define BACKUP_OFFSET (128 * MIB) /* the second group, with blocks of 4 KiB */
#define MAX_DESCRIPTOR_BYTES 1024
#define BASE_INODE_BYTES 128
#define PIECE_BYTES (64 * KIB) /* the largest block, and so the largest inode */

/* Of an inode's first 128 bytes, at least 20 are zero in a real one, whose upper halves and
 * obsolete fields are unused. Noise has this many once in 10^18. */
#define MIN_ZEROES_IN_INODE 16

/* Offsets in the superblock, and in a group's descriptor. */
enum {
    S_INODES = 0x00,
    S_BLOCKS_LOW = 0x04,
    S_FIRST_BLOCK = 0x14,
    S_LOG_BLOCK_BYTES = 0x18,
    S_BLOCKS_PER_GROUP = 0x20,
    S_INODES_PER_GROUP = 0x28,
    S_MAGIC = 0x38,
    S_STATE = 0x3a,
    S_INODE_BYTES = 0x58,
    S_GROUP = 0x5a,
    S_INCOMPAT = 0x60,
    S_RO_COMPAT = 0x64,
    S_UUID = 0x68,
    S_DESCRIPTOR_BYTES = 0xfe,
    S_BLOCKS_HIGH = 0x150,
    S_SEED = 0x270,
    S_CHECKSUM = 0x3fc,

    G_TABLE_LOW = 0x08,
    G_FLAGS = 0x12,
    G_CHECKSUM = 0x1e,
    G_TABLE_HIGH = 0x28,
};

#define MAGIC 0xef53
#define STATE_CLEAN 1
#define INCOMPAT_RECOVER 0x4
#define INCOMPAT_64BIT 0x80
#define INCOMPAT_SEED 0x2000
#define RO_COMPAT_CHECKSUMS 0x400
#define GROUP_UNUSED 0x1 /* INODE_UNINIT */

struct ext {
    int fd;
    uint8_t super[SUPER_BYTES];
    uint32_t block_bytes, inode_bytes, descriptor_bytes, inodes_per_group, group_count, seed;
};

struct ext_group {
    uint64_t table_offset;
    bool is_unused;
};

static uint32_t get16(const uint8_t *at)
{
    return at[0] | (uint32_t)at[1] << 8;
}

static uint32_t get32(const uint8_t *at)
{
    return get16(at) | get16(at + 2) << 16;
}

static uint32_t crc32c(uint32_t crc, const void *data, size_t bytes)
{
    for (const uint8_t *next = data; bytes-- > 0; next++) {
        crc ^= *next;
        for (int bit = 0; bit < 8; bit++)
            crc = crc >> 1 ^ (crc & 1 ? 0x82f63b78 : 0);
    }
    return crc;
}

static bool read_at(const struct ext *ext, void *buffer, size_t bytes, uint64_t offset)
{
    errno = EIO; /* for a short read */
    return pread(ext->fd, buffer, bytes, (off_t)offset) == (ssize_t)bytes;
}

static bool write_at(const struct ext *ext, const void *buffer, size_t bytes, uint64_t offset)
{
    errno = EIO;
    return pwrite(ext->fd, buffer, bytes, (off_t)offset) == (ssize_t)bytes;
}

static bool read_super(struct ext *ext, uint64_t offset)
{
    return read_at(ext, ext->super, SUPER_BYTES, offset) && get16(ext->super + S_MAGIC) == MAGIC;
}

static bool has_checksums(const struct ext *ext)
{
    return get32(ext->super + S_RO_COMPAT) & RO_COMPAT_CHECKSUMS;
}

static uint32_t super_checksum(const struct ext *ext)
{
    return crc32c(UINT32_MAX, ext->super, S_CHECKSUM);
}

static bool is_whole(const struct ext *ext)
{
    return !has_checksums(ext) || super_checksum(ext) == get32(ext->super + S_CHECKSUM);
}

/* False unless the descriptor's checksum is right, which also rules out those that meta_bg keeps
 * elsewhere. */
static bool read_group(const struct ext *ext, uint32_t number, struct ext_group *group)
{
    uint8_t descriptor[MAX_DESCRIPTOR_BYTES] = { 0 };
    uint64_t first = MAX(ext->block_bytes, SUPER_OFFSET + SUPER_BYTES);
    if (!read_at(ext, descriptor, ext->descriptor_bytes,
                 first + (uint64_t)number * ext->descriptor_bytes))
        return false;
    uint32_t stored = get16(descriptor + G_CHECKSUM), salt = htole32(number);
    memset(descriptor + G_CHECKSUM, 0, 2);
    uint32_t sum = crc32c(crc32c(ext->seed, &salt, sizeof salt), descriptor, ext->descriptor_bytes);
    uint64_t block = (uint64_t)get32(descriptor + G_TABLE_HIGH) << 32;
    block |= get32(descriptor + G_TABLE_LOW);
    group->table_offset = block * ext->block_bytes;
    group->is_unused = get16(descriptor + G_FLAGS) & GROUP_UNUSED;
    return stored == (sum & 0xffff) && block < (uint64_t)(INT64_MAX / 2) / ext->block_bytes;
}

/* Take the geometry from the superblock. False unless it is within the format's limits, and leads
 * to the first group. */
static bool understand(struct ext *ext)
{
    const uint8_t *super = ext->super;
    uint32_t features = get32(super + S_INCOMPAT), shift = get32(super + S_LOG_BLOCK_BYTES);
    ext->block_bytes = shift <= 6 ? 1024U << shift : 0;
    ext->inode_bytes = get16(super + S_INODE_BYTES);
    ext->inodes_per_group = get32(super + S_INODES_PER_GROUP);
    ext->descriptor_bytes = features & INCOMPAT_64BIT ? get16(super + S_DESCRIPTOR_BYTES) : 32;
    ext->seed =
        features & INCOMPAT_SEED ? get32(super + S_SEED) : crc32c(UINT32_MAX, super + S_UUID, 16);
    if (!has_checksums(ext) || !powerof2(ext->inode_bytes) || ext->inode_bytes < BASE_INODE_BYTES ||
        ext->inode_bytes > ext->block_bytes || ext->descriptor_bytes < 32 ||
        ext->descriptor_bytes > MAX_DESCRIPTOR_BYTES || ext->inodes_per_group == 0 ||
        ext->inodes_per_group > 8 * ext->block_bytes ||
        get32(super + S_INODES) % ext->inodes_per_group != 0)
        return false;
    ext->group_count = get32(super + S_INODES) / ext->inodes_per_group;
    return read_group(ext, 0, &(struct ext_group){ 0 });
}

/* A superblock that resize2fs has torn may count the new inodes and the old blocks. */
static bool counts_agree(const struct ext *ext)
{
    const uint8_t *super = ext->super;
    uint64_t high = get32(super + S_INCOMPAT) & INCOMPAT_64BIT ? get32(super + S_BLOCKS_HIGH) : 0;
    uint64_t blocks = (high << 32 | get32(super + S_BLOCKS_LOW)) - get32(super + S_FIRST_BLOCK);
    uint32_t per_group = get32(super + S_BLOCKS_PER_GROUP);
    return per_group > 0 && howmany(blocks, per_group) == ext->group_count;
}

/* A superblock in doubt must lead to the root directory, which is the second inode. */
static bool leads_to_root(struct ext *ext)
{
    struct ext_group first;
    uint8_t mode[2];
    return understand(ext) && counts_agree(ext) && read_group(ext, 0, &first) &&
           read_at(ext, mode, sizeof mode, first.table_offset + ext->inode_bytes) &&
           S_ISDIR(get16(mode));
}

static enum ext_superblock find_super(struct ext *ext)
{
    if (read_super(ext, SUPER_OFFSET)) {
        if (is_whole(ext))
            return EXT_WHOLE;
        if (leads_to_root(ext))
            return EXT_TORN;
    }
    bool backed_up = read_super(ext, BACKUP_OFFSET) && is_whole(ext) && leads_to_root(ext);
    return backed_up ? EXT_LOST : EXT_ABSENT;
}

struct ext_state ext_inspect(const char *device)
{
    auto_close int fd = open(device, O_RDONLY | O_CLOEXEC);
    struct ext ext = { .fd = fd };
    struct ext_state state = { .superblock = find_super(&ext) };
    if (state.superblock == EXT_WHOLE) {
        state.needs_replay = get32(ext.super + S_INCOMPAT) & INCOMPAT_RECOVER;
        state.is_unclean = get16(ext.super + S_STATE) != STATE_CLEAN;
    }
    return state;
}

/* Left to itself e2fsck gives up, or takes the backup's descriptors too, and then reads every
 * unused inode table as if it held files. */
static bool rewrite_super(struct ext *ext)
{
    memset(ext->super + S_GROUP, 0, 2);
    ext->super[S_STATE] &= ~STATE_CLEAN;
    uint32_t sum = htole32(super_checksum(ext));
    memcpy(ext->super + S_CHECKSUM, &sum, sizeof sum);
    return write_at(ext, ext->super, SUPER_BYTES, SUPER_OFFSET);
}

static size_t count_zeroes(const uint8_t *inode)
{
    size_t count = 0;
    for (size_t i = 0; i < BASE_INODE_BYTES; i++)
        count += inode[i] == 0;
    return count;
}

/* Sets *has_files if any inode there has been used. */
static bool clear_table(const struct ext *ext, uint64_t offset, bool *has_files)
{
    uint8_t piece[PIECE_BYTES];
    uint64_t end = offset + (uint64_t)ext->inodes_per_group * ext->inode_bytes;
    for (; offset < end; offset += sizeof piece) {
        size_t bytes = MIN(end - offset, sizeof piece);
        bool changed = false;
        if (!read_at(ext, piece, bytes, offset))
            return false;
        for (uint8_t *inode = piece; inode < piece + bytes; inode += ext->inode_bytes) {
            if (count_zeroes(inode) < MIN_ZEROES_IN_INODE) {
                memset(inode, 0, ext->inode_bytes);
                changed = true;
            }
            *has_files |= get16(inode) != 0;
        }
        if (changed && !write_at(ext, piece, bytes, offset))
            return false;
    }
    return true;
}

/* e2fsck aborts at an inode that is noise, or takes it for a file and "corrects" the blocks that it
 * seems to point to, which belong to other files. fuse2fs fills one group after another and records
 * that late, so the group after one with files is cleared too. The others may be many gigabytes,
 * and e2fsck does not read them. */
static bool clear_noise(const struct ext *ext)
{
    bool has_files = false;
    for (uint32_t number = 0; number < ext->group_count; number++) {
        struct ext_group group;
        bool wanted = read_group(ext, number, &group) && (has_files || !group.is_unused);
        has_files = false;
        if (wanted && !clear_table(ext, group.table_offset, &has_files))
            return false;
    }
    return true;
}

int ext_prepare_repair(const char *device, struct error *error)
{
    auto_close int fd = open(device, O_RDWR | O_CLOEXEC);
    if (fd < 0)
        return error_system(error, errno, "cannot open %s", device);
    struct ext ext = { .fd = fd };
    enum ext_superblock found = find_super(&ext);
    if (found == EXT_ABSENT || !understand(&ext))
        return 0;
    if (found != EXT_WHOLE && !rewrite_super(&ext))
        return error_system(error, errno, "cannot rewrite the superblock");
    if (!clear_noise(&ext) || fsync(fd) < 0)
        return error_system(error, errno, "cannot clear the unused inodes");
    return 0;
}
