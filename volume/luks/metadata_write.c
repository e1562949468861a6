#include "volume/luks/metadata_write.h"

#include "volume/luks/json_fields.h"

#include <string.h>

static void put_kdf(struct draft *draft, struct json_object *object, const struct kdf *kdf)
{
    draft_put_text(draft, object, "type", kdf->type);
    if (kdf_is_argon2(kdf)) {
        draft_put_u32(draft, object, "time", kdf->iterations);
        draft_put_u32(draft, object, "memory", kdf->memory_kib);
        draft_put_u32(draft, object, "cpus", kdf->lanes);
    } else {
        draft_put_text(draft, object, "hash", kdf->hash);
        draft_put_u32(draft, object, "iterations", kdf->iterations);
    }
    draft_put_base64(draft, object, "salt", kdf->salt, kdf->salt_bytes);
}

struct json_object *draft_set_segment(struct draft *draft, int number,
                                      const struct volume_spec *spec, int digest)
{
    struct json_object *segment = draft_row(draft, "segments", number);
    draft_put_text(draft, segment, "type", spec->cipher[0] ? "crypt" : "linear");
    draft_put_text(draft, segment, "offset", decimal(spec->offset_bytes).text);
    draft_put_text(draft, segment, "size",
                   spec->area_bytes ? decimal(spec->area_bytes).text : "dynamic");
    if (!spec->cipher[0])
        return segment;
    draft_put_text(draft, segment, "iv_tweak", decimal(spec->iv_offset).text);
    draft_put_text(draft, segment, "encryption", spec->cipher);
    draft_put_u32(draft, segment, "sector_size", spec->sector_bytes);
    draft_list(draft, "digests", digest, "segments", number);
    return segment;
}

void draft_set_digest(struct draft *draft, int number, const struct luks_digest *digest)
{
    struct json_object *object = draft_row(draft, "digests", number);
    put_kdf(draft, object, &digest->kdf);
    draft_put_base64(draft, object, "digest", digest->value, digest->value_bytes);
    draft_put(draft, object, "keyslots", json_object_new_array());
    draft_put(draft, object, "segments", json_object_new_array());
}

void draft_set_header_bytes(struct draft *draft, size_t copy_bytes, uint64_t header_bytes)
{
    struct json_object *config = draft_child(draft, draft->json, "config");
    draft_put_text(draft, config, "json_size", decimal(copy_bytes - LUKS2_BINARY_BYTES).text);
    draft_put_text(draft, config, "keyslots_size", decimal(header_bytes - 2 * copy_bytes).text);
}

struct draft draft_new(const struct volume_spec *spec, const struct luks_digest *digest,
                       uint64_t header_bytes)
{
    struct draft new = { .json = json_object_new_object() }, *draft = &new;
    draft_child(draft, draft->json, "keyslots");
    draft_child(draft, draft->json, "tokens");
    draft_child(draft, draft->json, "segments");
    draft_set_digest(draft, 0, digest);
    draft_set_segment(draft, 0, spec, 0);
    draft_set_header_bytes(draft, LUKS2_MIN_COPY_BYTES, header_bytes);
    if (spec->allow_discards)
        draft_append(draft,
                     draft_put(draft, draft_child(draft, draft->json, "config"), "flags",
                               json_object_new_array()),
                     "allow-discards");
    return new;
}

void draft_set_keyslot(struct draft *draft, int number, const struct luks_keyslot *keyslot,
                       int digest)
{
    if (!json_object_object_get(draft_child(draft, draft->json, "keyslots"), decimal(number).text))
        draft_list(draft, "digests", digest, "keyslots", number);

    struct json_object *object = draft_row(draft, "keyslots", number);
    draft_put_text(draft, object, "type", "luks2");
    draft_put_u32(draft, object, "key_size", keyslot->key_bytes);

    struct json_object *split = draft_put(draft, object, "af", json_object_new_object());
    draft_put_text(draft, split, "type", "luks1");
    draft_put_u32(draft, split, "stripes", LUKS_STRIPES);
    draft_put_text(draft, split, "hash", keyslot->stripe_hash);

    struct json_object *area = draft_put(draft, object, "area", json_object_new_object());
    draft_put_text(draft, area, "type", "raw");
    draft_move_keyslot(draft, number, keyslot->offset_bytes);
    draft_put_text(draft, area, "size", decimal(keyslot->area_bytes).text);
    draft_put_text(draft, area, "encryption", keyslot->cipher);
    draft_put_u32(draft, area, "key_size", keyslot->cipher_key_bytes);

    put_kdf(draft, draft_put(draft, object, "kdf", json_object_new_object()), &keyslot->kdf);
}

void draft_move_keyslot(struct draft *draft, int number, uint64_t offset_bytes)
{
    draft_put_text(draft, draft_child(draft, draft_row(draft, "keyslots", number), "area"),
                   "offset", decimal(offset_bytes).text);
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

void draft_mark_recovery(struct draft *draft, const struct luks *luks, int keyslot)
{
    if (luks->content.token_set == UINT32_MAX)
        return;
    int number = __builtin_ctz(~luks->content.token_set);
    struct json_object *token = draft_row(draft, "tokens", number);
    draft_put_text(draft, token, "type", LUKS_RECOVERY_TOKEN);
    draft_put(draft, token, "keyslots", json_object_new_array());
    draft_list(draft, "tokens", number, "keyslots", keyslot);
}

void draft_unmark_recovery(struct draft *draft, const struct luks *luks, uint32_t keyslots)
{
    for (int number = 0; number < LUKS_MAX_TOKENS; number++) {
        const struct luks_token *token = luks_token(luks, number);
        if (token && strcmp(token->type, LUKS_RECOVERY_TOKEN) == 0 && token->keyslots &&
            !(token->keyslots & ~keyslots))
            draft_remove(draft, draft_child(draft, draft->json, "tokens"), decimal(number).text);
    }
}

void draft_set_area_bytes(struct draft *draft, uint64_t area_bytes)
{
    draft_put_text(draft, draft_row(draft, "segments", 0), "size",
                   area_bytes ? decimal(area_bytes).text : "dynamic");
}
