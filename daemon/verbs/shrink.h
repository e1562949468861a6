/* Making room at the end of a disk that an ext filesystem fills. */
#pragma once

#include "base/error.h"

#include <stdint.h>

/* Returns 0 if the tools are installed. */
int shrink_check(struct error *error);

/* Check the filesystem on a device that nobody has open, and make it at most that large. */
int shrink_ext(const char *device, uint64_t own_bytes, uint32_t block_bytes, uint64_t bytes,
               struct error *error);
