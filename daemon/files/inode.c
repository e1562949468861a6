#include "daemon/files/inode.h"

#include "base/size.h"
#include "base/text.h"

#include <string.h>

#define PIECE_BYTES (256 * KIB)
#define MAX_LINKS_FOLLOWED 40 /* as in Linux */
#define MAX_STRAY_BLOCKS 1024 /* of a directory: unreadable, or used before */

static int damaged(struct error *error)
{
    return channel_blame(EXT2_ET_INODE_CORRUPTED, error);
}

static int load(ext2_filsys fs, ext2_ino_t number, struct ext2_inode_large *inode,
                struct error *error)
{
    *inode = (struct ext2_inode_large){ 0 };
    channel_allow_reads(fs);
    errcode_t failure = ext2fs_read_inode_full(fs, number, EXT2_INODE(inode), sizeof *inode);
    return failure ? channel_blame(failure, error) : 0;
}

static int load_to_read(ext2_filsys fs, const struct stat *file, struct ext2_inode_large *inode,
                        struct error *error)
{
    int result = load(fs, file->st_ino, inode, error);
    if (result == 0 && (inode->i_flags & EXT4_ENCRYPT_FL))
        return error_set(error, ENOTSUP, "it has a key of its own (fscrypt)");
    return result;
}

static struct timespec time_of(uint32_t seconds, uint32_t extra)
{
    return (struct timespec){
        .tv_sec = (time_t)((int32_t)seconds + ((int64_t)(extra & EXT4_EPOCH_MASK) << 32)),
        .tv_nsec = MIN(extra >> EXT4_EPOCH_BITS, 999999999),
    };
}

int inode_stat(ext2_filsys fs, ext2_ino_t number, struct stat *status, struct error *error)
{
    struct ext2_inode_large inode;
    int result = load(fs, number, &inode, error);
    if (result < 0)
        return result;
    size_t inode_bytes = EXT2_GOOD_OLD_INODE_SIZE + inode.i_extra_isize;
    /* The fractions of the times come just before the time of creation. */
    bool has_extra = inode_bytes >= offsetof(struct ext2_inode_large, i_crtime);
    mode_t mode = inode.i_mode;
    bool has_type = S_ISREG(mode) || S_ISDIR(mode) || S_ISLNK(mode) || S_ISFIFO(mode) ||
                    S_ISSOCK(mode) || S_ISCHR(mode) || S_ISBLK(mode);
    uint64_t bytes = EXT2_I_SIZE(&inode), max_bytes = (uint64_t)fs->blocksize << 32;
    if (!has_type || inode.i_links_count == 0 || bytes > max_bytes ||
        (number < EXT2_FIRST_INODE(fs->super) && number != EXT2_ROOT_INO))
        return damaged(error);
    *status = (struct stat){
        .st_ino = number,
        .st_mode = mode,
        .st_nlink = inode.i_links_count,
        .st_uid = inode.i_uid | (uid_t)inode.osd2.linux2.l_i_uid_high << 16,
        .st_gid = inode.i_gid | (gid_t)inode.osd2.linux2.l_i_gid_high << 16,
        .st_size = (off_t)bytes,
        .st_blocks = (blkcnt_t)MIN(ext2fs_get_stat_i_blocks(fs, EXT2_INODE(&inode)), bytes),
        .st_atim = time_of(inode.i_atime, has_extra ? inode.i_atime_extra : 0),
        .st_mtim = time_of(inode.i_mtime, has_extra ? inode.i_mtime_extra : 0),
    };
    return 0;
}

/* ext2fs_file_read goes block by block, through holes too. So we ask it only where the blocks are,
 * and read neighbours together. */
struct reading {
    ext2_filsys fs;
    const struct stat *file;
    inode_sink *sink;
    void *context;
    struct error *error;
    int result;
    uint8_t *piece;
    blk64_t logical, physical, count; /* the run that is yet to be read */
};

static int read_run(struct reading *reading)
{
    uint64_t block_bytes = reading->fs->blocksize, start = reading->logical * block_bytes;
    uint64_t end = MIN(start + reading->count * block_bytes, (uint64_t)reading->file->st_size);
    int result = 0;
    for (uint64_t at = start; result == 0 && at < end; at += PIECE_BYTES) {
        size_t bytes = MIN(end - at, PIECE_BYTES);
        errcode_t failure = channel_read(reading->fs, reading->piece, round_up(bytes, block_bytes),
                                         reading->physical * block_bytes + (at - start));
        result = failure
                     ? channel_blame(failure, reading->error)
                     : reading->sink(reading->context, reading->piece, bytes, at, reading->error);
    }
    return result;
}

