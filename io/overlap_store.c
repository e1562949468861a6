#include "io/overlap_store.h"

#include "base/pool.h"
#include "base/size.h"
#include "io/read_ahead.h"
#include "io/ring.h"
#include "io/write_order.h"

#include <assert.h>
#include <errno.h>
#include <string.h>

/* What is made at a time. A smaller write takes a turn only behind one that has. */
#define STEP_BYTES (128 * KIB)
#define LARGE_BUFFER_COUNT 3
#define STEP_BUFFER_COUNT 16

static_assert(STORE_MAX_MADE_BYTES / STEP_BYTES <= RING_ENTRIES, "a write's steps fit a ring");

struct overlap {
    struct store store;
    struct store *inner;
    int fd;
    size_t unit_bytes;
    uint64_t size_bytes;
    struct read_ahead *ahead;
    struct write_order order;
    struct pool *large_buffers, *step_buffers;
};

static size_t overlap_lend(struct store *store, size_t bytes, uint64_t offset, store_user *use,
                           void *context)
{
    return read_ahead_lend(((struct overlap *)store)->ahead, bytes, offset, use, context);
}

static size_t copy_out(void *cursor, const void *data, size_t bytes, uint64_t offset)
{
    (void)offset;
    *(void **)cursor = mempcpy(*(void **)cursor, data, bytes);
    return bytes;
}

static int overlap_read(struct store *store, void *buffer, size_t bytes, uint64_t offset)
{
    size_t done = overlap_lend(store, bytes, offset, copy_out, &buffer);
    struct store *inner = ((struct overlap *)store)->inner;
    return done == bytes ? 0 : store_read(inner, buffer, bytes - done, offset + done);
}

static int overlap_write(struct store *store, const void *buffer, size_t bytes, uint64_t offset)
{
    struct overlap *self = (struct overlap *)store;
    read_ahead_settle(self->ahead);
    int result = store_write(self->inner, buffer, bytes, offset);
    read_ahead_forget(self->ahead, bytes, offset);
    return result;
}

/* A file that has been cut short is left to the inner store, which guards its size. */
static struct ring *ring_for_writing(const struct overlap *self)
{
    return store_size(self->inner) >= (int64_t)self->size_bytes ? ring_of_thread() : NULL;
}

/* So is the last byte. */
static bool suits_ring(const struct overlap *self, size_t bytes, uint64_t offset)
{
    return (bytes | offset) % self->unit_bytes == 0 && offset < self->size_bytes &&
           bytes < self->size_bytes - offset;
}

static void queue_write(const struct overlap *self, struct ring *ring, struct ring_transfer *write,
                        const void *buffer, size_t bytes, uint64_t offset)
{
    *write = (struct ring_transfer){ true, (void *)buffer, bytes, offset, 0 };
    ring_queue(ring, self->fd, write);
}

static int finish_writes(struct overlap *self, struct ring *ring,
                         const struct ring_transfer *writes, size_t count)
{
    ring_await(ring);
    int result = 0;
    for (const struct ring_transfer *write = writes; write < writes + count; write++) {
        if (write->result < 0 && write->result != -EAGAIN)
            result = result ?: write->result;
        else if (write->result != (int)write->bytes)
            result =
                result ?: overlap_write(&self->store, write->buffer, write->bytes, write->offset);
        read_ahead_forget(self->ahead, write->bytes, write->offset);
    }
    return result;
}

/* A lone write starts as soon as a step is made, in parts that double. In company the disk has
 * work already, and is better served by one large request. */
