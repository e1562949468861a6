#include "io/read_ahead.h"

#include "base/clock.h"
#include "base/pool.h"
#include "base/size.h"
#include "io/ring.h"

#include <pthread.h>

#define CHUNK_BYTES (256 * KIB)
#define CHUNK_COUNT 10
/* A lone read up to this size has nothing to overlap with, and is left to its caller. */
#define SMALL_BYTES (128 * KIB)

/* Reads are a stream while they stay near its head: parallel ones arrive out of order. We read
 * ahead of it by an eighth of its length, so little is wasted when it ends, and nothing on random
 * requests of up to STREAM_MIN_BYTES. */
#define NEAR_BYTES (8 * MIB)
#define STREAM_MIN_BYTES (4 * MIB)
#define AHEAD_SHARE 8
#define AHEAD_MAX_BYTES (1280 * KIB)
/* Keys can be changed from outside while a disk is served, so nothing is kept for long. */
#define MAX_AGE_MS 1000

struct ahead_chunk {
    /* Under the read_ahead's lock. The range changes only while the chunk has no users. */
    uint64_t start, end;
    bool is_current; /* no write has touched the range since it was claimed */
    double claimed_ms;
    unsigned users;

    /* Each has a ring, because the thread that starts a chunk is seldom the one that awaits it. */
    pthread_mutex_t lock;
    struct ring *ring;
    _Atomic pthread_t starter; /* until its read is awaited; then 0 */
    struct ring_transfer read;
    enum {
        CLAIMED,
        RUNNING,
        GOOD,
        FAILED
    } stage;
};

struct read_ahead {
    int fd;
    struct store *inner;
    uint64_t size_bytes;
    struct pool *memory;

    pthread_mutex_t lock; /* never held across a system call */
    pthread_cond_t released;
    uint64_t head;         /* where the stream's furthest read ended */
    uint64_t stream_bytes; /* how much it has read, less what it skipped */
    double now_ms;         /* when the latest read began */
    struct ahead_chunk chunks[CHUNK_COUNT];
};

/* The chunks that a call uses: first those that it lends, in order, then those read ahead. */
struct chunk_plan {
    struct ahead_chunk *chunks[CHUNK_COUNT];
    size_t lent_count, count;
};

static uint64_t distance(uint64_t a, uint64_t b)
{
    return a > b ? a - b : b - a;
}

static bool is_next(const struct read_ahead *ahead, const struct ahead_chunk *chunk)
{
    return chunk->end > ahead->head && chunk->start < ahead->head + AHEAD_MAX_BYTES;
}

/* A stream that is too slow to use what we read for it starts afresh. */
static void forget_old(struct read_ahead *ahead)
{
    ahead->now_ms = clock_ms(CLOCK_MONOTONIC_COARSE);
    for (struct ahead_chunk *chunk = ahead->chunks; chunk < ahead->chunks + CHUNK_COUNT; chunk++)
        if (chunk->is_current && ahead->now_ms - chunk->claimed_ms > MAX_AGE_MS) {
            chunk->is_current = false;
            ahead->stream_bytes = is_next(ahead, chunk) ? 0 : ahead->stream_bytes;
        }
}

/* Returns how far to read ahead of the stream's head. */
static uint64_t follow_stream(struct read_ahead *ahead, uint64_t start, uint64_t end)
{
    uint64_t skipped = start - MIN(start, ahead->head), grown = ahead->stream_bytes + (end - start);
    if (distance(start, ahead->head) <= NEAR_BYTES && skipped < grown) {
        ahead->stream_bytes = MIN(grown - skipped, AHEAD_SHARE * AHEAD_MAX_BYTES);
        ahead->head = MAX(ahead->head, end);
        return ahead->stream_bytes > STREAM_MIN_BYTES ? ahead->stream_bytes / AHEAD_SHARE : 0;
    }
    /* A filesystem looks elsewhere now and then, and carries on. */
    ahead->stream_bytes /= 2;
    if (ahead->stream_bytes < STREAM_MIN_BYTES) {
        ahead->stream_bytes = end - start;
        ahead->head = end;
    }
    return 0;
}

static struct ahead_chunk *find(struct read_ahead *ahead, uint64_t offset)
{
    for (struct ahead_chunk *chunk = ahead->chunks; chunk < ahead->chunks + CHUNK_COUNT; chunk++)
        if (chunk->is_current && chunk->start <= offset && offset < chunk->end)
            return chunk;
    return NULL;
}

