/* Enlarging the filesystem in an unlocked and writable image, in two steps: one before the volume
 * grows, and one after. Call them with no other threads running. */
#pragma once

#include "daemon/verbs/filesystem.h"

/* Find the filesystem, and refuse one that resize_run could not enlarge. Like a mount, it
 * replays a journal. */
int resize_prepare(const struct image *image, const struct filesystem **kind, struct error *error);

/* Make it fill the volume, if it does not yet. */
int resize_run(const struct image *image, const struct filesystem *kind, struct error *error);
