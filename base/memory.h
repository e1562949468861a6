/* How much memory this process can take without swapping or being killed. */
#pragma once

#include <stdint.h>

struct memory_room {
    uint64_t bytes;
    const char *bound; /* what sets it, as the subject of "... leaves 12 MiB" */
};

/* The least of the machine's available memory, its control groups' room and its resource limits. */
struct memory_room memory_room(void);
