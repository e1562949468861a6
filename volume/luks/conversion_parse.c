#include "volume/luks/conversion_parse.h"

#include <string.h>

#define MAX_CHECKSUM_BLOCK_BYTES (64 * KIB)

static bool has_flag(const struct fields *segment, const char *wanted)
{
    const char *flag;
    for (size_t i = 0; (flag = fields_text_at(segment, "flags", i)); i++)
        if (strcmp(flag, wanted) == 0)
            return true;
    return false;
}

/* 0 unless the one requirement is that of a conversion. Version 1 has no digest. */
static unsigned parse_version(const struct fields *root)
{
    struct fields config = fields_object(root, "config");
    struct fields requirements = fields_object(&config, "requirements");
    const char *name = fields_text_at(&requirements, "mandatory", 0);
    if (!name || fields_text_at(&requirements, "mandatory", 1))
        return 0;
    const char *const names[] = { CONVERSION_REQUIREMENT, CONVERSION_REQUIREMENT "-v2",
                                  CONVERSION_REQUIREMENT "-v3" };
    for (unsigned i = 0; i < COUNT_OF(names); i++)
        if (strcmp(name, names[i]) == 0)
            return i + 1;
    return 0;
}

static enum conversion_mode parse_mode(const struct fields *fields)
{
    for (enum conversion_mode mode = 0; mode < MODE_COUNT; mode++)
        if (strcmp(fields_text(fields, "mode"), conversion_verb(mode)) == 0)
            return mode;
    fields_reject(fields, "mode", "is unknown");
    return 0;
}

static void parse_resilience(struct conversion *conversion, const struct fields *area)
{
    for (int i = 0; i < 2 * GUARD_COUNT; i++) {
        bool shifts = i >= GUARD_COUNT;
        conversion->guard = i % GUARD_COUNT;
        if (!fields_has_type(area, conversion_resilience(conversion->guard, shifts)))
            continue;
        if (shifts && !(conversion->shift_bytes = fields_u64(area, "shift_size", INT64_MAX)))
            fields_reject(area, "shift_size", "is zero");
        if (conversion->guard != GUARD_CHECKSUM)
            return;
        fields_copy(area, "hash", conversion->checksum_hash);
        uint32_t bytes = conversion->checksum_block_bytes = fields_u32(area, "sector_size");
        if (bytes < LUKS_UNIT_BYTES || bytes > MAX_CHECKSUM_BLOCK_BYTES || !powerof2(bytes))
            fields_reject(area, "sector_size", "is not a power of two from 512 to 65536");
        return;
    }
    fields_reject(area, "type", "is unknown");
}

/* The one digest that lists this keyslot or segment. */
static int find_digest(const struct luks_content *content, const struct fields *root,
                       uint32_t keyslots, uint32_t segments)
{
    int found = -1, count = 0;
    for (int number = 0; number < LUKS_MAX_DIGESTS; number++) {
        const struct luks_digest *digest = &content->digests[number];
        if ((digest->keyslots & keyslots) || (digest->segments & segments)) {
            found = number;
            count++;
        }
    }
    if (count == 1 && kdf_is_pbkdf2(&content->digests[found].kdf))
        return found;
    fields_reject(root, "digests", keyslots ? "has none for it" : "has none for one of its keys");
    return -1;
}

static void parse_keyslot(struct conversion *conversion, const struct luks_content *content,
                          const struct fields *root)
{
    int count = 0;
    for (int number = 0; number < LUKS_MAX_KEYSLOTS; number++) {
        if (strcmp(content->keyslots[number].type, "reencrypt") == 0) {
            conversion->keyslot = number;
            count++;
        }
    }
    if (count != 1)
        fields_reject(root, "keyslots", "has not exactly one of the type reencrypt");
    struct fields table = fields_object(root, "keyslots");
    struct fields keyslot = fields_row(&table, conversion->keyslot);
    conversion->mode = parse_mode(&keyslot);
    const char *direction = fields_text(&keyslot, "direction");
    conversion->is_backward = strcmp(direction, "backward") == 0;
    if (!conversion->is_backward && strcmp(direction, "forward") != 0)
        fields_reject(&keyslot, "direction", "is unknown");

    struct fields area = fields_object(&keyslot, "area");
    parse_resilience(conversion, &area);
    conversion->area_offset_bytes = content->keyslots[conversion->keyslot].offset_bytes;
    conversion->area_bytes = content->keyslots[conversion->keyslot].area_bytes;
    conversion->record_digest = find_digest(content, root, bit(conversion->keyslot), 0);
}

