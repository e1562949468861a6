#include "plugin/watched_store.h"

#include "base/size.h"

#include <nbdkit-filter.h>
#include <string.h>

struct watched {
    struct store store;
    struct store *inner;
    struct carryover *carryover;
};

static struct store *begin(struct store *store)
{
    struct watched *self = (struct watched *)store;
    self->carryover->traffic.begun_calls++;
    return self->inner;
}

static int end(struct store *store, int result, const char *action, size_t written_bytes)
{
    struct store_traffic *traffic = &((struct watched *)store)->carryover->traffic;
    traffic->ended_calls++;
    if (written_bytes > 0)
        traffic->written_kib += round_up(written_bytes, KIB) / KIB;
    if (result < 0)
        nbdkit_error("cannot %s the disk: %s", action, strerror(-result));
    return result;
}

/* A call that did nothing is no sign that the disk answers. */
static void take_back(struct store *store)
{
    ((struct watched *)store)->carryover->traffic.begun_calls--;
}

static int watched_read(struct store *store, void *buffer, size_t bytes, uint64_t offset)
{
    return end(store, store_read(begin(store), buffer, bytes, offset), "read", 0);
}

static int watched_flush(struct store *store)
{
    struct carryover *carryover = ((struct watched *)store)->carryover;
    unsigned written_kib = carryover->traffic.written_kib;
    int result = store_flush(begin(store));
    if (result < 0)
        carryover->flush_error = -result;
    else if (!carryover->flush_error)
        carryover->traffic.flushed_kib = written_kib;
    return end(store, result, "flush", 0);
}

static int watched_write(struct store *store, const void *buffer, size_t bytes, uint64_t offset)
{
    return end(store, store_write(begin(store), buffer, bytes, offset), "write", bytes);
}

static int watched_discard(struct store *store, uint64_t bytes, uint64_t offset)
{
    return end(store, store_discard(begin(store), bytes, offset), "discard from", 0);
}

static size_t watched_lend(struct store *store, size_t bytes, uint64_t offset, store_user *use,
                           void *context)
{
    size_t lent_bytes = store_lend(begin(store), bytes, offset, use, context);
    if (lent_bytes > 0)
        end(store, 0, "read", 0);
    else
        take_back(store);
    return lent_bytes;
}

static int watched_write_made(struct store *store, size_t bytes, uint64_t offset, store_maker *make,
                              void *context)
{
    int result = store_write_made(begin(store), bytes, offset, make, context);
    if (result != STORE_DECLINED)
        return end(store, result, "write", bytes);
    take_back(store);
    return result;
}

static int watched_write_many(struct store *store, const struct store_part *parts, size_t count)
{
    size_t bytes = 0;
    for (size_t i = 0; i < count; i++)
        bytes += parts[i].bytes;
    return end(store, store_write_many(begin(store), parts, count), "write", bytes);
}

static int64_t watched_size(struct store *store)
{
    return store_size(((struct watched *)store)->inner);
}

static void watched_free(struct store *store)
{
    store_free(((struct watched *)store)->inner);
    free(store);
}

static const struct store_ops watched_ops = {
    .read = watched_read,
    .write = watched_write,
    .flush = watched_flush,
    .discard = watched_discard,
    .size = watched_size,
    .free = watched_free,
    .lend = watched_lend,
    .write_made = watched_write_made,
    .write_many = watched_write_many,
};

struct store *watched_store_new(struct store *inner, struct carryover *carryover)
{
    struct watched *self = malloc(sizeof *self);
    if (!self) {
        store_free(inner);
        return NULL;
    }
    *self = (struct watched){ { &watched_ops }, inner, carryover };
    /* The calls of a server that died will never end. */
    carryover->traffic.begun_calls = carryover->traffic.ended_calls;
    return &self->store;
}
