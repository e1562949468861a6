#include "volume/luks/metadata_write.h"

#include "volume/luks/copies.h"
#include "volume/luks/json_fields.h"

#include <sodium.h>
#include <string.h>

/* Takes value. Returns it, borrowed, or NULL. */
static struct json_object *put(struct draft *draft, struct json_object *object, const char *name,
                               struct json_object *value)
{
    if (object && value && json_object_object_add(object, name, value) == 0)
        return value;
    json_object_put(value);
    draft->failed = true;
    return NULL;
}

/* The member of that name, made if it is absent. */
static struct json_object *child(struct draft *draft, struct json_object *object, const char *name)
{
    struct json_object *found = json_object_object_get(object, name);
    return found ? found : put(draft, object, name, json_object_new_object());
}

static struct json_object *row(struct draft *draft, const char *table, int number)
{
    return child(draft, child(draft, draft->json, table), decimal(number).text);
}

static void put_text(struct draft *draft, struct json_object *object, const char *name,
                     const char *text)
{
    put(draft, object, name, json_object_new_string(text));
}

static void put_u32(struct draft *draft, struct json_object *object, const char *name,
                    uint32_t value)
{
    put(draft, object, name, json_object_new_int64(value));
}

static void put_base64(struct draft *draft, struct json_object *object, const char *name,
                       const uint8_t *data, size_t bytes)
{
    char text[sodium_base64_ENCODED_LEN(MAX(KDF_MAX_SALT_BYTES, LUKS_MAX_DIGEST_BYTES),
                                        sodium_base64_VARIANT_ORIGINAL)];
    sodium_bin2base64(text, sizeof text, data, bytes, sodium_base64_VARIANT_ORIGINAL);
    put_text(draft, object, name, text);
}

static void append(struct draft *draft, struct json_object *array, const char *text)
{
    struct json_object *value = json_object_new_string(text);
    if (array && value && json_object_array_add(array, value) == 0)
        return;
    json_object_put(value);
    draft->failed = true;
}

static void put_kdf(struct draft *draft, struct json_object *object, const struct kdf *kdf)
{
    put_text(draft, object, "type", kdf->type);
    if (kdf_is_argon2(kdf)) {
        put_u32(draft, object, "time", kdf->iterations);
        put_u32(draft, object, "memory", kdf->memory_kib);
        put_u32(draft, object, "cpus", kdf->lanes);
    } else {
        put_text(draft, object, "hash", kdf->hash);
        put_u32(draft, object, "iterations", kdf->iterations);
    }
    put_base64(draft, object, "salt", kdf->salt, kdf->salt_bytes);
}

struct draft draft_from(const struct luks *luks)
{
    struct draft draft = { 0 };
    draft.failed = json_object_deep_copy(luks->json, &draft.json, NULL) < 0;
    return draft;
}

struct draft draft_new(const struct volume_spec *spec, const struct luks_digest *digest)
{
    struct draft new = { .json = json_object_new_object() }, *draft = &new;
    child(draft, draft->json, "keyslots");
    child(draft, draft->json, "tokens");

    struct json_object *segment = row(draft, "segments", 0);
    put_text(draft, segment, "type", "crypt");
    put_text(draft, segment, "offset", decimal(spec->offset_bytes).text);
    draft_set_area_bytes(draft, spec->area_bytes);
    put_text(draft, segment, "iv_tweak", decimal(spec->iv_offset).text);
    put_text(draft, segment, "encryption", spec->cipher);
    put_u32(draft, segment, "sector_size", spec->sector_bytes);

    struct json_object *check = row(draft, "digests", 0);
    put_kdf(draft, check, &digest->kdf);
    put_base64(draft, check, "digest", digest->value, digest->value_bytes);
    put(draft, check, "keyslots", json_object_new_array());
    append(draft, put(draft, check, "segments", json_object_new_array()), "0");

    struct json_object *config = child(draft, draft->json, "config");
    put_text(draft, config, "json_size", decimal(LUKS2_MIN_COPY_BYTES - LUKS2_BINARY_BYTES).text);
    put_text(draft, config, "keyslots_size",
             decimal(LUKS_DEFAULT_HEADER_BYTES - 2 * LUKS2_MIN_COPY_BYTES).text);
    if (spec->allow_discards)
        append(draft, put(draft, config, "flags", json_object_new_array()), "allow-discards");
    return new;
}

void draft_set_keyslot(struct draft *draft, int number, const struct luks_keyslot *keyslot,
                       int digest)
{
    if (!json_object_object_get(child(draft, draft->json, "keyslots"), decimal(number).text))
        append(draft, json_object_object_get(row(draft, "digests", digest), "keyslots"),
               decimal(number).text);

    struct json_object *object = row(draft, "keyslots", number);
    put_text(draft, object, "type", "luks2");
    put_u32(draft, object, "key_size", keyslot->key_bytes);

    struct json_object *split = put(draft, object, "af", json_object_new_object());
    put_text(draft, split, "type", "luks1");
    put_u32(draft, split, "stripes", LUKS_STRIPES);
    put_text(draft, split, "hash", keyslot->stripe_hash);

    struct json_object *area = put(draft, object, "area", json_object_new_object());
    put_text(draft, area, "type", "raw");
    draft_move_keyslot(draft, number, keyslot->offset_bytes);
    put_text(draft, area, "size", decimal(keyslot->area_bytes).text);
    put_text(draft, area, "encryption", keyslot->cipher);
    put_u32(draft, area, "key_size", keyslot->cipher_key_bytes);

    put_kdf(draft, put(draft, object, "kdf", json_object_new_object()), &keyslot->kdf);
}

void draft_move_keyslot(struct draft *draft, int number, uint64_t offset_bytes)
{
    put_text(draft, child(draft, row(draft, "keyslots", number), "area"), "offset",
             decimal(offset_bytes).text);
}

static void unlist_keyslot(struct json_object *table, const char *name)
{
    json_object_object_foreach(table, key, value)
    {
        (void)key;
        struct json_object *list = json_object_object_get(value, "keyslots");
        for (size_t i = json_object_array_length(list); i-- > 0;)
            if (strcmp(json_object_get_string(json_object_array_get_idx(list, i)), name) == 0)
                json_object_array_del_idx(list, i, 1);
    }
}

/* The digest of an unbound key goes with its last keyslot. */
static void drop_unused_digests(struct json_object *digests)
{
    json_object_object_foreach(digests, key, value)
    {
        if (json_object_array_length(json_object_object_get(value, "keyslots")) == 0 &&
            json_object_array_length(json_object_object_get(value, "segments")) == 0)
            json_object_object_del(digests, key);
    }
}

void draft_remove_keyslot(struct draft *draft, int number)
{
    if (draft->failed)
        return;
    struct decimal name = decimal(number);
    json_object_object_del(json_object_object_get(draft->json, "keyslots"), name.text);
    unlist_keyslot(json_object_object_get(draft->json, "tokens"), name.text);
    unlist_keyslot(json_object_object_get(draft->json, "digests"), name.text);
    drop_unused_digests(json_object_object_get(draft->json, "digests"));
}

void draft_set_area_bytes(struct draft *draft, uint64_t area_bytes)
{
    put_text(draft, row(draft, "segments", 0), "size",
             area_bytes ? decimal(area_bytes).text : "dynamic");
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
