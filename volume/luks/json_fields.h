/* Typed, bounded access to untrusted JSON. */
#pragma once

#include "base/text.h"
#include "volume/luks/header.h"

#define JSON_MAX_DEPTH 32
/* json-c spends up to a kilobyte on a value, so the size of the text alone bounds too little. */
#define JSON_MAX_VALUES 32768

DEFINE_RELEASE(struct json_object *, json_object_put);

/* Parse a JSON area: one object, then at least one NUL and nothing else. */
int json_parse_area(struct json_object **json, const char *area, size_t bytes, struct error *error);

/* Reads the members of an object. The first one that is absent or wrong sets *result to -EUCLEAN
 * and is described in error; it and all later reads give zero, empty text or null. So a parser
 * reads all that it needs and checks once. */
struct fields {
    struct json_object *object;
    char path[64]; /* of the object, for messages */
    int *result;
    struct error *error;
};

/* Record a fault of the member, unless an earlier one stands. */
void fields_reject(const struct fields *fields, const char *name, const char *fault);

bool fields_has(const struct fields *fields, const char *name);
struct fields fields_object(const struct fields *fields, const char *name);

/* An object whose members are named by number, from 0 to 31. *set gets a bit for each. */
struct fields fields_table(const struct fields *fields, const char *name, uint32_t *set);
struct fields fields_row(const struct fields *table, int number);

/* An array of such numbers, all of which must be in allowed. */
uint32_t fields_set(const struct fields *fields, const char *name, uint32_t allowed);

/* Borrowed from the JSON. */
const char *fields_text(const struct fields *fields, const char *name);
#define fields_copy(fields, name, array) TEXT_COPY(array, fields_text(fields, name))

/* Member index of an array of strings; NULL past its end, or without the array. */
const char *fields_text_at(const struct fields *fields, const char *name, size_t index);

uint32_t fields_u32(const struct fields *fields, const char *name);

/* LUKS2 writes 64-bit numbers as decimal strings. */
uint64_t fields_u64(const struct fields *fields, const char *name, uint64_t max);

/* Decode base64 of min to max bytes; returns how many. */
size_t fields_base64(const struct fields *fields, const char *name, uint8_t *data, size_t min,
                     size_t max);

bool fields_has_type(const struct fields *fields, const char *type);

/* Read a segment into spec, which gets a cipher only if its type is "crypt". */
void fields_segment(const struct fields *segment, struct volume_spec *spec);

/* "7" for 7. Use as decimal(number).text, within one expression. */
struct decimal {
    char text[24];
};
struct decimal decimal(uint64_t number);
