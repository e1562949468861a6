/* Doing the numbered parts of one job on several threads, while the caller does something else. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <stddef.h>

#define CREW_MAX_THREADS 16

struct crew {
    void (*work)(struct crew *crew, size_t part);
    size_t part_count;
    atomic_size_t next_part;
    unsigned thread_count;
    pthread_t threads[CREW_MAX_THREADS];
};

/* How many cores this process may use. */
unsigned crew_core_count(void);

/* Set work and part_count first. Starts up to that many threads, which take the parts in order. */
void crew_start(struct crew *crew, unsigned thread_count);

/* Do the parts that nobody has taken, and wait for the others. Does nothing a second time. */
void crew_wait(struct crew *crew);
