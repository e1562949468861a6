/* LUKS2's JSON, from "LUKS2 On-Disk Format Specification", section 3. What breaks the format is
 * damage. What is well-formed but foreign to us is only noted, so that such a header can still be
 * shown and backed up. */
#include "volume/luks/conversion_parse.h"
#include "volume/luks/key_area.h"

#include <stdio.h>
#include <string.h>

/* Keep the first reason. */
#define note_unsupported(holder, ...)                                                              \
    ((holder)->unsupported[0]                                                                      \
         ? 0                                                                                       \
         : snprintf((holder)->unsupported, sizeof holder->unsupported, __VA_ARGS__))

static void parse_requirements(struct luks_content *content, const struct fields *config)
{
    if (!fields_has(config, "requirements"))
        return;
    /* The specification has a plain array here; cryptsetup writes { "mandatory": [...] }. */
    const char *name;
    if (json_object_is_type(json_object_object_get(config->object, "requirements"),
                            json_type_array)) {
        name = fields_text_at(config, "requirements", 0);
    } else {
        struct fields requirements = fields_object(config, "requirements");
        name = fields_text_at(&requirements, "mandatory", 0);
    }
    if (name && strstr(name, "reencrypt"))
        note_unsupported(content, REENCRYPTION " (%.64s)", name);
    else if (name)
        note_unsupported(content, "the requirement '%.64s'", name);
}

static void parse_config(struct luks_content *content, const struct fields *root, size_t copy_bytes)
{
    struct fields config = fields_object(root, "config");
    if (fields_u64(&config, "json_size", UINT64_MAX) != copy_bytes - LUKS2_BINARY_BYTES)
        fields_reject(&config, "json_size", "disagrees with the header's size");
    uint64_t keyslots_bytes = fields_u64(&config, "keyslots_size", LUKS_MAX_KEYSLOTS_BYTES);
    if (keyslots_bytes % LUKS2_AREA_ALIGNMENT)
        fields_reject(&config, "keyslots_size", "is not a multiple of 4096");
    content->header_bytes = 2 * copy_bytes + keyslots_bytes;

    struct luks_summary *summary = &content->summary;
    const char *flag;
    for (size_t i = 0; (flag = fields_text_at(&config, "flags", i)); i++) {
        summary->spec.allow_discards |= strcmp(flag, "allow-discards") == 0;
        if (i < LUKS_MAX_FLAGS)
            snprintf(summary->flags[summary->flag_count++], sizeof summary->flags[0], "%s", flag);
    }
    parse_requirements(content, &config);
}

static void parse_kdf(struct kdf *kdf, const struct fields *fields)
{
    fields_copy(fields, "type", kdf->type);
    if (kdf_is_argon2(kdf)) {
        kdf->iterations = fields_u32(fields, "time");
        kdf->memory_kib = fields_u32(fields, "memory");
        kdf->lanes = fields_u32(fields, "cpus");
    } else if (kdf_is_pbkdf2(kdf)) {
        kdf->iterations = fields_u32(fields, "iterations");
        fields_copy(fields, "hash", kdf->hash);
    } else {
        return;
    }
    kdf->salt_bytes = fields_base64(fields, "salt", kdf->salt, 1, sizeof kdf->salt);
}

static void parse_passphrase_keyslot(struct luks_keyslot *keyslot, const struct fields *fields,
                                     const struct fields *area)
{
    struct fields kdf = fields_object(fields, "kdf"), split = fields_object(fields, "af");
    parse_kdf(&keyslot->kdf, &kdf);
    keyslot->key_bytes = fields_u32(fields, "key_size");
    if (keyslot->key_bytes == 0)
        fields_reject(fields, "key_size", "is zero");

    if (!fields_has_type(area, "raw")) {
        note_unsupported(keyslot, "the area type '%.32s'", fields_text(area, "type"));
        return;
    }
    fields_copy(area, "encryption", keyslot->cipher);
    keyslot->cipher_key_bytes = fields_u32(area, "key_size");

    if (!fields_has_type(&split, "luks1")) {
        note_unsupported(keyslot, "the splitter '%.32s'", fields_text(&split, "type"));
        return;
    }
    fields_copy(&split, "hash", keyslot->stripe_hash);
    if (fields_u32(&split, "stripes") != LUKS_STRIPES)
        note_unsupported(keyslot, "a split into %u stripes", fields_u32(&split, "stripes"));
    else if (key_area_material_bytes(keyslot->key_bytes) > keyslot->area_bytes)
        fields_reject(area, "size", "is too small for the key");
}

static void parse_keyslot(struct luks_content *content, struct luks_keyslot *keyslot,
                          const struct fields *fields, size_t copy_bytes)
{
    fields_copy(fields, "type", keyslot->type);
    uint32_t priority =
        fields_has(fields, "priority") ? fields_u32(fields, "priority") : LUKS_PRIORITY_NORMAL;
    keyslot->priority = MIN(priority, LUKS_PRIORITY_PREFER);

    struct fields area = fields_object(fields, "area");
    keyslot->offset_bytes = fields_u64(&area, "offset", INT64_MAX);
    keyslot->area_bytes = fields_u64(&area, "size", INT64_MAX);
    if (keyslot->offset_bytes < 2 * copy_bytes || keyslot->area_bytes == 0 ||
        keyslot->offset_bytes + keyslot->area_bytes > content->header_bytes)
        fields_reject(fields, "area", "lies outside the keyslot area");

    if (fields_has_type(fields, "luks2"))
        parse_passphrase_keyslot(keyslot, fields, &area);
    else
        note_unsupported(keyslot, "the keyslot type '%s'", keyslot->type);
    if (fields_has_type(fields, "reencrypt"))
        note_unsupported(content, REENCRYPTION);
}

