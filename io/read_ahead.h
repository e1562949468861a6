/* Large and sequential reads of a direct descriptor: the disk fills chunks while their reader
 * works on earlier ones. */
#pragma once

#include "io/store.h"

struct read_ahead;

/* Borrows both. inner is the store on fd, and is only asked for its size. Returns NULL without
 * memory or rings. */
struct read_ahead *read_ahead_new(int fd, struct store *inner);
void read_ahead_free(struct read_ahead *ahead);

/* As the store's lend. It stops before a chunk that failed, for whatever reason: the fault may be
 * in bytes that nobody asked for. */
size_t read_ahead_lend(struct read_ahead *ahead, size_t bytes, uint64_t offset, store_user *use,
                       void *context);

/* Call before a write, flush or discard that may sleep in the kernel. Linux reports a read through
 * the thread that started it, so this waits for those of the calling one. */
void read_ahead_settle(struct read_ahead *ahead);

/* Call when a write or discard has ended, well or badly, and before its client hears of that. Not
 * earlier: a chunk may be started while it runs. */
void read_ahead_forget(struct read_ahead *ahead, uint64_t bytes, uint64_t offset);
