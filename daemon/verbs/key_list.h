/* A header's keyslots and tokens, as `key list` and `info` show them. */
#pragma once

#include "volume/luks/luks.h"

#include <json-c/json.h>

/* A set of keyslots in a message: "keyslot 0", or "keyslot 0, 3". */
struct key_list_text {
    char text[16 + 4 * LUKS_MAX_KEYSLOTS];
};
struct key_list_text key_list_text(uint32_t keyslots);

void key_list_print(const struct luks *luks);

/* Add "keyslots" and "tokens" to the object. */
void key_list_add_json(const struct luks *luks, struct json_object *object);