static int add_blocks(struct reading *reading, blk64_t logical, blk64_t physical, blk64_t count)
{
    struct ext2_super_block *super = reading->fs->super;
    blk64_t next = reading->logical + reading->count;
    if (logical < next || count == 0 || physical <= super->s_first_data_block ||
        physical + count > ext2fs_blocks_count(super))
        return damaged(reading->error);
    if (logical == next && physical == reading->physical + reading->count) {
        reading->count += count;
        return 0;
    }
    int result = read_run(reading);
    reading->logical = logical;
    reading->physical = physical;
    reading->count = count;
    return result;
}

static int take_block(ext2_filsys fs, blk64_t *physical, e2_blkcnt_t logical, blk64_t parent,
                      int parent_offset, void *context)
{
    (void)fs, (void)parent, (void)parent_offset;
    struct reading *reading = context;
    reading->result = reading->result ?: add_blocks(reading, logical, *physical, 1);
    return reading->result < 0 ? BLOCK_ABORT : 0;
}

/* ext2fs_block_iterate3 would not tell which extents are reserved but unwritten. They hold noise,
 * or what was deleted. */
static errcode_t take_extents(struct reading *reading)
{
    ext2_extent_handle_t handle;
    struct ext2fs_extent extent;
    errcode_t failure = ext2fs_extent_open(reading->fs, reading->file->st_ino, &handle);
    if (failure)
        return failure;
    while (reading->result == 0 &&
           !(failure = ext2fs_extent_get(handle, EXT2_EXTENT_NEXT, &extent)))
        if ((extent.e_flags & EXT2_EXTENT_FLAGS_LEAF) &&
            !(extent.e_flags & EXT2_EXTENT_FLAGS_UNINIT))
            reading->result = add_blocks(reading, extent.e_lblk, extent.e_pblk, extent.e_len);
    ext2fs_extent_free(handle);
    return failure == EXT2_ET_EXTENT_NO_NEXT ? 0 : failure;
}

static int read_inline(struct reading *reading)
{
    size_t bytes = 0;
    errcode_t failure = ext2fs_inline_data_size(reading->fs, reading->file->st_ino, &bytes);
    if (bytes > PIECE_BYTES)
        return damaged(reading->error);
    if (failure || (failure = ext2fs_inline_data_get(reading->fs, reading->file->st_ino, NULL,
                                                     reading->piece, &bytes)))
        return channel_blame(failure, reading->error);
    bytes = MIN(bytes, (uint64_t)reading->file->st_size);
    return reading->sink(reading->context, reading->piece, bytes, 0, reading->error);
}

int inode_read(ext2_filsys fs, const struct stat *file, inode_sink *sink, void *context,
               struct error *error)
{
    struct ext2_inode_large inode;
    int result = load_to_read(fs, file, &inode, error);
    if (result < 0)
        return result;
    if (ext2fs_is_fast_symlink(EXT2_INODE(&inode)))
        return sink(context, inode.i_block, file->st_size, 0, error);
    auto_free uint8_t *piece = malloc(PIECE_BYTES);
    if (!piece)
        return error_no_memory(error);
    struct reading reading = { fs, file, sink, context, error, .piece = piece };
    if (inode.i_flags & EXT4_INLINE_DATA_FL)
        return read_inline(&reading);
    errcode_t failure =
        inode.i_flags & EXT4_EXTENTS_FL
            ? take_extents(&reading)
            : ext2fs_block_iterate3(fs, file->st_ino, BLOCK_FLAG_READ_ONLY | BLOCK_FLAG_DATA_ONLY,
                                    NULL, take_block, &reading);
    return reading.result ?: failure ? channel_blame(failure, error) : read_run(&reading);
}

static int take_target(void *target, const void *data, size_t bytes, uint64_t offset,
                       struct error *error)
{
    (void)error;
    memcpy((char *)target + offset, data, bytes);
    return 0;
}

