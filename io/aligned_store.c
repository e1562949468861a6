#include "io/aligned_store.h"

#include "base/pool.h"
#include "base/size.h"

#include <pthread.h>
#include <string.h>

#define BOUNCE_COUNT 8
#define BOUNCE_BYTES (1 * MIB)

struct aligned_store {
    struct store store;
    struct store *inner;
    size_t unit_bytes;
    struct pool *bounces;
    /* Held while part of a unit is read, changed and written. Writes of whole units need not take
     * it: they could only meet such a change by overlapping it, which has no defined result. */
    pthread_mutex_t patching;
};

static bool is_aligned(const struct aligned_store *self, const void *buffer, size_t bytes,
                       uint64_t offset)
{
    return ((uintptr_t)buffer | bytes | offset) % self->unit_bytes == 0;
}

/* The next step through a bounce buffer: whole units, or part of one. */
static size_t step_bytes(const struct aligned_store *self, size_t bytes, uint64_t offset)
{
    size_t skip = offset % self->unit_bytes;
    if (skip > 0 || bytes < self->unit_bytes)
        return MIN(bytes, self->unit_bytes - skip);
    return MIN(round_down(bytes, self->unit_bytes), BOUNCE_BYTES);
}

static int aligned_read(struct store *store, void *buffer, size_t bytes, uint64_t offset)
{
    struct aligned_store *self = (struct aligned_store *)store;
    if (is_aligned(self, buffer, bytes, offset))
        return store_read(self->inner, buffer, bytes, offset);

    char *bounce = pool_take(self->bounces);
    int result = 0;
    for (size_t done = 0, step; done < bytes && result == 0; done += step) {
        size_t skip = (offset + done) % self->unit_bytes;
        step = step_bytes(self, bytes - done, offset + done);
        result = store_read(self->inner, bounce, MAX(step, self->unit_bytes), offset + done - skip);
        if (result == 0)
            memcpy((char *)buffer + done, bounce + skip, step);
    }
    pool_return(self->bounces, bounce);
    return result;
}

static int write_step(struct aligned_store *self, char *bounce, const char *data, size_t bytes,
                      uint64_t offset)
{
    if (bytes >= self->unit_bytes)
        return store_write(self->inner, memcpy(bounce, data, bytes), bytes, offset);

    size_t skip = offset % self->unit_bytes;
    pthread_mutex_lock(&self->patching);
    int result = store_read(self->inner, bounce, self->unit_bytes, offset - skip);
    memcpy(bounce + skip, data, bytes);
    if (result == 0)
        result = store_write(self->inner, bounce, self->unit_bytes, offset - skip);
    pthread_mutex_unlock(&self->patching);
    return result;
}

static int aligned_write(struct store *store, const void *buffer, size_t bytes, uint64_t offset)
{
    struct aligned_store *self = (struct aligned_store *)store;
    if (is_aligned(self, buffer, bytes, offset))
        return store_write(self->inner, buffer, bytes, offset);

    char *bounce = pool_take(self->bounces);
    int result = 0;
    for (size_t done = 0, step; done < bytes && result == 0; done += step) {
        step = step_bytes(self, bytes - done, offset + done);
        result = write_step(self, bounce, (const char *)buffer + done, step, offset + done);
    }
    pool_return(self->bounces, bounce);
    return result;
}

static int aligned_flush(struct store *store)
{
    return store_flush(((struct aligned_store *)store)->inner);
}

static int aligned_discard(struct store *store, uint64_t bytes, uint64_t offset)
{
    return store_discard(((struct aligned_store *)store)->inner, bytes, offset);
}

static int64_t aligned_size(struct store *store)
{
    return store_size(((struct aligned_store *)store)->inner);
}

static void aligned_free(struct store *store)
{
    struct aligned_store *self = (struct aligned_store *)store;
    store_free(self->inner);
    pool_free(self->bounces);
    free(self);
}

static const struct store_ops aligned_ops = {
    aligned_read, aligned_write, aligned_flush, aligned_discard, aligned_size, .free = aligned_free,
};

struct store *aligned_store_new(struct store *inner, size_t unit_bytes)
{
    struct aligned_store *self = malloc(sizeof *self);
    struct pool *bounces = pool_new(BOUNCE_COUNT, BOUNCE_BYTES);
    if (!self || !bounces) {
        free(self);
        pool_free(bounces);
        store_free(inner);
        return NULL;
    }
    *self = (struct aligned_store){
        { &aligned_ops }, inner, unit_bytes, bounces, PTHREAD_MUTEX_INITIALIZER,
    };
    return &self->store;
}
