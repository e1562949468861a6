/* This process when memory is short: how much it can take, and keeping what it has. */
#pragma once

#include <stdint.h>

struct memory_room {
    uint64_t bytes;
    const char *bound; /* what sets it, as the subject of "... leaves 12 MiB" */
};

/* The least of the machine's available memory, its control groups' room and its resource limits. */
struct memory_room memory_room(void);

/* A process that the kernel writes dirty pages through must not wait for memory to do so. The
 * command marks such a one as an I/O flusher; memory locks do not survive its exec. */
void memory_lock_if_flusher(void);
