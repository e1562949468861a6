#include "daemon/image/copy.h"

#include "base/crew.h"
#include "base/fd.h"
#include "base/progress.h"
#include "base/size.h"
#include "daemon/system/report.h"

#include <fcntl.h>
#include <pthread.h>
#include <string.h>
#include <sys/stat.h>

#define CHUNK_BYTES (256 * KIB)
#define MAX_WORKERS 8
/* Holes are made of such blocks, which are whole sectors of any volume. */
#define BLOCK_BYTES VOLUME_MAX_SECTOR_BYTES
#define HOLE_STEP_BYTES (8 * MIB)
/* This much unreadable in a row is a disk that has gone, and not a bad patch. */
#define MAX_UNREADABLE_BYTES (256 * MIB)

struct chunk {
    uint8_t data[CHUNK_BYTES];
    bool bad[CHUNK_BYTES / 512];
    uint64_t offset;
    size_t bytes;
    size_t unreadable_bytes;
    bool is_hole; /* then data is not filled, and bytes may be more than it holds */
};

struct copy {
    struct volume *volume;
    uint32_t sector_bytes;
    int fd;
    const char *name;
    struct damage *damage;
    uint64_t total_bytes;
    bool makes_holes; /* in what is written to, for blocks of zeroes */

    pthread_mutex_t mutex; /* guards the rest, and the order of reading */
    pthread_cond_t advanced;
    uint64_t next_offset;
    uint64_t done_bytes;
    uint64_t unreadable_bytes;
    bool ended;
    struct progress_bar bar;
    struct error *error; /* the first failure; its result is 0 until then */
};

/* The caller holds the mutex. Only the first failure is kept. */
static void fail_volume(struct copy *copy, int result, const char *action, uint64_t offset)
{
    if (copy->error->result < 0)
        return;
    if (result == -EBADMSG)
        error_set(copy->error, EBADMSG,
                  "the volume is damaged at byte %" PRIu64 " (sector %" PRIu64 ")", offset,
                  offset / copy->sector_bytes);
    else
        error_system(copy->error, result, "cannot %s the volume near byte %" PRIu64, action,
                     offset);
}

static void advance(struct copy *copy, size_t bytes)
{
    copy->done_bytes += bytes;
    copy->bar.progress.report(&copy->bar.progress, copy->done_bytes, copy->total_bytes);
}

static bool is_blank_block(const struct chunk *chunk, size_t at)
{
    static const uint8_t zeroes[BLOCK_BYTES];
    return chunk->bytes - at >= BLOCK_BYTES && memcmp(chunk->data + at, zeroes, BLOCK_BYTES) == 0;
}

/* The length of the stretch that starts there, and whether it is to be a hole. */
static size_t next_stretch(const struct copy *copy, const struct chunk *chunk, size_t at,
                           bool *is_hole)
{
    *is_hole = copy->makes_holes && is_blank_block(chunk, at);
    size_t end = copy->makes_holes ? at + BLOCK_BYTES : chunk->bytes;
    while (end < chunk->bytes && is_blank_block(chunk, end) == *is_hole)
        end += BLOCK_BYTES;
    return MIN(end, chunk->bytes) - at;
}

/* Move past whole blocks of the hole that a file stands in. Returns how far, or a negative errno.
 */
static ssize_t skip_hole(int fd, size_t most_bytes)
{
    struct stat status;
    off_t here = fstat(fd, &status) == 0 && S_ISREG(status.st_mode) ? lseek(fd, 0, SEEK_CUR) : -1;
    if (here < 0)
        return 0;
    off_t data = lseek(fd, here, SEEK_DATA);
    if (data < 0 && errno == ENXIO)
        data = status.st_size;
    if (data <= here)
        return 0;
    off_t bytes = (off_t)round_down(MIN((uint64_t)(data - here), most_bytes), BLOCK_BYTES);
    return lseek(fd, here + bytes, SEEK_SET) < 0 ? -errno : (ssize_t)bytes;
}

