#include "daemon/files/staging.h"

#include "base/fd.h"
#include "base/memory.h"
#include "base/progress.h"
#include "base/size.h"
#include "daemon/files/channel.h"
#include "daemon/system/interrupt.h"
#include "daemon/system/process.h"
#include "daemon/system/report.h"

#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#define PIECE_BYTES MIB
#define POLL_MS 100

/* mke2fs zeroes by punching holes, so beside the files only bitmaps and descriptors take memory. */
#define METADATA_SHARE 4096
#define MKE2FS_BYTES (24 * MIB)

/* zram is memory too. */
static bool swaps_to_disk(void)
{
    char text[4096];
    if (file_read_text(text, sizeof text, "/proc/swaps") <= 0)
        return false;
    for (const char *line = text; (line = strchr(line, '\n')); line++)
        if (strncmp(line + 1, "/dev/zram", strlen("/dev/zram")) != 0)
            return true;
    return false;
}

int staging_check(uint64_t filesystem_bytes, const struct source *source, struct error *error)
{
    struct memory_room room = memory_room();
    uint64_t needed = source->bytes + filesystem_bytes / METADATA_SHARE + MKE2FS_BYTES;
    if (needed > room.bytes)
        return error_set(error, ENOMEM,
                         "without FUSE or root the filesystem is built in memory, which takes %s, "
                         "and %s leaves %s" HINT
                         "allow more memory, or FUSE: install fuse3, and give a container "
                         "--device /dev/fuse --cap-add SYS_ADMIN",
                         size_text(needed).text, room.bound, size_text(room.bytes).text);
    /* Pages that another process writes to a file cannot be locked. */
    if (source->path && swaps_to_disk()) {
        report_warning("the filesystem is built in memory, and this machine has swap: if memory "
                       "runs short, the files may reach it");
        report_hint("encrypt swap, or turn it off meanwhile");
    }
    return 0;
}

static int run_mke2fs(int fd, const char *const *argv, const struct source *source,
                      struct error *error)
{
    auto_clear(helper_clear) struct helper helper = HELPER_NONE;
    auto_clear(progress_bar_erase) struct progress_bar bar = progress_bar_start("building");
    struct process_request request = { .argv = argv, .fds = &fd, .parent_death_signal = SIGKILL };
    int result = helper_start(&helper, request, error);
    while (result == 0 && (result = helper_wait(&helper, POLL_MS, error)) == -ETIMEDOUT) {
        struct stat status;
        if (fstat(fd, &status) == 0)
            bar.progress.report(&bar.progress, status.st_blocks * 512, source->bytes);
        result = interrupt_check(error);
    }
    return result;
}

/* A hole in memory reads as zeroes, but what is not written to a volume reads as noise. So every
 * block in use is copied, hole or not; except inode tables that are marked as never written. */
static errcode_t choose_blocks(ext2_filsys fs, uint64_t *bytes)
{
    fs->default_bitmap_type = EXT2FS_BMAP64_RBTREE;
    errcode_t failure = ext2fs_read_block_bitmap(fs);
    blk64_t count = ext2fs_blocks_count(fs->super) - ext2fs_free_blocks_count(fs->super);
    bool is_lazy = ext2fs_has_group_desc_csum(fs) && !ext2fs_has_feature_bigalloc(fs->super);
    for (dgrp_t group = 0; !failure && is_lazy && group < fs->group_desc_count; group++) {
        if (ext2fs_bg_flags_test(fs, group, EXT2_BG_INODE_ZEROED) ||
            !ext2fs_bg_flags_test(fs, group, EXT2_BG_INODE_UNINIT))
            continue;
        ext2fs_unmark_block_bitmap_range2(fs->block_map, ext2fs_inode_table_loc(fs, group),
                                          fs->inode_blocks_per_group);
        count -= fs->inode_blocks_per_group;
    }
    *bytes = count * fs->blocksize;
    return failure;
}

static int copy_blocks(ext2_filsys fs, struct volume *volume, void *piece, blk64_t block,
                       size_t count, struct error *error)
{
    errcode_t failure = io_channel_read_blk64(fs->io, block, (int)count, piece);
    if (failure)
        return channel_blame(failure, error);
    int result = volume_write(volume, piece, count * fs->blocksize, block * fs->blocksize, false);
    return result < 0 ? error_system(error, result, "cannot write") : interrupt_check(error);
}

/* Block 0 has the superblock, and goes last: half a filesystem must not pass for one. */
static int copy_filesystem(int fd, struct volume *volume, struct error *error)
{
    auto_release(ext2fs_free) ext2_filsys fs = NULL;
    uint64_t total_bytes = 0, done_bytes = 0;
    errcode_t failure = ext2fs_open(fd_link(fd).text, EXT2_FLAG_64BITS, 0, 0, unix_io_manager, &fs);
    if (failure || (failure = choose_blocks(fs, &total_bytes))) {
        channel_blame(failure, error);
        return error_prefix(error, "the filesystem in memory");
    }
    auto_free void *piece = malloc(PIECE_BYTES);
    if (!piece)
        return error_no_memory(error);
    auto_clear(progress_bar_erase) struct progress_bar bar = progress_bar_start("writing");
    blk64_t last = ext2fs_blocks_count(fs->super) - 1, start, end = 1;
    int result;
    while (end <= last && !ext2fs_find_first_set_block_bitmap2(fs->block_map, end, last, &start)) {
        blk64_t limit = MIN(start + PIECE_BYTES / fs->blocksize - 1, last);
        if (ext2fs_find_first_zero_block_bitmap2(fs->block_map, start, limit, &end))
            end = limit + 1;
        if ((result = copy_blocks(fs, volume, piece, start, end - start, error)) < 0)
            return result;
        done_bytes += (end - start) * fs->blocksize;
        bar.progress.report(&bar.progress, done_bytes, total_bytes);
    }
    if ((result = volume_flush(volume)) < 0)
        return error_system(error, result, "cannot write");
    if (copy_blocks(fs, volume, piece, 0, 1, error) < 0)
        return error->result;
    return (result = volume_finish(volume)) < 0 ? error_system(error, result, "cannot write") : 0;
}

int staging_run(const struct image *image, const char *const *argv, const struct source *source,
                struct error *error)
{
    auto_release(volume_free) struct volume *volume = NULL;
    int result = image_open_volume(image, IMAGE_AS_DESCRIBED, &volume, error);
    if (result < 0)
        return result;
    auto_close int fd = memfd_create("filesystem", MFD_CLOEXEC);
    if (fd < 0 || ftruncate(fd, (off_t)volume_size_bytes(volume)) < 0)
        return error_system(error, errno, "cannot make a file of %s in memory",
                            size_text(volume_size_bytes(volume)).text);
    return run_mke2fs(fd, argv, source, error)
               ?: source_complete(source, fd_link(fd).text, error)
                      ?: copy_filesystem(fd, volume, error);
}
