/* What an open volume holds in place of a filesystem, and the commands that get at the files. All
 * read record->device, so they are for a job. */
#pragma once

#include "daemon/attach/record.h"

/* For a mount, which is about to close the volume again. Returns -EMEDIUMTYPE; or 0 if it holds a
 * filesystem, or nothing that can be recognised. */
int inside_refuse(const struct record *record, struct error *error);

/* Set the message of found to the name of what it holds, and return true, in the same cases. */
bool inside_name(const struct record *record, struct error *found);

/* The first as a note, for a volume that stays open. */
void inside_tell(const struct record *record);
