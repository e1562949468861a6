#include "volume/luks/header.h"

#include "base/text.h"

#include <string.h>

void luks_copy_text(char *text, const char *field, size_t field_bytes)
{
    size_t length = strnlen(field, field_bytes);
    memcpy(text, field, length);
    text[length] = '\0';
}

void luks_free(struct luks *luks)
{
    if (!luks)
        return;
    json_object_put(luks->json);
    free(luks->copy);
    free(luks);
}

void luks_set_words(struct luks *luks, const char *words)
{
    luks->words = words;
}

const char *luks_uuid(const struct luks *luks)
{
    return luks->uuid;
}

const char *luks_label(const struct luks *luks)
{
    return luks->label;
}

const struct luks_summary *luks_summary(const struct luks *luks)
{
    return &luks->content.summary;
}

const struct luks_keyslot *luks_keyslot(const struct luks *luks, int number)
{
    if (number < 0 || number >= LUKS_MAX_KEYSLOTS || !(luks->content.keyslot_set & bit(number)))
        return NULL;
    return &luks->content.keyslots[number];
}

const struct luks_token *luks_token(const struct luks *luks, int number)
{
    if (number < 0 || number >= LUKS_MAX_TOKENS || !(luks->content.token_set & bit(number)))
        return NULL;
    return &luks->content.tokens[number];
}

struct json_object *luks_token_json(const struct luks *luks, int number)
{
    char name[12];
    snprintf(name, sizeof name, "%d", number);
    return json_object_object_get(json_object_object_get(luks->json, "tokens"), name);
}

const struct conversion *luks_conversion(const struct luks *luks)
{
    return luks->content.conversion.phase == PHASE_NONE ? NULL : &luks->content.conversion;
}

uint64_t luks_header_bytes(const struct luks *luks)
{
    return luks->content.header_bytes;
}

const char *luks_damage(const struct luks *luks)
{
    return luks->damage[0] ? luks->damage : NULL;
}

bool luks_start_is_foreign(const struct luks *luks)
{
    return luks->start_is_foreign;
}

struct luks_keyslots_text luks_keyslots_text(uint32_t keyslots)
{
    struct luks_keyslots_text list = { "keyslot" };
    for (const char *separator = ""; keyslots; keyslots &= keyslots - 1, separator = ",")
        text_append(list.text, sizeof list.text, "%s %d", separator, __builtin_ctz(keyslots));
    return list;
}
