#include "volume/luks/draft.h"

#include "volume/luks/copies.h"
#include "volume/luks/json_fields.h"

#include <sodium.h>

struct draft draft_from(const struct luks *luks)
{
    struct draft draft = { 0 };
    draft.failed = json_object_deep_copy(luks->json, &draft.json, NULL) < 0;
    return draft;
}

void draft_clear(struct draft *draft)
{
    json_object_put(TAKE(draft->json));
}

struct json_object *draft_put(struct draft *draft, struct json_object *object, const char *name,
                              struct json_object *value)
{
    if (object && value && json_object_object_add(object, name, value) == 0)
        return value;
    json_object_put(value);
    draft->failed = true;
    return NULL;
}

struct json_object *draft_child(struct draft *draft, struct json_object *object, const char *name)
{
    struct json_object *found = json_object_object_get(object, name);
    return found ? found : draft_put(draft, object, name, json_object_new_object());
}

struct json_object *draft_row(struct draft *draft, const char *table, int number)
{
    return draft_child(draft, draft_child(draft, draft->json, table), decimal(number).text);
}

void draft_put_text(struct draft *draft, struct json_object *object, const char *name,
                    const char *text)
{
    draft_put(draft, object, name, json_object_new_string(text));
}

void draft_put_u32(struct draft *draft, struct json_object *object, const char *name,
                   uint32_t value)
{
    draft_put(draft, object, name, json_object_new_int64(value));
}

void draft_put_base64(struct draft *draft, struct json_object *object, const char *name,
                      const uint8_t *data, size_t bytes)
{
    char text[sodium_base64_ENCODED_LEN(MAX(KDF_MAX_SALT_BYTES, LUKS_MAX_DIGEST_BYTES),
                                        sodium_base64_VARIANT_ORIGINAL)];
    sodium_bin2base64(text, sizeof text, data, bytes, sodium_base64_VARIANT_ORIGINAL);
    draft_put_text(draft, object, name, text);
}

void draft_append(struct draft *draft, struct json_object *array, const char *text)
{
    struct json_object *value = json_object_new_string(text);
    if (array && value && json_object_array_add(array, value) == 0)
        return;
    json_object_put(value);
    draft->failed = true;
}

void draft_list(struct draft *draft, const char *table, int row, const char *list, int number)
{
    draft_append(draft, json_object_object_get(draft_row(draft, table, row), list),
                 decimal(number).text);
}

void draft_remove(struct draft *draft, struct json_object *object, const char *name)
{
    if (!draft->failed)
        json_object_object_del(object, name);
}

int draft_finish(struct draft *draft, const struct luks *luks, struct luks **next,
                 struct error *error)
{
    auto_release(json_object_put) struct json_object *json = TAKE(draft->json);
    return draft->failed ? error_no_memory(error) : luks2_successor(next, luks, json, error);
}

int draft_commit(struct draft *draft, struct luks *luks, struct store *store, struct error *error)
{
    auto_release(luks_free) struct luks *next = NULL;
    int result = draft_finish(draft, luks, &next, error);
    return result < 0 ? result : luks2_commit(luks, next, store, error);
}
