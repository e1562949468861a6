#include "plugin/backend_store.h"

#include "base/latch.h"
#include "base/size.h"

#define MAX_CALL_BYTES (32 * MIB)

struct backend {
    struct store store;
    nbdkit_next *next;
    bool prepared;
    bool parallel;
    bool can_flush;
    bool can_trim;
    int64_t size_bytes;
    pthread_mutex_t turn;
    struct flush_latch latch;
    struct carryover *carryover; /* null without the command */
};

enum action {
    ACTION_READ,
    ACTION_WRITE,
    ACTION_TRIM,
    ACTION_FLUSH,
};

static int call(struct backend *backend, enum action action, char *buffer, uint32_t bytes,
                uint64_t offset)
{
    nbdkit_next *next = backend->next;
    int errnum = 0, result;
    if (backend->carryover)
        backend->carryover->traffic.begun_calls++;
    if (!backend->parallel)
        pthread_mutex_lock(&backend->turn);
    if (action == ACTION_READ)
        result = next->pread(next, buffer, bytes, offset, 0, &errnum);
    else if (action == ACTION_WRITE)
        result = next->pwrite(next, buffer, bytes, offset, 0, &errnum);
    else if (action == ACTION_TRIM)
        result = next->trim(next, bytes, offset, 0, &errnum);
    else
        result = next->flush(next, 0, &errnum);
    if (!backend->parallel)
        pthread_mutex_unlock(&backend->turn);
    if (backend->carryover)
        backend->carryover->traffic.ended_calls++;
    return result == 0 ? 0 : -(errnum ? errnum : EIO);
}

/* nbdkit aborts on a range outside the plugin's size. */
static int call_over(struct store *store, enum action action, char *buffer, uint64_t bytes,
                     uint64_t offset)
{
    struct backend *backend = (struct backend *)store;
    uint64_t size_bytes = (uint64_t)backend->size_bytes;
    int result = offset <= size_bytes && bytes <= size_bytes - offset ? 0 : -EIO;
    for (uint64_t done = 0; done < bytes && result == 0; done += MAX_CALL_BYTES)
        result = call(backend, action, buffer ? buffer + done : NULL,
                      (uint32_t)MIN(bytes - done, MAX_CALL_BYTES), offset + done);
    return result;
}

static int backend_read(struct store *store, void *buffer, size_t bytes, uint64_t offset)
{
    return call_over(store, ACTION_READ, buffer, bytes, offset);
}

static int backend_flush(struct store *store)
{
    struct backend *backend = (struct backend *)store;
    if (!backend->can_flush)
        return 0;
    struct carryover *carryover = backend->carryover;
    unsigned written_kib = carryover ? carryover->traffic.written_kib : 0;
    flush_latch_enter(&backend->latch);
    int result = flush_latch_leave(&backend->latch, call(backend, ACTION_FLUSH, NULL, 0, 0));
    /* Only here is it known that a durable write failed in its flush. */
    if (carryover && result < 0)
        carryover->flush_error = -result;
    else if (carryover)
        carryover->traffic.flushed_kib = written_kib;
    return result;
}

/* Not the plugin's FUA: its error would not tell a refused write from a lost writeback. */
static int backend_write(struct store *store, const void *buffer, size_t bytes, uint64_t offset,
                         bool durable)
{
    struct carryover *carryover = ((struct backend *)store)->carryover;
    int result = call_over(store, ACTION_WRITE, (char *)buffer, bytes, offset);
    if (carryover)
        carryover->traffic.written_kib += round_up(bytes, KIB) / KIB;
    return result == 0 && durable ? backend_flush(store) : result;
}

static int backend_discard(struct store *store, uint64_t bytes, uint64_t offset)
{
    bool can_trim = ((struct backend *)store)->can_trim;
    return can_trim ? call_over(store, ACTION_TRIM, NULL, bytes, offset) : 0;
}

static int64_t backend_size(struct store *store)
{
    return ((struct backend *)store)->size_bytes;
}

static void backend_free(struct store *store)
{
    struct backend *backend = (struct backend *)store;
    if (backend->prepared)
        backend->next->finalize(backend->next);
    if (backend->next)
        nbdkit_next_context_close(backend->next);
    free(backend);
}

static const struct store_ops backend_ops = {
    backend_read, backend_write, backend_flush, backend_discard, backend_size, backend_free,
};

int backend_store_open(struct store **store, nbdkit_backend *backend, bool readonly, bool parallel,
                       struct carryover *carryover, struct backend_traits *traits,
                       struct error *error)
{
    struct backend *self = malloc(sizeof *self);
    if (!self)
        return error_no_memory(error);
    nbdkit_next *next = nbdkit_next_context_open(backend, readonly, "", true);
    *self = (struct backend){
        .store = { &backend_ops },
        .next = next,
        .prepared = next && next->prepare(next) == 0,
        .parallel = parallel,
        .turn = PTHREAD_MUTEX_INITIALIZER,
        .latch = FLUSH_LATCH_INITIALIZER,
        .carryover = carryover,
    };
    if (carryover) /* the calls of a server that died will never end */
        carryover->traffic.begun_calls = carryover->traffic.ended_calls;
    auto_release(store_free) struct store *opened = &self->store;

    /* nbdkit insists that each of these is asked before the call that depends on it. */
    int writable, can_flush, can_trim;
    if (!self->prepared || (self->size_bytes = next->get_size(next)) < 0 ||
        (writable = next->can_write(next)) < 0 || (can_flush = next->can_flush(next)) < 0 ||
        (can_trim = next->can_trim(next)) < 0)
        return error_set(error, EIO, "the plugin cannot open its disk, as it says above");
    self->can_flush = can_flush;
    self->can_trim = can_trim;
    *traits = (struct backend_traits){ writable, can_flush, next->is_rotational(next) > 0 };
    *store = TAKE(opened);
    return 0;
}
