/* Nothing ties a detached header to its data, and converting with the wrong one ruins that data.
 * These refuse what is clearly wrong, and pass an image whose header is its own. */
#pragma once

#include "daemon/image/image.h"

/* By what the data's place shows without a key. The header has been read. */
int pairing_check(const struct image *image, struct error *error);

/* By what the key makes of the data, before a conversion begins. Where that leaves a doubt, ask. */
int pairing_confirm(const struct image *image, bool force, struct error *error);
