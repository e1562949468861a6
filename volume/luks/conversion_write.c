#include "volume/luks/conversion_write.h"

#include "volume/luks/conversion_parse.h"

#include <string.h>

/* In a keyslot. cryptsetup keeps it, and makes nothing of it. */
#define ANCESTOR "nbdcrypt_replaces"

static struct json_object *table(struct draft *draft, const char *name)
{
    return draft_child(draft, draft->json, name);
}

static void put_list(struct draft *draft, struct json_object *object, const char *name,
                     const char *only)
{
    struct json_object *list = draft_put(draft, object, name, json_object_new_array());
    if (only)
        draft_append(draft, list, only);
}

void draft_remove_token(struct draft *draft, int number)
{
    draft_remove(draft, table(draft, "tokens"), decimal(number).text);
}

void draft_set_record(struct draft *draft, const struct conversion *conversion,
                      const struct luks_digest *record_digest)
{
    put_list(
        draft, draft_put(draft, table(draft, "config"), "requirements", json_object_new_object()),
        "mandatory",
        conversion->version == 3 ? CONVERSION_REQUIREMENT "-v3" : CONVERSION_REQUIREMENT "-v2");

    struct json_object *keyslot = draft_row(draft, "keyslots", conversion->keyslot);
    draft_put_text(draft, keyslot, "type", "reencrypt");
    draft_put_u32(draft, keyslot, "key_size", 1);
    draft_put_u32(draft, keyslot, "priority", LUKS_PRIORITY_IGNORE);
    draft_put_text(draft, keyslot, "mode", conversion_verb(conversion->mode));
    draft_put_text(draft, keyslot, "direction", conversion->is_backward ? "backward" : "forward");

    struct json_object *area = draft_put(draft, keyslot, "area", json_object_new_object());
    draft_put_text(draft, area, "type",
                   conversion_resilience(conversion->guard, conversion->shift_bytes));
    draft_put_text(draft, area, "offset", decimal(conversion->area_offset_bytes).text);
    draft_put_text(draft, area, "size", decimal(conversion->area_bytes).text);
    if (conversion->shift_bytes)
        draft_put_text(draft, area, "shift_size", decimal(conversion->shift_bytes).text);

    draft_set_digest(draft, conversion->record_digest, record_digest);
    draft_list(draft, "digests", conversion->record_digest, "keyslots", conversion->keyslot);
}

static void clear_segments(struct draft *draft)
{
    draft_put(draft, draft->json, "segments", json_object_new_object());
    if (draft->failed)
        return;
    json_object_object_foreach(table(draft, "digests"), name, digest)
    {
        (void)name;
        put_list(draft, digest, "segments", NULL);
    }
}

void draft_set_spans(struct draft *draft, const struct conversion *conversion)
{
    int number = 0, old = conversion->old_digest, new = conversion->new_digest;
    clear_segments(draft);
    for (uint64_t position = 0; number < (int)conversion->span_count; number++) {
        const struct span *span = &conversion->spans[number];
        struct volume_spec spec =
            conversion_segment(conversion, span->state, position, span->bytes);
        struct json_object *segment =
            draft_set_segment(draft, number, &spec, span->state == SPAN_OLD ? old : new);
        position += span->bytes;
        if (span->state != SPAN_IN_FLIGHT)
            continue;
        put_list(draft, segment, "flags", "in-reencryption");
        if (conversion->mode == MODE_REENCRYPT && old != new)
            draft_list(draft, "digests", old, "segments", number);
    }
    put_list(draft, draft_set_segment(draft, number++, &conversion->old, old), "flags",
             "backup-previous");
    put_list(draft, draft_set_segment(draft, number++, &conversion->new, new), "flags",
             "backup-final");
    if (conversion->moved.area_bytes)
        put_list(draft, draft_set_segment(draft, number, &conversion->moved, old), "flags",
                 "backup-moved-segment");
}