static int overlap_write_made(struct store *store, size_t bytes, uint64_t offset, store_maker *make,
                              void *context)
{
    struct overlap *self = (struct overlap *)store;
    bool needs_turn = bytes >= STEP_BYTES || write_order_ends_at(&self->order, offset);
    struct ring *ring = needs_turn ? ring_for_writing(self) : NULL;
    if (!ring || !suits_ring(self, bytes, offset))
        return STORE_DECLINED;

    struct write_turn turn;
    bool has_company = write_order_enter(&self->order, &turn, bytes, offset);
    struct pool *pool = bytes > STEP_BYTES ? self->large_buffers : self->step_buffers;
    write_order_await(&self->order, &turn);
    char *buffer = pool_take(pool);
    write_order_pass(&self->order, &turn);

    struct ring_transfer writes[STORE_MAX_MADE_BYTES / STEP_BYTES];
    size_t count = 0;
    int result = 0;
    for (size_t done = 0, step; done < bytes; done += step) {
        step = has_company ? bytes : MIN(MAX(done, STEP_BYTES), bytes - done);
        if ((result = make(context, buffer + done, step, offset + done)) < 0)
            break;
        write_order_await(&self->order, &turn);
        queue_write(self, ring, &writes[count++], buffer + done, step, offset + done);
        ring_start(ring);
    }
    write_order_pass(&self->order, &turn);
    int written = finish_writes(self, ring, writes, count);
    write_order_leave(&self->order, &turn);
    pool_return(pool, buffer);
    return result ?: written;
}

static int overlap_write_many(struct store *store, const struct store_part *parts, size_t count)
{
    static_assert(STORE_MAX_PARTS <= RING_ENTRIES, "the parts fit a ring");
    struct overlap *self = (struct overlap *)store;
    struct ring *ring = ring_for_writing(self);
    struct ring_transfer writes[STORE_MAX_PARTS];
    struct store_part others[STORE_MAX_PARTS];
    size_t write_count = 0, other_count = 0;
    for (const struct store_part *part = parts; part < parts + count; part++)
        if (ring && (uintptr_t)part->data % self->unit_bytes == 0 &&
            suits_ring(self, part->bytes, part->offset))
            queue_write(self, ring, &writes[write_count++], part->data, part->bytes, part->offset);
        else
            others[other_count++] = *part;
    /* The ring's first: a filesystem that is being frozen waits for them, and blocks the others. */
    int result = ring ? finish_writes(self, ring, writes, write_count) : 0;
    for (size_t i = 0; i < other_count && result == 0; i++)
        result = overlap_write(store, others[i].data, others[i].bytes, others[i].offset);
    return result;
}

static int overlap_flush(struct store *store)
{
    struct overlap *self = (struct overlap *)store;
    read_ahead_settle(self->ahead);
    return store_flush(self->inner);
}

static int overlap_discard(struct store *store, uint64_t bytes, uint64_t offset)
{
    struct overlap *self = (struct overlap *)store;
    read_ahead_settle(self->ahead);
    int result = store_discard(self->inner, bytes, offset);
    read_ahead_forget(self->ahead, bytes, offset);
    return result;
}

static int64_t overlap_size(struct store *store)
{
    return store_size(((struct overlap *)store)->inner);
}

static void overlap_free(struct store *store)
{
    struct overlap *self = (struct overlap *)store;
    read_ahead_free(self->ahead);
    pool_free(self->large_buffers);
    pool_free(self->step_buffers);
    store_free(self->inner);
    free(self);
}

static const struct store_ops overlap_ops = {
    .read = overlap_read,
    .write = overlap_write,
    .flush = overlap_flush,
    .discard = overlap_discard,
    .size = overlap_size,
    .free = overlap_free,
    .lend = overlap_lend,
    .write_made = overlap_write_made,
    .write_many = overlap_write_many,
};

struct store *overlap_store_new(struct store *inner, int fd, size_t unit_bytes)
{
    struct overlap *self = malloc(sizeof *self);
    if (!self)
        return NULL;
    int64_t size_bytes = store_size(inner);
    *self = (struct overlap){
        .store = { &overlap_ops },
        .fd = fd,
        .unit_bytes = unit_bytes,
        .size_bytes = (uint64_t)MAX(size_bytes, 0),
        .ahead = read_ahead_new(fd, inner),
        .order = WRITE_ORDER_INITIALIZER,
        .large_buffers = pool_new(LARGE_BUFFER_COUNT, STORE_MAX_MADE_BYTES),
        .step_buffers = pool_new(STEP_BUFFER_COUNT, STEP_BYTES),
    };
    if (!self->ahead || !self->large_buffers || !self->step_buffers) {
        overlap_free(&self->store);
        return NULL;
    }
    self->inner = inner;
    return &self->store;
}
