#include "io/window_store.h"

#include "io/call_store.h"

struct window {
    struct call_store base;
    struct store *whole;
    uint64_t offset;
};

static int call(struct call_store *store, enum store_action action, void *buffer, uint32_t bytes,
                uint64_t offset)
{
    const struct window *window = (struct window *)store;
    return store_call(window->whole, action, buffer, bytes, window->offset + offset);
}

static void window_free(struct call_store *store)
{
    free(store);
}

struct store *window_store_new(struct store *whole, uint64_t bytes, uint64_t offset)
{
    struct window *window = malloc(sizeof *window);
    if (!window)
        return NULL;
    *window = (struct window){ { CALL_STORE(call, bytes), .free = window_free }, whole, offset };
    return &window->base.store;
}
