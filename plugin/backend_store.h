/* The plugin beneath the filter, as a store. */
#pragma once

#include <nbdkit-filter.h>

#include "base/error.h"
#include "io/store.h"

struct backend_traits {
    bool writable;
    bool can_flush;
    bool is_rotational;
};

/* Opens one context that all clients share, so the volume has one view of its storage. Unless
 * parallel, the plugin gets one call at a time. */
int backend_store_open(struct store **store, nbdkit_backend *backend, bool readonly, bool parallel,
                       struct backend_traits *traits, struct error *error);
