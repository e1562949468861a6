#include "daemon/files/source.h"

#include "base/size.h"
#include "daemon/files/walk.h"

#include <fcntl.h>
#include <fts.h>
#include <sodium.h>
#include <string.h>
#include <sys/xattr.h>

#define BLOCK_BYTES 4096
#define INODE_BYTES 256
#define NAME_OVERHEAD_BYTES 12
#define MAX_BYTES_IN_INODE 59 /* of a link's target */

/* The ratios of bytes to inodes in mke2fs.conf: the usual one, and that for the largest disks. */
#define USUAL_INODE_RATIO (16 * KIB)
#define SPARSEST_INODE_RATIO (64 * KIB)

/* The largest files that Linux reads, with blocks of that size. */
#define MAX_BYTES_WITH_EXTENTS ((uint64_t)UINT32_MAX * BLOCK_BYTES)
#define MAX_BYTES_WITHOUT_EXTENTS ((uint64_t)2045 * GIB)

DEFINE_RELEASE(FTS *, fts_close);

/* Where a file takes less than its size, it has holes or is compressed. Returns a negative errno if
 * it cannot be read. */
static int64_t data_bytes(const char *path, const struct stat *file)
{
    auto_close int fd = open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0)
        return -errno;
    uint64_t whole = round_up(file->st_size, BLOCK_BYTES), bytes = 0;
    if (file->st_blocks * 512 >= file->st_size)
        return (int64_t)whole;
    /* Each stretch may need indirect blocks of its own. */
    for (off_t start, end = 0;
         (start = lseek(fd, end, SEEK_DATA)) >= 0 && (end = lseek(fd, start, SEEK_HOLE)) > start;)
        bytes += round_up(end, BLOCK_BYTES) - round_down(start, BLOCK_BYTES) + 2 * BLOCK_BYTES;
    return (int64_t)(errno == ENXIO ? MIN(bytes, whole) : whole);
}

/* Returns 0 or a negative errno. */
static int measure(struct source *source, struct seen *linked, const FTSENT *entry)
{
    const struct stat *file = entry->fts_statp;
    /* mke2fs enters even an empty directory. */
    if (S_ISDIR(file->st_mode) && faccessat(AT_FDCWD, entry->fts_accpath, X_OK, AT_EACCESS) < 0)
        return -errno;
    source->bytes += NAME_OVERHEAD_BYTES + entry->fts_namelen;
    if (seen_find(linked, file))
        return 0;
    bool has_block =
        S_ISDIR(file->st_mode) || (S_ISLNK(file->st_mode) && file->st_size > MAX_BYTES_IN_INODE);
    int64_t bytes = S_ISREG(file->st_mode) ? data_bytes(entry->fts_accpath, file)
                                           : (int64_t)has_block * BLOCK_BYTES;
    if (bytes < 0)
        return (int)bytes;
    bool has_attributes = llistxattr(entry->fts_accpath, NULL, 0) > 0;
    source->bytes += bytes + INODE_BYTES + (has_attributes ? BLOCK_BYTES : 0);
    source->inode_count++;
    return S_ISREG(file->st_mode) && file->st_nlink > 1 ? seen_add(linked, file, "") : 0;
}

typedef int source_visitor(void *context, const FTSENT *entry, struct error *error);

/* A directory is visited after what it holds. */
static int visit_all(const char *path, source_visitor *visit, void *context, struct error *error)
{
    char *paths[] = { (char *)path, NULL };
    auto_release(fts_close) FTS *tree =
        fts_open(paths, FTS_PHYSICAL | FTS_COMFOLLOW | FTS_NOCHDIR, NULL);
    for (const FTSENT *entry; tree && (errno = 0, entry = fts_read(tree));) {
        if (entry->fts_info == FTS_DNR || entry->fts_info == FTS_NS || entry->fts_info == FTS_ERR)
            return error_system(error, entry->fts_errno, "cannot read %s", entry->fts_path);
        if (entry->fts_info == FTS_D && entry->fts_level > WALK_MAX_DEPTH)
            return error_set(error, ELOOP, "%s is more than %d directories deep", path,
                             WALK_MAX_DEPTH);
        if (entry->fts_info != FTS_D && visit(context, entry, error) < 0)
            return error->result;
    }
    return !tree || errno ? error_system(error, errno, "cannot read %s", path) : 0;
}

struct surveying {
    struct source *source;
    bool has_extents;
    struct seen linked;
};

static int survey(void *context, const FTSENT *entry, struct error *error)
{
    struct surveying *task = context;
    uint64_t max_bytes = task->has_extents ? MAX_BYTES_WITH_EXTENTS : MAX_BYTES_WITHOUT_EXTENTS;
    if (S_ISREG(entry->fts_statp->st_mode) && (uint64_t)entry->fts_statp->st_size > max_bytes)
        return error_set(error, EFBIG, "%s has %s, and this filesystem's files end at %s" HINT "%s",
                         entry->fts_path, size_text(entry->fts_statp->st_size).text,
                         size_text(max_bytes).text,
                         task->has_extents ? "move it away" : "choose ext4, or move it away");
    int result = measure(task->source, &task->linked, entry);
    return result < 0 ? error_system(error, result, "cannot read %s", entry->fts_path) : 0;
}

int source_survey(struct source *source, const char *path, bool has_extents, struct error *error)
{
    *source = (struct source){ .path = path };
    auto_close int top = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (top < 0)
        return error_system(error, errno,
                            "cannot read %s" HINT
                            "--from takes a directory; for a disk image, see nbdcrypt import",
                            path);
    struct surveying task = { .source = source, .has_extents = has_extents };
    int result = visit_all(path, survey, &task, error);
    seen_clear(&task.linked);
    return result;
}