int inode_read_link(ext2_filsys fs, const struct stat *link, char target[PATH_MAX],
                    struct error *error)
{
    if (link->st_size == 0 || link->st_size >= PATH_MAX)
        return damaged(error);
    memset(target, 0, link->st_size + 1);
    int result = inode_read(fs, link, take_target, target, error);
    return result == 0 && strlen(target) != (size_t)link->st_size ? damaged(error) : result;
}

struct gathering {
    struct listing *listing;
    unsigned entry_count, dots_count;
    errcode_t failure; /* that ends the listing */

    /* Of a directory that is not inline. */
    ext2_ino_t number;
    struct seen *blocks;
    bool may_have_holes;
    char *block;
    uint64_t block_count, stray_count;
    errcode_t damage; /* the first that was passed over */
};

static int take_name(ext2_ino_t directory, int kind, struct ext2_dir_entry *entry, int offset,
                     int block_bytes, char *block, void *context)
{
    (void)directory, (void)kind, (void)offset, (void)block_bytes, (void)block;
    struct gathering *gathering = context;
    struct listing *listing = gathering->listing;
    size_t bytes = ext2fs_dirent_name_len(entry);
    bool is_dots = bytes <= 2 && memcmp(entry->name, "..", bytes) == 0;
    if (gathering->entry_count++ < 2 && is_dots) { /* kind is wrong for an inline directory */
        gathering->dots_count++;
        return 0;
    }
    if (listing->count == INODE_MAX_NAMES) {
        gathering->failure = EFBIG;
        return DIRENT_ABORT;
    }
    auto_free struct listed *listed = calloc(1, sizeof *listed + bytes + 1);
    struct listed **names =
        listed && powerof2(listing->count)
            ? reallocarray(listing->names, 2 * listing->count + 1, sizeof(struct listed *))
            : listing->names;
    if (!listed || !names) {
        gathering->failure = EXT2_ET_NO_MEMORY;
        return DIRENT_ABORT;
    }
    listed->number = entry->inode;
    memcpy(listed->name, entry->name, bytes);
    listed->is_valid = !is_dots && strcspn(listed->name, "/") == bytes;
    listing->names = names;
    names[listing->count++] = TAKE(listed);
    return 0;
}

static errcode_t take_names(ext2_filsys fs, struct gathering *gathering)
{
    for (unsigned at = 0, bytes; at < fs->blocksize && !gathering->failure; at += bytes) {
        struct ext2_dir_entry *entry = (void *)(gathering->block + at);
        if (fs->blocksize - at < EXT2_DIR_REC_LEN(1) || ext2fs_get_rec_len(fs, entry, &bytes) ||
            bytes % 4 != 0 || bytes > fs->blocksize - at ||
            bytes < (unsigned)EXT2_DIR_REC_LEN(ext2fs_dirent_name_len(entry)))
            return EXT2_ET_DIR_CORRUPTED;
        if (entry->inode)
            take_name(0, 0, entry, 0, 0, NULL, gathering);
    }
    return 0;
}

/* ext2fs_dir_iterate2 would stop at a bad block, and pass over a missing one in silence. */
static int take_directory_block(ext2_filsys fs, blk64_t *physical, e2_blkcnt_t logical,
                                blk64_t parent, int parent_offset, void *context)
{
    (void)parent, (void)parent_offset;
    struct gathering *gathering = context;
    const struct stat id = { .st_ino = *physical };
    errcode_t damage =
        *physical >= ext2fs_blocks_count(fs->super) || seen_find(gathering->blocks, &id)
            ? EXT2_ET_DIR_CORRUPTED
            : ext2fs_read_dir_block4(fs, *physical, gathering->block, 0, gathering->number);
    if (damage) /* it stays unclaimed, since its checksum may hold for another directory */
        gathering->stray_count++;
    else if (seen_add(gathering->blocks, &id, "") < 0)
        gathering->failure = EXT2_ET_NO_MEMORY;
    else
        damage = take_names(fs, gathering);
    if ((uint64_t)logical != gathering->block_count++ && !gathering->may_have_holes)
        damage = damage ?: EXT2_ET_DIR_CORRUPTED;
    gathering->damage = gathering->damage ?: damage;
    return gathering->failure || gathering->stray_count > MAX_STRAY_BLOCKS ? BLOCK_ABORT : 0;
}

