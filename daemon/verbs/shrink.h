/* Making room at the end of a disk that an ext filesystem fills. */
#pragma once

#include "base/error.h"

#include <stdint.h>

#define OR_HEADER "or keep the header apart with --header FILE, which moves nothing"

/* Returns 0 if the filesystem on a device can be made that small, or is so. Never writes. */
int shrink_check(const char *device, uint64_t bytes, struct error *error);

/* Check the filesystem on a device that nobody has open, and make it at most that large. */
int shrink_run(const char *device, uint64_t bytes, struct error *error);