/* The caller holds the mutex. Returns false at the end. */
static bool fetch(struct copy *copy, struct chunk *chunk)
{
    if (copy->ended || copy->error->result < 0)
        return false;
    uint64_t size_bytes = volume_size_bytes(copy->volume), room = size_bytes - copy->next_offset;
    size_t wanted = room ? MIN(room, CHUNK_BYTES) : 1;
    ssize_t count = skip_hole(copy->fd, MIN(room, HOLE_STEP_BYTES));
    chunk->is_hole = count > 0;
    if (count == 0)
        count = fd_read_all(copy->fd, chunk->data, wanted);
    if (count < 0) {
        error_system(copy->error, (int)count, "cannot read %s", copy->name);
    } else if (count > 0 && room == 0) {
        error_set(copy->error, EFBIG,
                  "%s does not fit: the volume holds only its first %s" HINT
                  "enlarge the volume with nbdcrypt grow",
                  copy->name, size_text(size_bytes).text);
    }
    copy->ended = !chunk->is_hole && count < (ssize_t)wanted;
    chunk->offset = copy->next_offset;
    chunk->bytes = copy->error->result < 0 ? 0 : (size_t)count;
    copy->next_offset += chunk->bytes;
    return chunk->bytes > 0;
}

static int write_to_volume(const struct copy *copy, const struct chunk *chunk)
{
    struct volume *volume = copy->volume;
    if (chunk->is_hole)
        return (copy->makes_holes ? volume_discard : volume_zero)(volume, chunk->bytes,
                                                                  chunk->offset, false);
    int result = 0;
    for (size_t at = 0, bytes; result == 0 && at < chunk->bytes; at += bytes) {
        bool is_hole;
        bytes = next_stretch(copy, chunk, at, &is_hole);
        result = is_hole ? volume_discard(volume, bytes, chunk->offset + at, false)
                         : volume_write(volume, chunk->data + at, bytes, chunk->offset + at, false);
    }
    return result;
}

static void import_chunks(struct copy *copy, struct chunk *chunk)
{
    pthread_mutex_lock(&copy->mutex);
    while (fetch(copy, chunk)) {
        pthread_mutex_unlock(&copy->mutex);
        int result = write_to_volume(copy, chunk);
        pthread_mutex_lock(&copy->mutex);
        if (result < 0)
            fail_volume(copy, result, "write", chunk->offset);
        advance(copy, chunk->bytes);
    }
    pthread_mutex_unlock(&copy->mutex);
}

/* After a failed read, go sector by sector. Returns the first failure, and moves *first to it. */
static int sift(const struct copy *copy, struct chunk *chunk, uint64_t *first)
{
    int first_result = 0;
    for (size_t at = 0; at < chunk->bytes; at += copy->sector_bytes) {
        int result =
            volume_read(copy->volume, chunk->data + at, copy->sector_bytes, chunk->offset + at);
        chunk->bad[at / copy->sector_bytes] = result < 0;
        if (result == 0)
            continue;
        memset(chunk->data + at, 0, copy->sector_bytes);
        chunk->unreadable_bytes += result == -EBADMSG ? 0 : copy->sector_bytes;
        if (first_result == 0) {
            first_result = result;
            *first = chunk->offset + at;
        }
    }
    return first_result;
}

static void note_damage(struct damage *damage, uint64_t offset, uint64_t bytes)
{
    size_t count = damage->range_count;
    damage->bytes += bytes;
    if (count > 0 && damage->ranges[count - 1].offset + damage->ranges[count - 1].bytes == offset) {
        damage->ranges[count - 1].bytes += bytes;
    } else if (count < DAMAGE_MAX_RANGES) {
        damage->ranges[count].offset = offset;
        damage->ranges[damage->range_count++].bytes = bytes;
    } else {
        damage->truncated = true;
    }
}

