/* Closing a volume from outside: through its supervisor, or after it. */
#pragma once

#include "daemon/attach/record.h"

/* Returns 0 once the volume is gone and its key is wiped; after -EBUSY it is still open. If it had
 * failed, that is only a warning, and the record is left unsupervised. The second finds it as
 * registry_select does. */
int closing_run(struct record *record, bool force, struct error *error);
int closing_run_named(const char *text, bool force, struct error *error);

/* The rest is for what remains of a volume whose supervisor has gone, or is going. No key is left,
 * and no server. */

/* Remove its files and mount point, once the server has ended and nothing is mounted. The caller
 * holds the lock. */
void closing_remove(const struct record *record);

/* Make waiting requests fail, unmount, and remove them. Returns -EBUSY, naming the users, if a
 * mount is in use and force is false; 0 if someone else was quicker. */
int closing_clear_up(const struct record *record, bool force, struct error *error);

/* Why the volume stopped. */
const char *closing_reason(const struct record *record);
