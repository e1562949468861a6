/* Storage as the volume code sees it: a file, a disk, an nbdkit plugin or a simulation. */
#pragma once

#include "base/cleanup.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Buffers aligned to this, at offsets and lengths that are too, need no copy under direct I/O. */
#define STORE_ALIGNMENT 4096

#define STORE_MAX_MADE_BYTES (1024 * 1024)
#define STORE_MAX_PARTS 32
#define STORE_DECLINED 1

/* Is shown the stored bytes at offset, and returns how many of them it has used. */
typedef size_t store_user(void *context, const void *data, size_t bytes, uint64_t offset);
/* Fills buffer with the bytes to store at offset. Returns 0 or a negative errno. */
typedef int store_maker(void *context, void *buffer, size_t bytes, uint64_t offset);

struct store_part {
    const void *data;
    size_t bytes;
    uint64_t offset;
};

/* An implementation embeds this as its first member. */
struct store {
    const struct store_ops *ops;
};

/* All but free are thread-safe and take any range and alignment. They transfer everything and
 * return 0, or return a negative errno; reading past the end gives -EIO. */
struct store_ops {
    int (*read)(struct store *store, void *buffer, size_t bytes, uint64_t offset);
    int (*write)(struct store *store, const void *buffer, size_t bytes, uint64_t offset);
    /* Every write that returned before the call survives power loss. */
    int (*flush)(struct store *store);
    /* The range's content becomes undefined. A store that cannot discard returns 0. */
    int (*discard)(struct store *store, uint64_t bytes, uint64_t offset);
    int64_t (*size)(struct store *store);
    void (*free)(struct store *store);

    /* The rest let the disk work while the caller does, and may be null. They too return only when
     * all is done. */

    /* Show use the range from its start, for as long as that is quicker than reading it and all is
     * used. Returns how many bytes were; the caller reads the others. */
    size_t (*lend)(struct store *store, size_t bytes, uint64_t offset, store_user *use,
                   void *context);
    /* Write up to STORE_MAX_MADE_BYTES, made in order and in multiples of STORE_ALIGNMENT but for
     * the last. It may return STORE_DECLINED, having done nothing. */
    int (*write_made)(struct store *store, size_t bytes, uint64_t offset, store_maker *make,
                      void *context);
    /* Write up to STORE_MAX_PARTS parts, which do not overlap, in any order. */
    int (*write_many)(struct store *store, const struct store_part *parts, size_t count);
};

static inline int store_read(struct store *store, void *buffer, size_t bytes, uint64_t offset)
{
    return store->ops->read(store, buffer, bytes, offset);
}

static inline int store_write(struct store *store, const void *buffer, size_t bytes,
                              uint64_t offset)
{
    return store->ops->write(store, buffer, bytes, offset);
}

static inline size_t store_lend(struct store *store, size_t bytes, uint64_t offset, store_user *use,
                                void *context)
{
    return store->ops->lend ? store->ops->lend(store, bytes, offset, use, context) : 0;
}

static inline int store_write_made(struct store *store, size_t bytes, uint64_t offset,
                                   store_maker *make, void *context)
{
    return store->ops->write_made ? store->ops->write_made(store, bytes, offset, make, context)
                                  : STORE_DECLINED;
}

static inline int store_write_many(struct store *store, const struct store_part *parts,
                                   size_t count)
{
    if (store->ops->write_many)
        return store->ops->write_many(store, parts, count);
    int result = 0;
    for (size_t i = 0; i < count && result == 0; i++)
        result = store_write(store, parts[i].data, parts[i].bytes, parts[i].offset);
    return result;
}

static inline int store_flush(struct store *store)
{
    return store->ops->flush(store);
}

static inline int store_discard(struct store *store, uint64_t bytes, uint64_t offset)
{
    return store->ops->discard(store, bytes, offset);
}

/* The size in bytes, or a negative errno. */
static inline int64_t store_size(struct store *store)
{
    return store->ops->size(store);
}

/* Does not flush. */
static inline void store_free(struct store *store)
{
    if (store)
        store->ops->free(store);
}
DEFINE_RELEASE(struct store *, store_free);
