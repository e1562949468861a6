/* Looking at the start of what a descriptor holds, even a pipe, without taking any of it. */
#pragma once

#include <stdint.h>

struct preview {
    /* To read with pread, or -1 if there is nothing to see. For a pipe it is a copy in memory, with
     * zeroes in place of all but the first bytes. */
    int fd;
    uint64_t offset; /* where the data begins in fd */
    uint64_t bytes;
};

/* Waits for a pipe's first bytes. */
struct preview preview_start(int source_fd);

/* Leaves the source standing where it stood, whoever has sought in it. */
void preview_end(struct preview *preview);
