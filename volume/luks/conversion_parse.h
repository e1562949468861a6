/* Reading the record of a conversion. */
#pragma once

#include "volume/luks/json_fields.h"

#define REENCRYPTION "reencryption in progress"
#define CONVERSION_REQUIREMENT "online-reencrypt"
#define CONVERSION_TOKEN "nbdcrypt-conversion"

/* For a content that is otherwise parsed. Fills in its conversion and marks it as unsupported; or,
 * if the record is not one that we can follow, only says why. */
void conversion_parse(struct luks_content *content, struct json_object *json);
