/* Reads and writes through io_uring, which go on while their caller does something else. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define RING_ENTRIES 32

/* For one thread at a time. */
struct ring;

struct ring_transfer {
    bool writing;
    void *buffer;
    size_t bytes;
    uint64_t offset;
    /* After ring_await: as from pread or pwrite, with a negative errno. -EAGAIN if the ring could
     * not do it, which is no fault of the disk's. */
    int result;
};

/* NULL where io_uring is missing, denied or out of locked memory. */
struct ring *ring_new(void);
/* Waits for its transfers. */
void ring_free(struct ring *ring);

/* The calling thread's own, which ends with the thread; or NULL, likewise. */
struct ring *ring_of_thread(void);

/* Queue at most RING_ENTRIES between two calls of ring_await. Until that returns, the transfer and
 * its buffer are the kernel's. */
void ring_queue(struct ring *ring, int fd, struct ring_transfer *transfer);

/* Start what is queued; or start it, and wait until all transfers have ended. */
void ring_start(struct ring *ring);
void ring_await(struct ring *ring);