static errcode_t take_directory(ext2_filsys fs, const struct stat *directory,
                                struct gathering *gathering)
{
    auto_free char *block = gathering->block = malloc(fs->blocksize);
    if (!block)
        return EXT2_ET_NO_MEMORY;
    errcode_t failure =
        ext2fs_block_iterate3(fs, directory->st_ino, BLOCK_FLAG_READ_ONLY | BLOCK_FLAG_DATA_ONLY,
                              NULL, take_directory_block, gathering);
    bool is_short = !gathering->may_have_holes &&
                    gathering->block_count < (uint64_t)directory->st_size / fs->blocksize;
    return gathering->damage ?: failure ?: is_short ? EXT2_ET_DIR_CORRUPTED : 0;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp((*(struct listed *const *)a)->name, (*(struct listed *const *)b)->name);
}

int inode_list(ext2_filsys fs, const struct stat *directory, struct seen *blocks,
               struct listing *listing, struct error *error)
{
    struct ext2_inode_large inode;
    int result = load_to_read(fs, directory, &inode, error);
    if (result < 0)
        return result;
    struct gathering gathering = {
        .listing = listing,
        .number = directory->st_ino,
        .blocks = blocks,
        .may_have_holes =
            ext2fs_has_feature_largedir(fs->super) && !(inode.i_flags & EXT2_INDEX_FL),
    };
    errcode_t failure =
        inode.i_flags & EXT4_INLINE_DATA_FL
            ? ext2fs_dir_iterate2(fs, directory->st_ino, 0, NULL, take_name, &gathering)
            : take_directory(fs, directory, &gathering);
    if (listing->count > 0)
        qsort(listing->names, listing->count, sizeof(struct listed *), compare_names);
    failure = gathering.failure ?: failure ?: gathering.dots_count < 2 ? EXT2_ET_DIR_CORRUPTED : 0;
    if (failure && (result = channel_blame(failure, error)) != -ENOMEM && listing->count > 0)
        text_append(error->message, sizeof error->message, ", and was only partly read");
    return result;
}

void listing_clear(struct listing *listing)
{
    while (listing->count > 0)
        free(listing->names[--listing->count]);
    free(TAKE(listing->names));
}

static int look_up(ext2_filsys fs, const struct stat *directory, const char *name, size_t bytes,
                   struct stat *found, struct error *error)
{
    struct ext2_inode_large inode;
    ext2_ino_t number;
    int result = load_to_read(fs, directory, &inode, error);
    if (result < 0)
        return result;
    if (ext2fs_lookup(fs, directory->st_ino, name, (int)bytes, NULL, &number) == 0)
        return inode_stat(fs, number, found, error);

    /* It may come after a bad block, or have been in one that is lost. */
    auto_clear(listing_clear) struct listing listing = { 0 };
    auto_clear(seen_clear) struct seen blocks = { 0 };
    result = inode_list(fs, directory, &blocks, &listing, error);
    for (size_t i = 0; i < listing.count; i++) {
        const struct listed *next = listing.names[i];
        if (next->is_valid && strncmp(next->name, name, bytes) == 0 && !next->name[bytes])
            return inode_stat(fs, next->number, found, error);
    }
    return result ?: error_set(error, ENOENT, "there is no such file");
}

/* ext2fs_namei believes the length of a link, and reads past its buffer. */
int inode_find(ext2_filsys fs, const char *path, bool follows, struct stat *found,
               struct error *error)
{
    auto_free char *rewritten = NULL;
    int result = inode_stat(fs, EXT2_ROOT_INO, found, error);
    for (unsigned links = 0; result == 0 && *path;) {
        if (!S_ISDIR(found->st_mode))
            return error_set(error, ENOTDIR, "a part of that path is not a directory");
        path += strspn(path, "/");
        size_t bytes = strcspn(path, "/");
        struct stat directory = *found;
        if (bytes == 0 || (result = look_up(fs, &directory, path, bytes, found, error)) < 0)
            break;
        path += bytes;
        if (!S_ISLNK(found->st_mode) || (!*path && !follows))
            continue;
        char target[PATH_MAX];
        if (++links > MAX_LINKS_FOLLOWED)
            return error_set(error, ELOOP, "its symbolic links lead in a circle");
        if ((result = inode_read_link(fs, found, target, error)) < 0)
            break;
        char *rest = text_format("%s%s", target, path);
        free(rewritten);
        if (!(path = rewritten = rest))
            return error_no_memory(error);
        result = inode_stat(fs, *target == '/' ? EXT2_ROOT_INO : directory.st_ino, found, error);
    }
    return result;
}
