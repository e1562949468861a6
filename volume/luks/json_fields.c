#include "volume/luks/json_fields.h"

#include <inttypes.h>
#include <sodium.h>
#include <stdio.h>
#include <string.h>

#define MAX_ROW 31

DEFINE_RELEASE(struct json_tokener *, json_tokener_free);

/* Counts commas and openers outside strings. json-c also takes comments and strings in single
 * quotes, behind which values could hide from this count; JSON has neither. */
static int check_value_count(const char *text, struct error *error)
{
    size_t count = 0;
    bool in_string = false;
    for (; *text; text++)
        if (in_string && *text == '\\' && text[1])
            text++;
        else if (*text == '"')
            in_string = !in_string;
        else if (!in_string && (*text == '\'' || *text == '/'))
            return damaged(error, "its JSON is malformed: unexpected character");
        else if (!in_string && (*text == ',' || *text == '[' || *text == '{'))
            count++;
    if (count > JSON_MAX_VALUES)
        return damaged(error, "its JSON is above the limit of %d values", JSON_MAX_VALUES);
    return 0;
}

int json_parse_area(struct json_object **json, const char *area, size_t bytes, struct error *error)
{
    size_t length = strnlen(area, bytes);
    if (length == bytes || memcmp(area + length, area + length + 1, bytes - length - 1) != 0)
        return damaged(error, "its JSON is not followed by zeroes");
    if (area[0] != '{')
        return damaged(error, "its JSON is not an object");
    int result = check_value_count(area, error);
    if (result < 0)
        return result;

    auto_release(json_tokener_free) struct json_tokener *tokener =
        json_tokener_new_ex(JSON_MAX_DEPTH);
    if (!tokener)
        return error_no_memory(error);
    *json = json_tokener_parse_ex(tokener, area, length + 1);
    enum json_tokener_error status = json_tokener_get_error(tokener);
    if (status == json_tokener_error_depth)
        return damaged(error, "its JSON is nested beyond the limit of %d levels", JSON_MAX_DEPTH);
    if (status != json_tokener_success)
        return damaged(error, "its JSON is malformed: %s", json_tokener_error_desc(status));
    if (!*json)
        return error_no_memory(error);
    if (json_tokener_get_parse_end(tokener) < length)
        return damaged(error, "its JSON is malformed: text follows the object");
    return 0;
}

struct decimal decimal(uint64_t number)
{
    struct decimal result;
    snprintf(result.text, sizeof result.text, "%" PRIu64, number);
    return result;
}

void fields_reject(const struct fields *fields, const char *name, const char *fault)
{
    if (*fields->result == 0)
        *fields->result = damaged(fields->error, "%s%.32s %s", fields->path, name, fault);
}

bool fields_has(const struct fields *fields, const char *name)
{
    return *fields->result == 0 && json_object_object_get_ex(fields->object, name, NULL);
}

static struct json_object *member(const struct fields *fields, const char *name,
                                  enum json_type type)
{
    struct json_object *value = NULL;
    if (!json_object_object_get_ex(fields->object, name, &value))
        fields_reject(fields, name, "is missing");
    else if (!json_object_is_type(value, type))
        fields_reject(fields, name, "has the wrong type");
    return *fields->result == 0 ? value : NULL;
}

struct fields fields_object(const struct fields *fields, const char *name)
{
    struct fields inner = *fields;
    inner.object = member(fields, name, json_type_object);
    snprintf(inner.path, sizeof inner.path, "%.40s%.20s.", fields->path, name);
    return inner;
}

/* The bit of a number in its one spelling, so that no two names mean one row; or 0. */
static uint32_t row_bit(const char *text)
{
    uint64_t number;
    if (number_parse(text, MAX_ROW, &number) < 0 || strcmp(text, decimal(number).text) != 0)
        return 0;
    return bit(number);
}

