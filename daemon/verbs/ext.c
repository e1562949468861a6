#include "daemon/verbs/ext.h"

#include "base/size.h"
#include "daemon/files/channel.h"

#include <string.h>

/* The first backup begins the second group. Rather than leave a last group that is too small to
 * use, mke2fs shortens them all, in steps of 8 blocks. */
#define BACKUP_BLOCK_BYTES 4096
#define MAX_GROUP_BLOCKS 32768
#define MIN_GROUP_BLOCKS 30720
#define GROUP_SPARE_BLOCKS 64 /* a little more than resize2fs wants beside the tables */
#define PIECE_BYTES EXT2_MAX_BLOCK_SIZE

/* Of an inode's first 128 bytes, at least 20 are zero in a real one, whose upper halves and
 * obsolete fields are unused. Noise has this many once in 10^18. */
#define MIN_ZEROES_IN_INODE 16

/* NULL unless its geometry is within the format's limits. Block 0 is the usual place. */
static ext2_filsys open_from(const char *device, int flags, int block)
{
    ext2_filsys fs = NULL;
    flags |= EXT2_FLAG_64BITS | EXT2_FLAG_IGNORE_CSUM_ERRORS;
    return ext2fs_open(device, flags, block, block ? BACKUP_BLOCK_BYTES : 0, unix_io_manager, &fs)
               ? NULL
               : fs;
}

static bool is_trusted(ext2_filsys fs, dgrp_t group)
{
    return ext2fs_has_feature_metadata_csum(fs->super) && ext2fs_group_desc_csum_verify(fs, group);
}

static bool leads_to_root(ext2_filsys fs)
{
    struct ext2_inode root;
    return is_trusted(fs, 0) && ext2fs_read_inode(fs, EXT2_ROOT_INO, &root) == 0 &&
           LINUX_S_ISDIR(root.i_mode);
}

static ext2_filsys open_backup(const char *device, int flags)
{
    for (int block = MAX_GROUP_BLOCKS; block >= MIN_GROUP_BLOCKS; block -= 8) {
        auto_release(ext2fs_free) ext2_filsys fs = open_from(device, flags, block);
        if (fs && ext2fs_superblock_csum_verify(fs, fs->super) &&
            fs->super->s_blocks_per_group == (uint32_t)block)
            return TAKE(fs);
    }
    return NULL;
}

static enum ext_superblock find_superblock(const char *device, int flags, ext2_filsys *found)
{
    auto_release(ext2fs_free) ext2_filsys first = open_from(device, flags, 0);
    bool is_whole = first && ext2fs_superblock_csum_verify(first, first->super);
    if (is_whole || (first && leads_to_root(first))) {
        *found = TAKE(first);
        return is_whole ? EXT_WHOLE : EXT_TORN;
    }
    /* With the groups' first descriptors, which show whether this filesystem is still there. */
    auto_release(ext2fs_free) ext2_filsys backup = open_backup(device, flags);
    if (!backup ||
        io_channel_read_blk64(backup->io, 1, (int)backup->desc_blocks, backup->group_desc) ||
        !leads_to_root(backup))
        return EXT_ABSENT;
    *found = TAKE(backup);
    return EXT_LOST;
}

struct ext_state ext_inspect(const char *device)
{
    auto_release(ext2fs_free) ext2_filsys fs = NULL;
    struct ext_state state = { .superblock = find_superblock(device, 0, &fs) };
    if (state.superblock == EXT_WHOLE) {
        state.needs_replay = ext2fs_has_feature_journal_needs_recovery(fs->super);
        state.is_unclean = fs->super->s_state != EXT2_VALID_FS;
        state.has_errors = fs->super->s_state & EXT2_ERROR_FS;
        state.can_shrink =
            !ext2fs_has_feature_bigalloc(fs->super) && !ext2fs_has_feature_stable_inodes(fs->super);
        state.bytes = ext2fs_blocks_count(fs->super) * fs->blocksize;
        state.free_bytes = ext2fs_free_blocks_count(fs->super) * fs->blocksize;
        state.group_bytes = (uint64_t)fs->super->s_blocks_per_group * fs->blocksize;
        state.min_group_bytes = ((uint64_t)fs->inode_blocks_per_group + fs->desc_blocks +
                                 fs->super->s_reserved_gdt_blocks + GROUP_SPARE_BLOCKS) *
                                fs->blocksize;
        state.free_inodes = fs->super->s_free_inodes_count;
        state.group_inodes = fs->super->s_inodes_per_group;
    }
    return state;
}

