/* Copying the top of a walk, and all below it, out of the volume.
 *
 * Below the place that the user named, every call takes a directory's descriptor and one name, and
 * follows no link. So nothing in the volume, and nothing that was there before, leads outside. */
#pragma once

#include "daemon/files/walk.h"

struct unpack_request {
    const char *place;
    bool force;                  /* replace what exists without asking */
    const char *const spared[3]; /* paths of files that are never replaced; any may be null */
};

/* A directory's contents go into place, which is made if it is missing. A file becomes place, or
 * goes into it if that is a directory. Asks before it changes anything, and ends with a sync. */
int unpack_tree(struct walk *walk, const struct unpack_request *request, struct error *error);
