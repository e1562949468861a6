/* A store whose traffic, and whose failed flush, the command can see. */
#pragma once

#include "io/store.h"
#include "volume/carryover.h"

/* Takes inner over, even on failure, and borrows carryover. Returns NULL without memory. */
struct store *watched_store_new(struct store *inner, struct carryover *carryover);