/* Left to itself e2fsck gives up, or takes the backup's descriptors too, and then reads every
 * unused inode table as if it held files. */
static errcode_t rewrite_superblock(ext2_filsys fs)
{
    fs->super->s_state &= ~EXT2_VALID_FS;
    fs->flags |= EXT2_FLAG_SUPER_ONLY | EXT2_FLAG_MASTER_SB_ONLY;
    return ext2fs_flush(fs);
}

static bool is_noise(const uint8_t *inode)
{
    size_t zeroes = 0;
    for (size_t i = 0; i < EXT2_GOOD_OLD_INODE_SIZE; i++)
        zeroes += inode[i] == 0;
    return zeroes < MIN_ZEROES_IN_INODE;
}

/* Sets *has_files if any inode there has been used. */
static errcode_t clear_table(ext2_filsys fs, dgrp_t group, bool *has_files)
{
    _Alignas(struct ext2_inode) uint8_t piece[PIECE_BYTES];
    size_t inode_bytes = EXT2_INODE_SIZE(fs->super), step = sizeof piece / fs->blocksize;
    blk64_t block = ext2fs_inode_table_loc(fs, group), end = block + fs->inode_blocks_per_group;
    errcode_t failure = 0;
    for (; !failure && block < end; block += step) {
        size_t count = MIN(end - block, step);
        bool changed = false;
        if ((failure = io_channel_read_blk64(fs->io, block, (int)count, piece)))
            return failure;
        for (uint8_t *inode = piece; inode < piece + count * fs->blocksize; inode += inode_bytes) {
            if (is_noise(inode)) {
                memset(inode, 0, inode_bytes);
                changed = true;
            }
            *has_files |= ((struct ext2_inode *)inode)->i_mode != 0;
        }
        if (changed)
            failure = io_channel_write_blk64(fs->io, block, (int)count, piece);
    }
    return failure;
}

/* e2fsck aborts at an inode that is noise, or takes it for a file and "corrects" the blocks that it
 * seems to point to, which belong to other files. fuse2fs fills one group after another and records
 * that late, so the group after one with files is cleared too. The others may be many gigabytes,
 * and e2fsck does not read them. */
static errcode_t clear_noise(ext2_filsys fs)
{
    bool has_files = false;
    errcode_t failure = 0;
    for (dgrp_t group = 0; !failure && group < fs->group_desc_count; group++) {
        bool wanted = has_files || !ext2fs_bg_flags_test(fs, group, EXT2_BG_INODE_UNINIT);
        has_files = false;
        if (wanted && is_trusted(fs, group))
            failure = clear_table(fs, group, &has_files);
    }
    return failure ?: io_channel_flush(fs->io);
}

/* libext2fs passes on an errno as it is, and numbers its own failures far above those. */
static int as_errno(errcode_t failure)
{
    return failure < EXT2_ET_BASE ? (int)failure : EIO;
}

int ext_prepare_repair(const char *device, struct error *error)
{
    auto_release(ext2fs_free) ext2_filsys fs = NULL;
    enum ext_superblock found = find_superblock(device, EXT2_FLAG_RW | EXT2_FLAG_SKIP_MMP, &fs);
    errcode_t failure;
    if (found == EXT_ABSENT || !is_trusted(fs, 0))
        return 0;
    if (found != EXT_WHOLE && (failure = rewrite_superblock(fs)))
        return error_system(error, as_errno(failure), "cannot rewrite the superblock");
    if ((failure = clear_noise(fs)))
        return error_system(error, as_errno(failure), "cannot clear the unused inodes");
    return 0;
}