static uint64_t inodes_with_spare(const struct source *source)
{
    return source->inode_count + source->inode_count / 4 + 64;
}

/* Below 512 MiB the journal takes up to an eighth, and the inode tables a sixteenth. Above, both
 * take under 5%. A group has no more inodes than blocks. */
uint64_t source_fitting_bytes(const struct source *source)
{
    uint64_t bytes = MAX(source->bytes, inodes_with_spare(source) * BLOCK_BYTES);
    return round_up(bytes + bytes / 16 + MIN(bytes / 4, 128 * MIB) + 8 * MIB, MIB);
}

uint64_t source_wanted_inodes(const struct source *source, uint64_t filesystem_bytes)
{
    uint64_t count = inodes_with_spare(source);
    if (!source->path || count <= filesystem_bytes / SPARSEST_INODE_RATIO)
        return 0;
    return MAX(count, filesystem_bytes / USUAL_INODE_RATIO);
}

struct stamp {
    char text[64];
};

/* A name that comes or goes changes its directory's ctime. */
static struct stamp stamp_of(const struct stat *file)
{
    struct stamp stamp;
    snprintf(stamp.text, sizeof stamp.text, "%x %jx %jx %lx", file->st_mode,
             (uintmax_t)file->st_size, (uintmax_t)file->st_ctime, (long)file->st_ctim.tv_nsec);
    return stamp;
}

/* By its path, since an overlay or FAT gives a file another number when it leaves the cache. */
static struct stat id_of(const FTSENT *entry)
{
    uint64_t hash[2];
    crypto_generichash((uint8_t *)hash, sizeof hash, (const uint8_t *)entry->fts_path,
                       entry->fts_pathlen, NULL, 0);
    return (struct stat){ .st_dev = hash[0], .st_ino = hash[1] };
}

static int add_stamp(void *stamps, const FTSENT *entry, struct error *error)
{
    const struct stat id = id_of(entry);
    return seen_add(stamps, &id, stamp_of(entry->fts_statp).text) < 0 ? error_no_memory(error) : 0;
}

static int compare_stamp(void *stamps, const FTSENT *entry, struct error *error)
{
    const struct stat id = id_of(entry);
    const char *before = seen_find(stamps, &id);
    if (before && strcmp(before, stamp_of(entry->fts_statp).text) == 0)
        return 0;
    return error_set(error, ESTALE,
                     "%s changed while it was being copied" HINT
                     "stop what writes there, and repeat the command with --force",
                     entry->fts_path);
}

int source_stamp(struct source *source, struct error *error)
{
    return source->path ? visit_all(source->path, add_stamp, &source->stamps, error) : 0;
}

void source_clear(struct source *source)
{
    seen_clear(&source->stamps);
}

struct completing {
    ext2_filsys fs;
    int directory;
    errcode_t failure;
};

static errcode_t complete(ext2_filsys fs, ext2_ino_t number, int parent, const char *name);

static int complete_entry(struct ext2_dir_entry *entry, int offset, int block_bytes, char *block,
                          void *context)
{
    (void)offset, (void)block_bytes, (void)block;
    struct completing *task = context;
    char name[EXT2_NAME_LEN + 1] = "";
    memcpy(name, entry->name, ext2fs_dirent_name_len(entry));
    if (strcmp(name, ".") != 0 && strcmp(name, "..") != 0)
        task->failure = complete(task->fs, entry->inode, task->directory, name);
    return task->failure ? DIRENT_ABORT : 0;
}

static errcode_t complete(ext2_filsys fs, ext2_ino_t number, int parent, const char *name)
{
    struct stat file;
    struct ext2_inode_large inode = { 0 };
    if (fstatat(parent, name, &file, AT_SYMLINK_NOFOLLOW) < 0)
        return 0; /* lost+found; or it has gone, which the stamps will show */
    errcode_t failure = ext2fs_read_inode_full(fs, number, EXT2_INODE(&inode), sizeof inode);
    if (number == EXT2_ROOT_INO) {
        inode.i_mode = file.st_mode;
        inode.i_mtime = file.st_mtime;
    }
    if (!failure && inode.i_mtime == (uint32_t)file.st_mtime) {
        int64_t epoch = ((int64_t)file.st_mtime - (int32_t)inode.i_mtime) >> 32;
        inode.i_mtime_extra =
            (uint32_t)file.st_mtim.tv_nsec << EXT4_EPOCH_BITS | (epoch & EXT4_EPOCH_MASK);
        failure = ext2fs_write_inode_full(fs, number, EXT2_INODE(&inode), sizeof inode);
    }
    if (failure || !LINUX_S_ISDIR(inode.i_mode))
        return failure;
    auto_close int fd = openat(parent, name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    struct completing task = { fs, fd, 0 };
    return ext2fs_dir_iterate(fs, number, 0, NULL, complete_entry, &task) ?: task.failure;
}

int source_complete(const struct source *source, const char *device, struct error *error)
{
    if (!source->path)
        return 0;
    auto_release(ext2fs_free) ext2_filsys fs = NULL;
    auto_close int top = open(source->path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    int flags = EXT2_FLAG_RW | EXT2_FLAG_64BITS | EXT2_FLAG_SKIP_MMP;
    errcode_t failure = top < 0 ? errno : ext2fs_open(device, flags, 0, 0, unix_io_manager, &fs);
    if (!failure && !(failure = complete(fs, EXT2_ROOT_INO, top, ".") ?: io_channel_flush(fs->io)))
        return visit_all(source->path, compare_stamp, &(struct seen){ source->stamps.tree }, error);
    channel_blame(failure, error);
    return error_prefix(error, "cannot set the times in the new filesystem");
}
