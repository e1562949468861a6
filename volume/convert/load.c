#include "volume/convert/load.h"

#include "base/size.h"

#include <inttypes.h>
#include <string.h>
#include <sys/mman.h>

/* It stays in the cache from one cipher to the next. */
#define PART_BYTES (256 * KIB)
#define HUGE_PAGE_BYTES (2 * MIB)
#define DISK_SECTOR_BYTES 512

#define RESCUE_HINT                                                                                \
    "nothing more is lost; if the disk is failing, copy all of it with ddrescue, and run the "     \
    "same command on the copy"

int load_convert(const struct load *load, size_t at, size_t bytes)
{
    uint8_t *data = load->buffer + at;
    uint64_t position = load->position + at;
    int result = 0;
    if (load->old)
        result = sector_cipher_decrypt(load->old, data, data, position / load->old_sector_bytes,
                                       bytes / load->old_sector_bytes);
    if (load->new && result == 0)
        result = sector_cipher_encrypt(load->new, data, data, position / load->new_sector_bytes,
                                       bytes / load->new_sector_bytes);
    return result;
}

static void do_part(struct crew *crew, size_t part)
{
    struct load *load = (struct load *)crew;
    size_t at = part * PART_BYTES, bytes = MIN(load->bytes - at, PART_BYTES);
    int result = 0;
    if (load->read_result < 0)
        return;
    if (load->work & LOAD_READ)
        result = store_read(load->source.store, load->buffer + at, bytes, load->source.offset + at);
    if (result < 0)
        load->read_result = result;
    else if ((load->work & LOAD_CONVERT) && (result = load_convert(load, at, bytes)) < 0)
        load->cipher_result = result;
}

int load_init(struct load *load, const struct convert_job *job, struct error *error)
{
    load->crew.work = do_part;
    load->job = job;
    if (posix_memalign((void **)&load->buffer, HUGE_PAGE_BYTES, job->max_step_bytes) != 0)
        return error_no_memory(error);
    /* Direct I/O then makes fewer and larger requests: half as fast again in bench/convert. */
    madvise(load->buffer, job->max_step_bytes, MADV_HUGEPAGE);
    return 0;
}

void load_clear(struct load *load)
{
    if (!load->buffer)
        return;
    crew_wait(&load->crew);
    explicit_bzero(load->buffer, load->job->max_step_bytes);
    free(TAKE(load->buffer));
}

void load_start(struct load *load, unsigned work)
{
    load->work = work;
    load->read_result = load->cipher_result = 0;
    load->crew.part_count = round_up(load->bytes, PART_BYTES) / PART_BYTES;
    crew_start(&load->crew, load->job->thread_count);
}

/* Go on from at in pieces of that size, up to the first that cannot be read, or to the end. */
static size_t find_unreadable(const struct load *load, size_t at, size_t piece_bytes)
{
    while (at < load->bytes &&
           store_read(load->source.store, load->buffer, MIN(load->bytes - at, piece_bytes),
                      load->source.offset + at) == 0)
        at += piece_bytes;
    return at;
}

static const char *name_of(const struct load *load, struct site site)
{
    return site.store == load->job->data ? "" : " of the header";
}

int load_wait(struct load *load, struct error *error)
{
    crew_wait(&load->crew);
    if (load->cipher_result < 0)
        return error_system(error, load->cipher_result, "the cipher failed");
    if (load->read_result == 0)
        return 0;
    size_t at = find_unreadable(load, find_unreadable(load, 0, PART_BYTES), DISK_SECTOR_BYTES);
    uint64_t offset = load->source.offset + at;
    if (at >= load->bytes)
        return error_system(error, load->read_result,
                            "cannot read bytes %" PRIu64 " to %" PRIu64 "%s" HINT RESCUE_HINT,
                            load->source.offset, load->source.offset + load->bytes - 1,
                            name_of(load, load->source));
    return error_system(error, load->read_result,
                        "cannot read byte %" PRIu64 " (512-byte sector %" PRIu64
                        ")%s" HINT RESCUE_HINT,
                        offset, offset / DISK_SECTOR_BYTES, name_of(load, load->source));
}

int load_write(const struct load *load, size_t at, size_t bytes, struct site target,
               struct error *error)
{
    uint64_t offset = target.offset + at;
    int result = store_write(target.store, load->buffer + at, bytes, offset);
    if (result == 0)
        return 0;
    return error_system(error, result, "cannot write bytes %" PRIu64 " to %" PRIu64 "%s" HINT "%s",
                        offset, offset + bytes - 1, name_of(load, target),
                        result == -ENOSPC || result == -EDQUOT
                            ? "nothing is lost; free some space, and run the same command again"
                            : RESCUE_HINT);
}

int load_carry(struct load *load, unsigned work, uint64_t bytes, struct site target,
               struct error *error)
{
    int result = 0;
    for (; bytes > 0 && result == 0; bytes -= load->bytes) {
        load->bytes = MIN(bytes, load->job->max_step_bytes);
        load_start(load, work);
        result = load_wait(load, error) ?: load_write(load, 0, load->bytes, target, error);
        load->source.offset += load->bytes;
        load->position += load->bytes;
        target.offset += load->bytes;
    }
    return result;
}

int load_copy(const struct convert_job *job, uint64_t from, uint64_t to, uint64_t bytes,
              struct error *error)
{
    auto_clear(load_clear) struct load load = { .source = { job->data, from } };
    return load_init(&load, job, error)
               ?: load_carry(&load, LOAD_READ, bytes, (struct site){ job->data, to }, error);
}
