/* Making a filesystem inside a new volume. */
#pragma once

#include "daemon/image/image.h"

/* Whether mkfs_run can work: a known type, its mkfs installed, and a route to the volume.
 * Changes nothing. */
int mkfs_check(const char *type, struct error *error);

/* Make a filesystem of that type, with that label (cut to fit; may be null), in an
 * unlocked and writable image. It belongs to the caller, or to the user behind sudo. Call it with
 * no other threads running. */
int mkfs_run(const struct image *image, const char *type, const char *label, struct error *error);