/* The higher, the less likely it is to be read; 0 for one that lies just ahead of the stream. */
static uint64_t idleness(const struct read_ahead *ahead, const struct ahead_chunk *chunk)
{
    if (!chunk->is_current)
        return UINT64_MAX;
    return is_next(ahead, chunk) ? 0 : distance(chunk->start, ahead->head);
}

/* Give the idlest chunk a range that begins with offset, and ends by limit. */
static struct ahead_chunk *claim(struct read_ahead *ahead, uint64_t offset, uint64_t limit,
                                 uint64_t least_idleness)
{
    uint64_t start = round_down(offset, STORE_ALIGNMENT);
    uint64_t end = MIN(round_up(limit, STORE_ALIGNMENT), start + CHUNK_BYTES);
    struct ahead_chunk *idlest = NULL;
    for (struct ahead_chunk *chunk = ahead->chunks; chunk < ahead->chunks + CHUNK_COUNT; chunk++) {
        if (chunk->is_current && chunk->start > start)
            end = MIN(end, chunk->start);
        if (chunk->users == 0 && idleness(ahead, chunk) >= least_idleness) {
            idlest = chunk;
            least_idleness = idleness(ahead, chunk);
        }
    }
    if (idlest) {
        idlest->start = start;
        idlest->end = MIN(end, ahead->size_bytes);
        idlest->is_current = true;
        idlest->claimed_ms = ahead->now_ms;
        idlest->stage = CLAIMED;
    }
    return idlest;
}

static void add_to_plan(struct chunk_plan *plan, struct ahead_chunk *chunk)
{
    chunk->users++;
    plan->chunks[plan->count++] = chunk;
}

/* As much of the range as there are chunks for. A large read waits for the first. */
static void plan_lending(struct read_ahead *ahead, struct chunk_plan *plan, uint64_t at,
                         uint64_t end, bool is_large)
{
    while (at < end) {
        struct ahead_chunk *chunk = find(ahead, at) ?: is_large ? claim(ahead, at, end, 0) : NULL;
        if (chunk) {
            add_to_plan(plan, chunk);
            at = chunk->end;
        } else if (is_large && plan->count == 0) {
            pthread_cond_wait(&ahead->released, &ahead->lock);
        } else {
            break;
        }
    }
    plan->lent_count = plan->count;
}

static void plan_ahead(struct read_ahead *ahead, struct chunk_plan *plan, uint64_t ahead_bytes)
{
    uint64_t end = MIN(ahead->head + ahead_bytes, ahead->size_bytes);
    for (uint64_t at = ahead->head; at < end;) {
        struct ahead_chunk *chunk = find(ahead, at);
        if (!chunk && (chunk = claim(ahead, at, ahead->size_bytes, 1)))
            add_to_plan(plan, chunk);
        at = chunk ? chunk->end : end;
    }
}

/* For these two the caller holds the chunk's lock. */
static void await_read(struct ahead_chunk *chunk)
{
    ring_await(chunk->ring);
    chunk->starter = 0;
}

static void start_if_claimed(const struct read_ahead *ahead, struct ahead_chunk *chunk)
{
    if (chunk->stage != CLAIMED)
        return;
    await_read(chunk); /* one that nobody came for */
    chunk->read.bytes = (size_t)(chunk->end - chunk->start);
    chunk->read.offset = chunk->start;
    ring_queue(chunk->ring, ahead->fd, &chunk->read);
    ring_start(chunk->ring);
    chunk->starter = pthread_self();
    chunk->stage = RUNNING;
}

static bool await_chunk(const struct read_ahead *ahead, struct ahead_chunk *chunk)
{
    pthread_mutex_lock(&chunk->lock);
    start_if_claimed(ahead, chunk);
    if (chunk->stage == RUNNING) {
        await_read(chunk);
        bool is_whole = chunk->read.result == (int)chunk->read.bytes;
        /* A file that was cut short may have holes by now. */
        is_whole = is_whole && store_size(ahead->inner) >= (int64_t)ahead->size_bytes;
        chunk->stage = is_whole ? GOOD : FAILED;
    }
    bool is_good = chunk->stage == GOOD;
    pthread_mutex_unlock(&chunk->lock);
    return is_good;
}

static void release(struct read_ahead *ahead, struct ahead_chunk *chunk, bool has_failed)
{
    pthread_mutex_lock(&ahead->lock);
    if (has_failed) { /* a drive takes seconds over a bad block: do not go looking for more */
        chunk->is_current = false;
        ahead->stream_bytes = 0;
    }
    if (--chunk->users == 0)
        pthread_cond_signal(&ahead->released);
    pthread_mutex_unlock(&ahead->lock);
}

