/* Making a filesystem inside a new volume. */
#pragma once

#include "daemon/files/source.h"
#include "daemon/image/image.h"

struct mkfs_plan {
    const struct filesystem *kind; /* null if none is to be made */
    struct source source;
    bool is_in_memory; /* there is no route to the volume */
};

/* Check that mkfs_run can work, for a type that is null or known and a directory to fill it from,
 * which may be null. The second checks that against the volume's size. Both change nothing. */
int mkfs_plan(struct mkfs_plan *plan, const char *type, const char *from, struct error *error);
int mkfs_check_size(const struct mkfs_plan *plan, uint64_t volume_bytes, struct error *error);

/* Make the filesystem, with that label (cut to fit; may be null), in an unlocked and writable
 * image. Its top belongs to the caller, or to the user behind sudo. Call it with no other threads
 * running. */
int mkfs_run(const struct image *image, const struct mkfs_plan *plan, const char *label,
             struct error *error);
