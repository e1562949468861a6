/* Closing a volume from outside: through its supervisor, or after it. */
#pragma once

#include "daemon/attach/record.h"

/* Returns 0 once the volume is gone and its key is wiped; after -EBUSY it is still open. */
int closing_run(struct record *record, bool force, struct error *error);