static int write_to_file(const struct copy *copy, const struct chunk *chunk)
{
    int result = 0;
    for (size_t at = 0, bytes; result == 0 && at < chunk->bytes; at += bytes) {
        bool is_hole;
        bytes = next_stretch(copy, chunk, at, &is_hole);
        if (!is_hole)
            result = fd_write_all(copy->fd, chunk->data + at, bytes);
        else if (lseek(copy->fd, (off_t)bytes, SEEK_CUR) < 0)
            result = errno == EINVAL ? -EFBIG : -errno;
    }
    return result;
}

/* The caller holds the mutex, and it is this chunk's turn. */
static void deliver(struct copy *copy, const struct chunk *chunk, int result, uint64_t first_bad)
{
    bool all_unreadable = chunk->unreadable_bytes == chunk->bytes;
    copy->unreadable_bytes = all_unreadable ? copy->unreadable_bytes + chunk->bytes : 0;
    if (result < 0 && (!copy->damage || copy->unreadable_bytes >= MAX_UNREADABLE_BYTES)) {
        fail_volume(copy, result, "read", first_bad);
        return;
    }
    for (size_t at = 0; result < 0 && at < chunk->bytes; at += copy->sector_bytes)
        if (chunk->bad[at / copy->sector_bytes])
            note_damage(copy->damage, chunk->offset + at, copy->sector_bytes);
    pthread_mutex_unlock(&copy->mutex);
    result = copy->fd < 0 ? 0 : write_to_file(copy, chunk);
    pthread_mutex_lock(&copy->mutex);
    if (result < 0)
        error_system(copy->error, result, "cannot write %s", copy->name);
    advance(copy, chunk->bytes);
}

static void export_chunks(struct copy *copy, struct chunk *chunk)
{
    pthread_mutex_lock(&copy->mutex);
    while (copy->error->result == 0 && copy->next_offset < copy->total_bytes) {
        uint64_t first_bad = chunk->offset = copy->next_offset;
        chunk->bytes = MIN(copy->total_bytes - chunk->offset, CHUNK_BYTES);
        chunk->unreadable_bytes = 0;
        copy->next_offset += chunk->bytes;
        pthread_mutex_unlock(&copy->mutex);
        int result = volume_read(copy->volume, chunk->data, chunk->bytes, chunk->offset);
        if (result < 0)
            result = sift(copy, chunk, &first_bad);
        pthread_mutex_lock(&copy->mutex);
        while (copy->error->result == 0 && copy->done_bytes != chunk->offset)
            pthread_cond_wait(&copy->advanced, &copy->mutex);
        if (copy->error->result == 0)
            deliver(copy, chunk, result, first_bad);
        pthread_cond_broadcast(&copy->advanced);
    }
    pthread_mutex_unlock(&copy->mutex);
}

struct worker {
    struct chunk chunk;
    struct copy *copy;
    void (*work)(struct copy *copy, struct chunk *chunk);
    pthread_t thread;
};

static void *run_worker(void *pointer)
{
    struct worker *worker = pointer;
    worker->work(worker->copy, &worker->chunk);
    return NULL;
}

static int run(struct copy *copy, void (*work)(struct copy *, struct chunk *), const char *action)
{
    /* One more than the cores, because one is often waiting for the disk. */
    size_t count = MIN((size_t)crew_core_count() + 1, MAX_WORKERS), started = 1;
    auto_free struct worker *workers = calloc(count, sizeof *workers);
    if (!workers)
        return error_no_memory(copy->error);
    copy->error->result = 0;
    pthread_mutex_init(&copy->mutex, NULL);
    pthread_cond_init(&copy->advanced, NULL);
    copy->bar = progress_bar_start(action);
    fcntl(copy->fd, F_SETPIPE_SZ, 4 * CHUNK_BYTES);

    for (; started < count; started++) {
        workers[started].copy = copy;
        workers[started].work = work;
        if (pthread_create(&workers[started].thread, NULL, run_worker, &workers[started]) != 0)
            break;
    }
    work(copy, &workers[0].chunk);
    while (--started > 0)
        pthread_join(workers[started].thread, NULL);
    explicit_bzero(workers, count * sizeof *workers);
    progress_bar_erase(&copy->bar);
    return copy->error->result;
}

