/* Where no route leads to a volume, mke2fs writes to a file in memory, which is then copied in. */
#pragma once

#include "daemon/files/source.h"
#include "daemon/image/image.h"

/* Returns -ENOMEM, and the remedy, unless there is room for a filesystem of that size and contents.
 * Warns if swap could take the contents to a disk. */
int staging_check(uint64_t filesystem_bytes, const struct source *source, struct error *error);

/* What to give mke2fs for its device. */
#define STAGING_DEVICE "/proc/self/fd/3"

/* Run mke2fs, and write its filesystem to the unlocked image's volume. Ends early if a signal is
 * being held (daemon/system/interrupt.h). */
int staging_run(const struct image *image, const char *const *argv, const struct source *source,
                struct error *error);