static void share_tokens(struct draft *draft, const struct luks *luks, int from, int to)
{
    for (int number = 0; number < LUKS_MAX_TOKENS; number++)
        if (luks->content.tokens[number].keyslots & bit(from))
            draft_list(draft, "tokens", number, "keyslots", to);
}

void draft_set_heir(struct draft *draft, const struct luks *luks, int heir, int ancestor)
{
    struct json_object *keyslot = draft_row(draft, "keyslots", heir);
    enum luks_priority priority = luks_keyslot(luks, ancestor)->priority;
    if (priority != LUKS_PRIORITY_NORMAL)
        draft_put_u32(draft, keyslot, "priority", priority);
    draft_put_text(draft, keyslot, ANCESTOR, decimal(ancestor).text);
    share_tokens(draft, luks, ancestor, heir);
}

/* Give the keyslot its ancestor's number, if that is among those that have become free. */
static void inherit(struct draft *draft, const struct luks *luks, int heir, int digest,
                    uint32_t *free_numbers)
{
    struct json_object *keyslot = draft_row(draft, "keyslots", heir);
    const char *text = json_object_get_string(json_object_object_get(keyslot, ANCESTOR));
    uint64_t ancestor = 0;
    bool moves = text && number_parse(text, LUKS_MAX_KEYSLOTS - 1, &ancestor) == 0 &&
                 (*free_numbers & bit((int)ancestor));
    draft_remove(draft, keyslot, ANCESTOR);
    if (!moves)
        return;
    *free_numbers &= ~bit((int)ancestor);
    draft_put(draft, table(draft, "keyslots"), decimal(ancestor).text, json_object_get(keyslot));
    draft_list(draft, "digests", digest, "keyslots", (int)ancestor);
    share_tokens(draft, luks, heir, (int)ancestor);
    draft_remove_keyslot(draft, heir);
}

void draft_end_record(struct draft *draft, const struct luks *luks, const struct volume_spec *spec,
                      int digest)
{
    const struct luks_content *content = &luks->content;
    const struct conversion *conversion = &content->conversion;
    int other = digest == conversion->new_digest ? conversion->old_digest : conversion->new_digest;
    uint32_t gone = other >= 0 && other != digest ? content->digests[other].keyslots : 0;

    draft_remove(draft, table(draft, "config"), "requirements");
    clear_segments(draft);
    draft_set_segment(draft, 0, spec, digest);
    for (int number = 0; number < LUKS_MAX_TOKENS; number++)
        if ((content->tokens[number].keyslots && !(content->tokens[number].keyslots & ~gone)) ||
            strcmp(content->tokens[number].type, CONVERSION_TOKEN) == 0)
            draft_remove_token(draft, number);
    for (uint32_t set = gone | bit(conversion->keyslot); set; set &= set - 1)
        draft_remove_keyslot(draft, __builtin_ctz(set));
    for (uint32_t set = digest < 0 ? 0 : content->digests[digest].keyslots; set; set &= set - 1)
        inherit(draft, luks, __builtin_ctz(set), digest, &gone);
}

void draft_set_token(struct draft *draft, const struct conversion *conversion)
{
    struct json_object *token = draft_row(draft, "tokens", conversion->token);
    draft_put_text(draft, token, "type", CONVERSION_TOKEN);
    put_list(draft, token, "keyslots", NULL);
    draft_put_text(draft, token, "mode", conversion_verb(conversion->mode));
    draft_put_text(draft, token, "data_hash", decimal(conversion->data_hash).text);
    draft_put_text(draft, token, "store_size", decimal(conversion->store_bytes).text);
    draft_put_text(draft, token, "vacated_offset", decimal(conversion->vacated_offset_bytes).text);
    draft_put_text(draft, token, "vacated_size", decimal(conversion->vacated_bytes).text);
    draft_put_text(draft, token, "final_size", conversion->becomes_dynamic ? "dynamic" : "fixed");
}
