#include "plugin/backend_store.h"

#include "base/size.h"
#include "io/call_store.h"

#define MAX_CALL_BYTES (32 * MIB)

struct backend {
    struct call_store base;
    nbdkit_next *next;
    bool prepared;
    bool parallel;
    bool can_flush;
    bool can_trim;
    pthread_mutex_t turn;
};

static int call(struct call_store *store, enum store_action action, void *buffer, uint32_t bytes,
                uint64_t offset)
{
    struct backend *backend = (struct backend *)store;
    nbdkit_next *next = backend->next;
    int errnum = 0, result = 0;
    if (!backend->parallel)
        pthread_mutex_lock(&backend->turn);
    if (action == STORE_READ)
        result = next->pread(next, buffer, bytes, offset, 0, &errnum);
    else if (action == STORE_WRITE)
        result = next->pwrite(next, buffer, bytes, offset, 0, &errnum);
    else if (action == STORE_DISCARD && backend->can_trim)
        result = next->trim(next, bytes, offset, 0, &errnum);
    else if (action == STORE_FLUSH && backend->can_flush)
        result = next->flush(next, 0, &errnum);
    if (!backend->parallel)
        pthread_mutex_unlock(&backend->turn);
    return result == 0 ? 0 : -(errnum ? errnum : EIO);
}

static void backend_free(struct call_store *store)
{
    struct backend *backend = (struct backend *)store;
    if (backend->prepared)
        backend->next->finalize(backend->next);
    if (backend->next)
        nbdkit_next_context_close(backend->next);
    free(backend);
}

int backend_store_open(struct store **store, nbdkit_backend *backend, bool readonly, bool parallel,
                       struct backend_traits *traits, struct error *error)
{
    struct backend *self = malloc(sizeof *self);
    if (!self)
        return error_no_memory(error);
    nbdkit_next *next = nbdkit_next_context_open(backend, readonly, "", true);
    *self = (struct backend){
        .base = { CALL_STORE(call, 0), .free = backend_free, .max_call_bytes = MAX_CALL_BYTES },
        .next = next,
        .prepared = next && next->prepare(next) == 0,
        .parallel = parallel,
        .turn = PTHREAD_MUTEX_INITIALIZER,
    };
    auto_release(store_free) struct store *opened = &self->base.store;

    /* nbdkit insists that each of these is asked before the call that depends on it. */
    int64_t size_bytes;
    int writable, can_flush, can_trim;
    if (!self->prepared || (size_bytes = next->get_size(next)) < 0 ||
        (writable = next->can_write(next)) < 0 || (can_flush = next->can_flush(next)) < 0 ||
        (can_trim = next->can_trim(next)) < 0)
        return error_set(error, EIO, "the plugin cannot open its disk, as it says above");
    self->base.size_bytes = (uint64_t)size_bytes;
    self->can_flush = can_flush;
    self->can_trim = can_trim;
    *traits = (struct backend_traits){ writable, can_flush, next->is_rotational(next) > 0 };
    *store = TAKE(opened);
    return 0;
}
