/* How whole sectors are kept in a store: one for one, or authenticated behind a journal. */
#pragma once

#include "base/error.h"
#include "base/secret.h"
#include "io/store.h"
#include "volume/carryover.h"
#include "volume/doubts.h"
#include "volume/spec.h"

/* What a layout encrypts at a time. It bounds a worker's memory, and stays in the cache between the
 * cipher and the copy to the kernel. */
#define LAYOUT_PIECE_BYTES (128 * 1024)

/* An implementation embeds this as its first member. */
struct layout {
    const struct layout_ops *ops;
    uint64_t sector_count;
    size_t max_call_bytes;   /* of one read or write: a piece, or up to STORE_MAX_MADE_BYTES */
    const char *simd_kernel; /* what runs the cipher */
    struct volume_doubts doubts;
};

/* Calls return 0 or a negative errno. They may run in parallel, but the caller keeps them inside
 * the volume, never lets a write or discard overlap any other call's sectors, and only reads a
 * read-only volume. Buffers have any alignment. */
struct layout_ops {
    /* Returns -EBADMSG if a sector fails its check. Such sectors are zeroed in plaintext, the rest
     * are delivered, and intact (room for a piece) tells which are which. */
    int (*read)(struct layout *layout, uint8_t *plaintext, uint64_t first_sector,
                size_t sector_count, bool *intact);
    int (*write)(struct layout *layout, const uint8_t *plaintext, uint64_t first_sector,
                 size_t sector_count);
    int (*discard)(struct layout *layout, uint64_t first_sector, uint64_t sector_count);
    int (*flush)(struct layout *layout);
    /* Flush and leave nothing to recover. Only free follows. */
    int (*finish)(struct layout *layout);
    /* Never writes. */
    void (*free)(struct layout *layout);
};

/* Both borrow the store until they are freed, and keep neither spec nor key. The caller has
 * resolved spec->area_bytes, and checked that the area lies inside the store. */
int layout_plain_open(struct layout **layout, struct store *store, const struct volume_spec *spec,
                      const struct secret *key, struct error *error);

/* Also borrows carryover, and takes up the writes that a dead process left in it. */
int layout_auth_open(struct layout **layout, struct store *store, const struct volume_spec *spec,
                     const struct secret *key, struct carryover *carryover, struct error *error);
