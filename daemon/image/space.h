/* The room that a sparse image has yet to take from the filesystem that it lies on. */
#pragma once

#include "daemon/image/image.h"

struct space {
    uint64_t unreserved_bytes; /* 0 for anything but a file */
    uint64_t free_bytes;       /* UINT64_MAX if the filesystem does not say */
};

/* Of the first bytes of a place. What the file holds elsewhere, as in another partition, counts as
 * reserved, so the result is never too high. */
struct space space_measure(const struct place *place, uint64_t bytes);

/* For a mount: its filesystem may show room that is not there, and a write beyond that is lost. */
void space_warn_of_shortage(const struct image *image);

/* Returns -EINVAL if space_reserve cannot work there. */
int space_check(const struct place *place, struct error *error);

/* Reserve the first bytes of a place, within its length, and change nothing that it holds. Where
 * they clearly do not fit, none is taken. A disk needs nothing. */
int space_reserve(const struct place *place, uint64_t bytes, struct error *error);
