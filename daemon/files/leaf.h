/* Copying out anything but a directory. It is made as a draft, and gets its name when it is whole.
 */
#pragma once

#include "daemon/files/destination.h"

/* The entry is a regular file, a link or a pipe. */
int leaf_copy(const struct destination *to, const struct walk_entry *entry, bool replaces,
              struct error *error);

/* Remove the draft of that struct unpacking. Safe in a signal's handler. */
void leaf_drop_draft(void *context);
