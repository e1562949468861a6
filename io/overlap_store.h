/* Keeps a disk at work while its caller encrypts, which only a ring can do: reads ahead, starts a
 * write before all of it is made, and starts scattered writes together. */
#pragma once

#include "io/store.h"

/* inner is a store on the direct descriptor fd, whose transfers are in units of unit_bytes. It gets
 * whatever a ring would not speed up, or did not finish. On success the new store takes it over.
 * Returns NULL without memory or rings. */
struct store *overlap_store_new(struct store *inner, int fd, size_t unit_bytes);