static struct volume_spec parse_segment(const struct fields *segment)
{
    struct volume_spec spec = { 0 };
    fields_segment(segment, &spec);
    if (!fields_has_type(segment, spec.cipher[0] ? "crypt" : "linear") ||
        fields_has(segment, "integrity"))
        fields_reject(segment, "type", "cannot be converted");
    return spec;
}

static bool is_stored_alike(const struct volume_spec *a, const struct volume_spec *b)
{
    return a->offset_bytes == b->offset_bytes && a->iv_offset == b->iv_offset &&
           a->sector_bytes == b->sector_bytes && strcmp(a->cipher, b->cipher) == 0;
}

/* Returns how many segments come before them. */
static int parse_templates(struct conversion *conversion, const struct luks_content *content,
                           const struct fields *root, const struct fields *table, int count)
{
    const struct {
        const char *flag;
        struct volume_spec *spec;
        int *digest;
    } templates[] = {
        { "backup-previous", &conversion->old, &conversion->old_digest },
        { "backup-final", &conversion->new, &conversion->new_digest },
        { "backup-moved-segment", &conversion->moved, &(int){ 0 } },
    };
    uint32_t found = 0;
    for (bool is_template = true; is_template && count > 0; count -= is_template) {
        struct fields segment = fields_row(table, count - 1);
        is_template = false;
        for (int i = 0; i < (int)COUNT_OF(templates) && !is_template; i++) {
            if ((found & bit(i)) || !has_flag(&segment, templates[i].flag))
                continue;
            is_template = true;
            found |= bit(i);
            *templates[i].spec = parse_segment(&segment);
            *templates[i].digest =
                templates[i].spec->cipher[0] ? find_digest(content, root, 0, bit(count - 1)) : -1;
        }
    }

    struct volume_spec moved = conversion->moved;
    moved.offset_bytes = conversion->old.offset_bytes;
    if (!(found & bit(0)) || !(found & bit(1)) || count == 0 || count > CONVERSION_MAX_SPANS)
        fields_reject(root, "segments", "are not those of a conversion");
    if ((found & bit(2)) && (!moved.area_bytes || !is_stored_alike(&moved, &conversion->old)))
        fields_reject(root, "segments", "has a moved one that is no part of the old volume");
    if ((conversion->old_digest < 0) != (conversion->mode == MODE_ENCRYPT) ||
        (conversion->new_digest < 0) != (conversion->mode == MODE_DECRYPT))
        fields_reject(root, "segments", "disagree with its mode");
    return count;
}

static bool is_in_state(const struct conversion *conversion, const struct luks_content *content,
                        int number, const struct volume_spec *spec, uint64_t position,
                        enum span_state state)
{
    struct volume_spec expected = conversion_segment(conversion, state, position, 0);
    int digest = state == SPAN_OLD ? conversion->old_digest : conversion->new_digest;
    return is_stored_alike(spec, &expected) &&
           (digest < 0 || (content->digests[digest].segments & bit(number)));
}

/* The digest does not cover these segments, so each must be exactly what a template implies. */
static void parse_spans(struct conversion *conversion, const struct luks_content *content,
                        const struct fields *table, int count)
{
    uint64_t position = 0;
    for (int number = 0; number < count && *table->result == 0; number++) {
        struct fields segment = fields_row(table, number);
        struct volume_spec spec = parse_segment(&segment);
        bool is_old = is_in_state(conversion, content, number, &spec, position, SPAN_OLD);
        bool is_new = is_in_state(conversion, content, number, &spec, position, SPAN_NEW);
        bool in_flight = has_flag(&segment, "in-reencryption");
        /* With the same key and cipher on both sides, only the order tells. */
        bool is_behind = conversion->is_backward ? number > 0 : number < count - 1;
        if (in_flight ? !is_new : !is_old && !is_new)
            fields_reject(table, decimal(number).text, "is neither the old volume nor the new");
        if (spec.area_bytes ? spec.area_bytes > INT64_MAX - position
                            : in_flight || number < count - 1)
            fields_reject(&segment, "size", "is impossible there");
        conversion->spans[conversion->span_count++] = (struct span){
            in_flight                          ? SPAN_IN_FLIGHT
            : is_new && (!is_old || is_behind) ? SPAN_NEW
                                               : SPAN_OLD,
            spec.area_bytes,
        };
        position += spec.area_bytes;
    }
}

