/* An authenticated data area with its keys: its size, and its bytes. */
#pragma once

#include "base/error.h"
#include "io/store.h"
#include "volume/auth/geometry.h"
#include "volume/auth/keys.h"
#include "volume/doubts.h"
#include "volume/spec.h"

struct area {
    struct store *store; /* borrowed */
    uint64_t offset_bytes;
    uint32_t sector_bytes;
    uint64_t sector_count; /* as the size records give it */
    uint64_t room_sectors; /* how many the store has room for; fewer if its end is cut off */
    unsigned best_copy;    /* a size record that is sound and current */
    bool copies_agree;
    const struct aead *aead;
    struct secret *key_memory;
    const struct auth_keys *keys;
};

/* Derive the keys; does not touch the store. sector_count starts as 0. */
int area_new(struct area **area, struct store *store, const struct volume_spec *spec,
             const struct secret *key, struct error *error);
void area_free(struct area *area);
DEFINE_RELEASE(struct area *, area_free);

/* Set sector_count from the size records. Refuses a cut-off area unless it is only to be read.
 * Given doubts, it goes on without records that the store cannot read, and notes that there. */
int area_load_size(struct area *area, bool readonly, struct volume_doubts *doubts,
                   struct error *error);

/* The rest are thread-safe, and return 0 or the store's negative errno. */

/* Write sector_count to one record at a time, flushing each. */
int area_save_size(const struct area *area);

/* Filesystems report their own damage with the errnos by which we judge what was read. */
static inline int area_read(const struct area *area, void *buffer, size_t bytes, uint64_t offset)
{
    int result = store_read(area->store, buffer, bytes, area->offset_bytes + offset);
    return result == -EBADMSG || result == -EUCLEAN || result == -ENOTSUP ? -EIO : result;
}

static inline int area_write(const struct area *area, const void *buffer, size_t bytes,
                             uint64_t offset)
{
    return store_write(area->store, buffer, bytes, area->offset_bytes + offset);
}
