/* Keeping data off a header that does not describe it. */
#pragma once

#include "volume/luks/luks.h"

/* Call before writing to the data area that spec places in store, if spec came from elsewhere: from
 * the header detached, or, if that is null, from the flags of plain mode. Returns -EINVAL if the
 * writes would ruin a volume whose header is at the store's start. It goes by content, and so sees
 * through links, loop devices and servers. */
int luks_protect(struct store *store, const struct volume_spec *spec, const struct luks *detached,
                 struct error *error);