/* Returns how far the user got. */
static uint64_t carry_out(struct read_ahead *ahead, const struct chunk_plan *plan, uint64_t at,
                          uint64_t end, store_user *use, void *context)
{
    for (size_t i = 0; i < plan->count; i++) {
        struct ahead_chunk *chunk = plan->chunks[i];
        if (pthread_mutex_trylock(&chunk->lock) == 0) { /* or else its first reader will */
            start_if_claimed(ahead, chunk);
            pthread_mutex_unlock(&chunk->lock);
        }
        if (i >= plan->lent_count)
            release(ahead, chunk, false);
    }
    for (size_t i = 0; i < plan->lent_count; i++) {
        struct ahead_chunk *chunk = plan->chunks[i];
        bool is_due = at >= chunk->start, is_good = is_due && await_chunk(ahead, chunk);
        if (is_good)
            at += use(context, (char *)chunk->read.buffer + (at - chunk->start),
                      (size_t)(MIN(end, chunk->end) - at), at);
        release(ahead, chunk, is_due && !is_good);
    }
    return at;
}

size_t read_ahead_lend(struct read_ahead *ahead, size_t bytes, uint64_t offset, store_user *use,
                       void *context)
{
    if (offset > ahead->size_bytes || bytes > ahead->size_bytes - offset)
        return 0;
    uint64_t at = offset, end = offset + bytes;
    for (bool goes_on = true; goes_on && at < end;) {
        struct chunk_plan plan = { .count = 0 };
        pthread_mutex_lock(&ahead->lock);
        forget_old(ahead);
        uint64_t ahead_bytes = at == offset ? follow_stream(ahead, offset, end) : 0;
        plan_lending(ahead, &plan, at, end, bytes > SMALL_BYTES);
        plan_ahead(ahead, &plan, ahead_bytes);
        uint64_t planned_end = plan.lent_count ? plan.chunks[plan.lent_count - 1]->end : end;
        pthread_mutex_unlock(&ahead->lock);
        at = carry_out(ahead, &plan, at, end, use, context);
        goes_on = at == planned_end;
    }
    return (size_t)(at - offset);
}

void read_ahead_settle(struct read_ahead *ahead)
{
    pthread_t self = pthread_self();
    for (struct ahead_chunk *chunk = ahead->chunks; chunk < ahead->chunks + CHUNK_COUNT; chunk++) {
        if (!pthread_equal(chunk->starter, self))
            continue;
        pthread_mutex_lock(&chunk->lock);
        await_read(chunk);
        pthread_mutex_unlock(&chunk->lock);
    }
}

void read_ahead_forget(struct read_ahead *ahead, uint64_t bytes, uint64_t offset)
{
    pthread_mutex_lock(&ahead->lock);
    for (struct ahead_chunk *chunk = ahead->chunks; chunk < ahead->chunks + CHUNK_COUNT; chunk++)
        chunk->is_current &= chunk->end <= offset || offset + bytes <= chunk->start;
    pthread_mutex_unlock(&ahead->lock);
}

struct read_ahead *read_ahead_new(int fd, struct store *inner)
{
    struct read_ahead *ahead = malloc(sizeof *ahead);
    if (!ahead)
        return NULL;
    int64_t size_bytes = store_size(inner);
    *ahead = (struct read_ahead){
        .fd = fd,
        .inner = inner,
        .size_bytes = (uint64_t)MAX(size_bytes, 0),
        .memory = pool_new(CHUNK_COUNT, CHUNK_BYTES),
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .released = PTHREAD_COND_INITIALIZER,
    };
    for (struct ahead_chunk *chunk = ahead->chunks; chunk < ahead->chunks + CHUNK_COUNT; chunk++) {
        if (!ahead->memory || !(chunk->ring = ring_new())) {
            read_ahead_free(ahead);
            return NULL;
        }
        pthread_mutex_init(&chunk->lock, NULL);
        chunk->read.buffer = pool_take(ahead->memory);
    }
    return ahead;
}

void read_ahead_free(struct read_ahead *ahead)
{
    if (!ahead)
        return;
    for (size_t i = 0; i < CHUNK_COUNT; i++)
        ring_free(ahead->chunks[i].ring);
    pool_free(ahead->memory);
    free(ahead);
}