static void parse_segment(struct luks_content *content, const struct fields *segment)
{
    fields_segment(segment, &content->summary.spec);
    if (!fields_has_type(segment, "crypt"))
        note_unsupported(content, "the segment type '%.32s'", fields_text(segment, "type"));

    /* Other flags are to be ignored, as in the configuration. */
    const char *flag;
    for (size_t i = 0; (flag = fields_text_at(segment, "flags", i)); i++)
        if (strcmp(flag, "in-reencryption") == 0 || strncmp(flag, "backup-", 7) == 0)
            note_unsupported(content, REENCRYPTION " (%.64s)", flag);
}

static void parse_integrity(struct luks_content *content, const struct fields *root)
{
    struct fields table = fields_object(root, "segments"), segment = fields_row(&table, 0);
    if (!fields_has(&segment, "integrity"))
        return;
    struct fields integrity = fields_object(&segment, "integrity");
    note_unsupported(content, "dm-integrity (%.64s)", fields_text(&integrity, "type"));
}

/* Returns the set of segments. */
static uint32_t parse_segments(struct luks_content *content, const struct fields *root)
{
    uint32_t set;
    struct fields table = fields_table(root, "segments", &set);
    struct fields first = fields_row(&table, 0);
    parse_segment(content, &first);
    if (set != bit(0))
        note_unsupported(content, "a volume of several segments");
    return set;
}

static void parse_digests(struct luks_content *content, const struct fields *root,
                          uint32_t segment_set)
{
    struct fields table = fields_table(root, "digests", &content->digest_set);
    uint32_t claimed = 0;
    content->data_digest = -1;
    for (int number = 0; number < LUKS_MAX_DIGESTS; number++) {
        if (!(content->digest_set & bit(number)))
            continue;
        struct fields fields = fields_row(&table, number);
        struct luks_digest *digest = &content->digests[number];
        digest->keyslots = fields_set(&fields, "keyslots", content->keyslot_set);
        if (digest->keyslots & claimed)
            fields_reject(&fields, "keyslots", "shares a keyslot with another digest");
        claimed |= digest->keyslots;

        /* A short digest would let wrong keys pass, and they would then ruin the data. */
        if (fields_has_type(&fields, "pbkdf2")) {
            parse_kdf(&digest->kdf, &fields);
            digest->value_bytes = fields_base64(&fields, "digest", digest->value,
                                                LUKS_MIN_DIGEST_BYTES, sizeof digest->value);
        }
        if (!((digest->segments = fields_set(&fields, "segments", segment_set)) & bit(0)))
            continue;
        if (content->data_digest >= 0)
            note_unsupported(content, "a segment with several digests");
        if (!fields_has_type(&fields, "pbkdf2"))
            note_unsupported(content, "the digest type '%.32s'", fields_text(&fields, "type"));
        content->data_digest = number;
    }
    if (content->data_digest < 0 && !content->unsupported[0])
        fields_reject(root, "digests", "has none for the data");
}

static void bind_keyslots(struct luks_content *content, const struct fields *root)
{
    uint32_t set = content->data_digest < 0 ? 0 : content->digests[content->data_digest].keyslots;
    for (int number = 0; number < LUKS_MAX_KEYSLOTS; number++) {
        struct luks_keyslot *keyslot = &content->keyslots[number];
        keyslot->opens_data = set & bit(number);
        if (!keyslot->opens_data || keyslot->key_bytes == 0)
            continue;
        if (content->summary.key_bytes && content->summary.key_bytes != keyslot->key_bytes)
            fields_reject(root, "keyslots", "disagree about the size of the volume key");
        content->summary.key_bytes = keyslot->key_bytes;
    }
}

static void parse_tokens(struct luks_content *content, const struct fields *root)
{
    struct fields table = fields_table(root, "tokens", &content->token_set);
    for (int number = 0; number < LUKS_MAX_TOKENS; number++) {
        if (!(content->token_set & bit(number)))
            continue;
        struct fields token = fields_row(&table, number);
        fields_copy(&token, "type", content->tokens[number].type);
        content->tokens[number].keyslots = fields_set(&token, "keyslots", content->keyslot_set);
    }
}

int luks2_parse_metadata(struct luks_content *content, struct json_object *json, size_t copy_bytes,
                         struct error *error)
{
    int result = 0;
    const struct fields root = { .object = json, .result = &result, .error = error };
    content->summary.version = 2;
    parse_config(content, &root, copy_bytes);

    struct fields keyslots = fields_table(&root, "keyslots", &content->keyslot_set);
    for (int number = 0; number < LUKS_MAX_KEYSLOTS; number++) {
        if (!(content->keyslot_set & bit(number)))
            continue;
        struct fields keyslot = fields_row(&keyslots, number);
        parse_keyslot(content, &content->keyslots[number], &keyslot, copy_bytes);
    }
    parse_digests(content, &root, parse_segments(content, &root));
    content->is_opaque = content->unsupported[0];
    parse_integrity(content, &root);
    bind_keyslots(content, &root);
    parse_tokens(content, &root);
    if (result == 0)
        conversion_parse(content, json);
    return result < 0 ? result : key_area_check_overlaps(content, error);
}
