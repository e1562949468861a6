/* From a passphrase to the volume key. */
#pragma once

#include "daemon/image/image.h"
#include "daemon/key/sources.h"

/* Set image->key and image->keyslot. The image's header has been read or, in plain mode, it has
 * been described. Unless it is null, *passphrase gets the one that opened. */
int key_unlock(struct image *image, const struct key_request *request, struct secret **passphrase,
               struct error *error);

/* Returns 0 if the secret did its job, and -EKEYREJECTED if another may. */
typedef int key_user(void *context, const struct key_try *try, struct error *error);

/* The same for any use of a passphrase: get one from each source in turn, as often as it allows. */
int key_ask(const struct key_request *request, const struct image *image, key_user *user,
            void *context, struct secret **passphrase, struct error *error);
