/* The devices that lie on an open volume or its partitions, and swap. */
#pragma once

#include "daemon/mount/footprint.h"

/* Returns -EBUSY if there is any, naming it and the commands that let go of it; or else 0. Never
 * touches the volume. */
int holders_check(const struct record *record, const struct footprint *footprint,
                  struct error *error);