bool copy_keeps_holes(const struct volume_spec *spec)
{
    return spec->allow_discards && volume_spec_is_authenticated(spec);
}

int copy_in(struct volume *volume, const struct volume_spec *spec, int fd, const char *name,
            uint64_t total_bytes, struct error *error)
{
    struct copy copy = { volume, spec->sector_bytes, fd, name, NULL, total_bytes, .error = error };
    copy.makes_holes = copy_keeps_holes(spec);
    int result = run(&copy, import_chunks, "importing"), finished = volume_finish(volume);
    if (result < 0 || finished == 0)
        return result;
    return error_system(error, finished, "some writes may not have reached the disk");
}

/* What is skipped reads as zeroes only beyond the end of a file, and appending skips nothing. */
static bool takes_holes(int fd)
{
    struct stat status;
    return fstat(fd, &status) == 0 && S_ISREG(status.st_mode) && !(fcntl(fd, F_GETFL) & O_APPEND) &&
           lseek(fd, 0, SEEK_CUR) >= status.st_size;
}

/* A hole at the end is no part of the file until it is given that length. */
static int end_file(int fd)
{
    struct stat status;
    off_t end = lseek(fd, 0, SEEK_CUR);
    return end < 0 || fstat(fd, &status) < 0 || (status.st_size < end && ftruncate(fd, end) < 0)
               ? -errno
               : 0;
}

int copy_out(struct volume *volume, uint32_t sector_bytes, int fd, const char *name,
             struct damage *damage, struct error *error)
{
    uint64_t total_bytes = volume_size_bytes(volume);
    struct copy copy = { volume, sector_bytes, fd, name, damage, total_bytes, .error = error };
    if (damage)
        damage->doubts = volume_doubts(volume);
    copy.makes_holes = fd >= 0 && takes_holes(fd);
    int result = run(&copy, export_chunks, fd < 0 ? "verifying" : "exporting");
    int ended = copy.makes_holes ? end_file(fd) : 0;
    return result == 0 && ended < 0 ? error_system(error, ended, "cannot write %s", name) : result;
}

bool damage_found(const struct damage *damage)
{
    return damage->bytes > 0 || damage->doubts.journal || damage->doubts.size;
}

void damage_print(const struct damage *damage, FILE *stream, const char *prefix)
{
    if (damage->doubts.journal)
        report_to(
            stream, prefix,
            "unreadable: the journal; unless the volume was closed cleanly, sectors that pass "
            "may lack its last writes");
    if (damage->doubts.size)
        report_to(
            stream, prefix,
            "unreadable: the record of the size; the volume is taken to reach the image's end");
    for (size_t i = 0; i < damage->range_count; i++)
        report_to(stream, prefix, "damaged: bytes %" PRIu64 " to %" PRIu64 " (%s)",
                  damage->ranges[i].offset, damage->ranges[i].offset + damage->ranges[i].bytes - 1,
                  size_text(damage->ranges[i].bytes).text);
    if (damage->truncated)
        report_to(stream, prefix, "damaged: more ranges after these %d", DAMAGE_MAX_RANGES);
}

void damage_add_json(const struct damage *damage, struct json_object *report)
{
    json_add_number(report, "damaged_bytes", damage->bytes);
    struct json_object *ranges = json_add_array(report, "damaged");
    for (size_t i = 0; i < damage->range_count; i++) {
        struct json_object *range = json_add_object(ranges, NULL);
        json_add_number(range, "offset", damage->ranges[i].offset);
        json_add_number(range, "length", damage->ranges[i].bytes);
    }
    json_add_switch(report, "truncated", damage->truncated);
    json_add_switch(report, "journal_unreadable", damage->doubts.journal);
    json_add_switch(report, "size_unreadable", damage->doubts.size);
}
