#include "daemon/files/channel.h"

#include "base/size.h"

#include <string.h>

/* A directory's inodes are read in the order of their names, and a walk is often made twice. */
#define CACHE_LINES 1024
#define LINE_BYTES VOLUME_MAX_SECTOR_BYTES

struct channel {
    struct struct_io_channel base;
    struct volume *volume;
    uint64_t allowed_bytes;
    uint64_t line_ends[CACHE_LINES]; /* in the volume; 0 for a line that holds nothing */
    uint8_t lines[CACHE_LINES][LINE_BYTES];
};

/* libext2fs hands a manager nothing but a name. */
static struct volume *volume_to_open;
static struct struct_io_manager manager;

static errcode_t spend(struct channel *channel, uint64_t bytes, uint64_t offset)
{
    uint64_t size_bytes = volume_size_bytes(channel->volume);
    if (offset > size_bytes || bytes > size_bytes - offset || bytes > channel->allowed_bytes)
        return EXT2_ET_BAD_BLOCK_NUM;
    channel->allowed_bytes -= bytes;
    return 0;
}

static errcode_t read_cached(struct channel *channel, uint8_t *buffer, size_t bytes,
                             uint64_t offset)
{
    for (uint64_t end = offset + bytes; offset < end;) {
        uint64_t start = round_down(offset, LINE_BYTES);
        uint64_t line_end = MIN(start + LINE_BYTES, volume_size_bytes(channel->volume));
        size_t line = start / LINE_BYTES % CACHE_LINES, count = MIN(end, line_end) - offset;
        if (channel->line_ends[line] != line_end) {
            int result =
                volume_read(channel->volume, channel->lines[line], line_end - start, start);
            channel->line_ends[line] = result < 0 ? 0 : line_end;
            if (result < 0)
                return -result;
        }
        buffer = mempcpy(buffer, channel->lines[line] + (offset - start), count);
        offset += count;
    }
    return 0;
}

/* A negative count is in bytes. */
static errcode_t read_blocks64(io_channel io, unsigned long long block, int count, void *buffer)
{
    struct channel *channel = (struct channel *)io;
    uint64_t bytes = count < 0 ? -(int64_t)count : (int64_t)count * io->block_size, offset;
    errcode_t failure = __builtin_mul_overflow(block, io->block_size, &offset)
                            ? EXT2_ET_BAD_BLOCK_NUM
                            : spend(channel, bytes, offset);
    failure = failure ?: read_cached(channel, buffer, bytes, offset);
    if (failure)
        memset(buffer, 0, bytes);
    return failure;
}

static errcode_t read_blocks(io_channel io, unsigned long block, int count, void *buffer)
{
    return read_blocks64(io, block, count, buffer);
}

static errcode_t refuse_write(io_channel io, unsigned long block, int count, const void *buffer)
{
    (void)io, (void)block, (void)count, (void)buffer;
    return EXT2_ET_RO_FILSYS;
}

static errcode_t set_block_size(io_channel io, int bytes)
{
    io->block_size = bytes;
    return 0;
}

static errcode_t open_channel(const char *name, int flags, io_channel *opened)
{
    (void)name, (void)flags;
    struct channel *channel = calloc(1, sizeof *channel);
    if (!channel)
        return EXT2_ET_NO_MEMORY;
    channel->base = (struct struct_io_channel){
        .magic = EXT2_ET_MAGIC_IO_CHANNEL, .manager = &manager, .block_size = 1024, .refcount = 1
    };
    channel->volume = volume_to_open;
    channel->allowed_bytes = volume_size_bytes(channel->volume);
    *opened = &channel->base;
    return 0;
}

static errcode_t close_channel(io_channel io)
{
    if (--io->refcount == 0)
        free(io);
    return 0;
}

static struct struct_io_manager manager = {
    .magic = EXT2_ET_MAGIC_IO_MANAGER,
    .name = "volume",
    .open = open_channel,
    .close = close_channel,
    .set_blksize = set_block_size,
    .read_blk = read_blocks,
    .read_blk64 = read_blocks64,
    .write_blk = refuse_write,
};

static int open_with(ext2_filsys *fs, int flags, struct error *error)
{
    errcode_t failure = ext2fs_open("volume", EXT2_FLAG_64BITS | flags, 0, 0, &manager, fs);
    if (failure == EXT2_ET_BAD_MAGIC)
        return error_set(error, EMEDIUMTYPE, "there is none");
    if (failure == EXT2_ET_UNSUPP_FEATURE || failure == EXT2_ET_REV_TOO_HIGH)
        return error_set(error, ENOTSUP,
                         "it has a feature that this libext2fs does not know" HINT
                         "install a newer e2fsprogs, or mount the volume");
    return failure ? channel_blame(failure, error) : 0;
}

int channel_open(ext2_filsys *opened, struct volume *volume, struct error *error)
{
    /* The superblock comes alone first, since its size decides how much is allocated. */
    auto_release(ext2fs_free) ext2_filsys first = NULL;
    volume_to_open = volume;
    int result = open_with(&first, EXT2_FLAG_SUPER_ONLY, error);
    if (result < 0)
        return result;
    if (ext2fs_blocks_count(first->super) > volume_size_bytes(volume) / first->blocksize)
        return error_set(error, EUCLEAN,
                         "it is larger than the volume" HINT
                         "check that the image was copied whole");
    return open_with(opened, 0, error);
}

void channel_allow_reads(ext2_filsys fs)
{
    struct channel *channel = (struct channel *)fs->io;
    channel->allowed_bytes = volume_size_bytes(channel->volume);
}

errcode_t channel_read(ext2_filsys fs, void *buffer, size_t bytes, uint64_t offset)
{
    struct channel *channel = (struct channel *)fs->io;
    return spend(channel, bytes, offset) ?: -volume_read(channel->volume, buffer, bytes, offset);
}

int channel_blame(errcode_t failure, struct error *error)
{
    if (failure == EXT2_ET_NO_MEMORY)
        return error_no_memory(error);
    if (failure == EBADMSG)
        return error_set(error, EBADMSG, "a sector of it fails its check");
    /* libext2fs passes on an errno as it is, and numbers its own failures far above those. */
    if (failure < EXT2_ET_BASE)
        return error_system(error, (int)failure, "it cannot be read");
    return error_set(error, EUCLEAN, "it is damaged");
}
