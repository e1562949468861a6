/* The tokens of a LUKS2 header as a source of keys: clevis decrypts its own, and the others are
 * named. */
#pragma once

#include "daemon/key/request.h"

bool token_is_wanted(const struct key_request *request);

/* The set of tokens, of any type, that keep this keyslot's key in a person's place. */
uint32_t token_keepers(const struct image *image, int keyslot);

/* Whether the request names no key, and the image has a clevis token to try for it. */
bool token_is_at_hand(const struct image *image, const struct key_request *request);

/* Give the key of the next token that yields one, or KEY_NOT_HERE. A failure is only a warning. */
int token_get(struct key_try *try, struct error *error);
