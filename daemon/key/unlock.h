/* From a passphrase to the volume key. */
#pragma once

#include "daemon/image/image.h"
#include "daemon/key/sources.h"

/* Set image->key and image->keyslot. The image's header has been read or, in plain mode, it has
 * been described. Unless it is null, *passphrase gets the one that opened. */
int key_unlock(struct image *image, const struct key_request *request, struct secret **passphrase,
               struct error *error);