struct fields fields_table(const struct fields *fields, const char *name, uint32_t *set)
{
    struct fields table = fields_object(fields, name);
    *set = 0;
    if (!table.object)
        return table;
    json_object_object_foreach(table.object, key, value)
    {
        (void)value;
        if (!row_bit(key))
            fields_reject(&table, key, "is not a number within the limits of 0 to 31");
        *set |= row_bit(key);
    }
    return table;
}

struct fields fields_row(const struct fields *table, int number)
{
    return fields_object(table, decimal(number).text);
}

static const char *checked_text(const struct fields *fields, const char *name,
                                struct json_object *value)
{
    if (!json_object_is_type(value, json_type_string))
        fields_reject(fields, name, "has the wrong type");
    else if (strlen(json_object_get_string(value)) != (size_t)json_object_get_string_len(value))
        fields_reject(fields, name, "contains a NUL");
    return *fields->result == 0 ? json_object_get_string(value) : "";
}

const char *fields_text(const struct fields *fields, const char *name)
{
    return checked_text(fields, name, member(fields, name, json_type_string));
}

const char *fields_text_at(const struct fields *fields, const char *name, size_t index)
{
    struct json_object *array =
        fields_has(fields, name) ? member(fields, name, json_type_array) : NULL;
    if (!array || index >= json_object_array_length(array))
        return NULL;
    return checked_text(fields, name, json_object_array_get_idx(array, index));
}

uint32_t fields_set(const struct fields *fields, const char *name, uint32_t allowed)
{
    uint32_t set = 0;
    const char *text;
    member(fields, name, json_type_array);
    for (size_t i = 0; (text = fields_text_at(fields, name, i)); i++) {
        if (!(row_bit(text) & allowed))
            fields_reject(fields, name, "lists one that does not exist");
        set |= row_bit(text);
    }
    return *fields->result == 0 ? set : 0;
}

uint32_t fields_u32(const struct fields *fields, const char *name)
{
    int64_t value = json_object_get_int64(member(fields, name, json_type_int));
    if (value >= 0 && value <= UINT32_MAX)
        return value;
    fields_reject(fields, name, "is out of range");
    return 0;
}

uint64_t fields_u64(const struct fields *fields, const char *name, uint64_t max)
{
    uint64_t value;
    int result = number_parse(fields_text(fields, name), max, &value);
    if (result == 0)
        return value;
    fields_reject(fields, name, result == -ERANGE ? "is above its limit" : "is not a number");
    return 0;
}

size_t fields_base64(const struct fields *fields, const char *name, uint8_t *data, size_t min,
                     size_t max)
{
    const char *text = fields_text(fields, name);
    size_t bytes;
    if (sodium_base642bin(data, max, text, strlen(text), NULL, &bytes, NULL,
                          sodium_base64_VARIANT_ORIGINAL) == 0 &&
        bytes >= min)
        return bytes;
    fields_reject(fields, name, "is not base64 of a usable length");
    return 0;
}

bool fields_has_type(const struct fields *fields, const char *type)
{
    return strcmp(fields_text(fields, "type"), type) == 0;
}

void fields_segment(const struct fields *segment, struct volume_spec *spec)
{
    spec->offset_bytes = fields_u64(segment, "offset", INT64_MAX);
    if (spec->offset_bytes % LUKS_UNIT_BYTES)
        fields_reject(segment, "offset", "is not a multiple of 512");
    bool dynamic = strcmp(fields_text(segment, "size"), "dynamic") == 0;
    if (!dynamic)
        spec->area_bytes = fields_u64(segment, "size", INT64_MAX - spec->offset_bytes);

    uint32_t unit_bytes = LUKS_UNIT_BYTES;
    if (fields_has_type(segment, "crypt")) {
        fields_copy(segment, "encryption", spec->cipher);
        spec->iv_offset = fields_u64(segment, "iv_tweak", UINT64_MAX);
        unit_bytes = spec->sector_bytes = fields_u32(segment, "sector_size");
    }
    if (unit_bytes == 0)
        fields_reject(segment, "sector_size", "is zero");
    else if (!dynamic && (spec->area_bytes == 0 || spec->area_bytes % unit_bytes))
        fields_reject(segment, "size", "is not a positive number of sectors");
}