static void parse_running(struct conversion *conversion, const struct luks_content *content,
                          const struct fields *root)
{
    conversion->phase = PHASE_RUNNING;
    if (conversion->version == 1)
        fields_reject(root, "digests", "has none for it; cryptsetup repair adds one");
    parse_keyslot(conversion, content, root);
    uint32_t set;
    struct fields table = fields_table(root, "segments", &set);
    int count = parse_templates(conversion, content, root, &table, __builtin_popcount(set));
    parse_spans(conversion, content, &table, count);
}

/* Returns whether there is a token of ours. */
static bool parse_token(struct conversion *conversion, const struct luks_content *content,
                        const struct fields *root)
{
    while (strcmp(content->tokens[conversion->token].type, CONVERSION_TOKEN) != 0)
        if (++conversion->token == LUKS_MAX_TOKENS)
            return false;
    struct fields table = fields_object(root, "tokens");
    struct fields token = fields_row(&table, conversion->token);
    conversion->mode = parse_mode(&token);
    conversion->data_hash = fields_u64(&token, "data_hash", UINT64_MAX);
    conversion->store_bytes = fields_u64(&token, "store_size", INT64_MAX);
    conversion->vacated_offset_bytes = fields_u64(&token, "vacated_offset", INT64_MAX);
    conversion->vacated_bytes = fields_u64(&token, "vacated_size", INT64_MAX);
    conversion->becomes_dynamic = strcmp(fields_text(&token, "final_size"), "dynamic") == 0;
    bool is_encrypted = content->summary.spec.cipher[0];
    conversion->phase =
        conversion->mode == MODE_DECRYPT && is_encrypted ? PHASE_EXPORTED : PHASE_TIDYING;
    if (conversion->mode != MODE_DECRYPT && !is_encrypted)
        fields_reject(&token, "mode", "disagrees with the segment");
    return true;
}

/* Show the volume as it will be, or as it was if it is being decrypted. */
static void summarize(struct luks_content *content)
{
    const struct conversion *conversion = &content->conversion;
    bool discards = content->summary.spec.allow_discards;
    content->summary.spec = conversion->new_digest >= 0 ? conversion->new : conversion->old;
    content->summary.spec.allow_discards = discards;
    content->data_digest =
        conversion->new_digest >= 0 ? conversion->new_digest : conversion->old_digest;
    uint32_t keyslots = content->digests[content->data_digest].keyslots;
    content->summary.key_bytes =
        keyslots ? content->keyslots[__builtin_ctz(keyslots)].key_bytes : 0;
    if (conversion->old_digest >= 0)
        keyslots |= content->digests[conversion->old_digest].keyslots;
    for (int number = 0; number < LUKS_MAX_KEYSLOTS; number++)
        content->keyslots[number].opens_data = keyslots & bit(number);
}

void conversion_parse(struct luks_content *content, struct json_object *json)
{
    int result = 0;
    struct error fault;
    const struct fields root = { .object = json, .result = &result, .error = &fault };
    struct conversion conversion = { .version = parse_version(&root) };
    result = 0;
    if (conversion.version)
        parse_running(&conversion, content, &root);
    else if ((content->unsupported[0] && content->summary.spec.cipher[0]) ||
             !parse_token(&conversion, content, &root))
        return;

    content->is_opaque = true;
    if (result < 0) {
        snprintf(content->unsupported, sizeof content->unsupported,
                 REENCRYPTION ", with a record in which %.100s,", fault.message);
        return;
    }
    snprintf(content->unsupported, sizeof content->unsupported, "%sion in progress",
             conversion_verb(conversion.mode));
    content->conversion = conversion;
    if (conversion.phase == PHASE_RUNNING)
        summarize(content);
}
