/* Telling the user, in lines or in JSON. Every text is escaped for the terminal on its way out. */
#pragma once

#include "base/cleanup.h"
#include "base/error.h"

#include <json-c/json.h>
#include <stdbool.h>
#include <stdio.h>

/* One line, after a prefix that is ours. */
void report_to(FILE *stream, const char *prefix, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* From now on show no notes, confirmations or progress. */
void report_be_quiet(void);
bool report_is_quiet(void);
#define report_unless_quiet(...) (report_is_quiet() ? (void)0 : report_to(__VA_ARGS__))

/* Messages go to standard error. */
#define REPORT_PREFIX "nbdcrypt: "
#define report_note(...) report_unless_quiet(stderr, REPORT_PREFIX, __VA_ARGS__)
#define report_prompt(...) report_to(stderr, REPORT_PREFIX, __VA_ARGS__) /* part of a question */
#define report_warning(...) report_to(stderr, REPORT_PREFIX "warning: ", __VA_ARGS__)
#define report_hint(...) report_to(stderr, REPORT_PREFIX "hint: ", __VA_ARGS__)
void report_error(const struct error *error);

/* Results go to standard output, and so does the confirmation that something was done. A field is
 * "name:  value", with the values in one column. */
#define report_done(...) report_unless_quiet(stdout, "", __VA_ARGS__)
#define report_line(...) report_to(stdout, "", __VA_ARGS__)
#define report_field(name, ...) (report_field_name(name), report_line(__VA_ARGS__))
void report_field_name(const char *name);

/* Building JSON. Each adds a member to an object or, with a null key, an element to an array. Text
 * comes out valid whatever its bytes, and a null text as JSON's null. */
void json_add_text(struct json_object *to, const char *key, const char *text);
void json_add_number(struct json_object *to, const char *key, uint64_t number);
void json_add_known(struct json_object *to, const char *key, uint64_t number); /* 0 is null */
void json_add_switch(struct json_object *to, const char *key, bool on);

/* These return what they added, to be filled; NULL without memory. Adding to NULL does nothing. */
struct json_object *json_add(struct json_object *to, const char *key, struct json_object *value);
struct json_object *json_add_object(struct json_object *to, const char *key);
struct json_object *json_add_array(struct json_object *to, const char *key);

DEFINE_RELEASE(struct json_object *, json_object_put);

/* Print JSON's text on standard output, with the control characters that json-c leaves escaped. */
void json_print(const char *text);

/* Print the object on standard output. */
int report_json(struct json_object *object, struct error *error);
