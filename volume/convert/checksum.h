/* Recovering a step that cryptsetup guarded with checksums. We start no such step: a sector that a
 * power cut tears matches no checksum, and is taken for converted. */
#pragma once

#include "volume/convert/load.h"

/* Convert those blocks from the load's source and position on that are still old. */
int checksum_recover(struct load *load, const struct conversion *conversion, uint64_t bytes,
                     struct error *error);
