/* The room that a sparse image has yet to take from the filesystem that it lies on. */
#pragma once

#include "daemon/image/place.h"

struct space {
    uint64_t unreserved_bytes; /* 0 for anything but a file */
    uint64_t free_bytes;       /* UINT64_MAX if the filesystem does not say */
};

/* Of the file at path, of which a volume uses at most used_bytes. */
struct space space_measure(const char *path, uint64_t used_bytes);

/* Returns -EINVAL if space_reserve cannot work there. */
int space_check(const struct place *place, struct error *error);

/* Reserve the first bytes of a place, within its length, and change nothing that it holds. Where
 * they clearly do not fit, none is taken. A disk needs nothing. */
int space_reserve(const struct place *place, uint64_t bytes, struct error *error);
