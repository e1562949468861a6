#include "io/call_store.h"

#include "base/size.h"

#include <errno.h>

static int split(struct store *store, enum store_action action, char *buffer, uint64_t bytes,
                 uint64_t offset)
{
    struct call_store *self = (struct call_store *)store;
    uint64_t step = self->max_call_bytes ?: GIB;
    int result = offset <= self->size_bytes && bytes <= self->size_bytes - offset ? 0 : -EIO;
    for (uint64_t done = 0; done < bytes && result == 0; done += step)
        result = self->call(self, action, buffer ? buffer + done : NULL,
                            (uint32_t)MIN(bytes - done, step), offset + done);
    return result;
}

static int call_read(struct store *store, void *buffer, size_t bytes, uint64_t offset)
{
    return split(store, STORE_READ, buffer, bytes, offset);
}

static int call_flush(struct store *store)
{
    struct call_store *self = (struct call_store *)store;
    flush_latch_enter(&self->latch);
    return flush_latch_leave(&self->latch, self->call(self, STORE_FLUSH, NULL, 0, 0));
}

static int call_write(struct store *store, const void *buffer, size_t bytes, uint64_t offset)
{
    return split(store, STORE_WRITE, (char *)buffer, bytes, offset);
}

static int call_discard(struct store *store, uint64_t bytes, uint64_t offset)
{
    return split(store, STORE_DISCARD, NULL, bytes, offset);
}

static int64_t call_size(struct store *store)
{
    return (int64_t)((struct call_store *)store)->size_bytes;
}

static void call_free(struct store *store)
{
    ((struct call_store *)store)->free((struct call_store *)store);
}

const struct store_ops call_store_ops = {
    call_read, call_write, call_flush, call_discard, call_size, .free = call_free,
};

int store_call(struct store *store, enum store_action action, void *buffer, uint32_t bytes,
               uint64_t offset)
{
    if (action == STORE_READ)
        return store_read(store, buffer, bytes, offset);
    if (action == STORE_WRITE)
        return store_write(store, buffer, bytes, offset);
    return action == STORE_DISCARD ? store_discard(store, bytes, offset) : store_flush(store);
}
