#include "daemon/system/report.h"

#include "base/progress.h"
#include "base/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define FIELD_NAME_COLUMNS 16

static bool quiet;

void report_be_quiet(void)
{
    quiet = true;
    progress_bars_hide();
}

bool report_is_quiet(void)
{
    return quiet;
}

void report_to(FILE *stream, const char *prefix, const char *format, ...)
{
    char text[8192];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    flockfile(stream);
    fputs(prefix, stream);
    text_print(stream, text);
    fputc('\n', stream);
    fflush(stream);
    funlockfile(stream);
}

void report_error(const struct error *error)
{
    report_to(stderr, REPORT_PREFIX "error: ", "%s", error->message);
    if (error->hint[0])
        report_hint("%s", error->hint);
}

void report_field_name(const char *name)
{
    int padding = FIELD_NAME_COLUMNS - (int)strlen(name);
    printf("%s:%*s", name, padding > 1 ? padding : 1, "");
}

struct json_object *json_add(struct json_object *to, const char *key, struct json_object *value)
{
    if (to &&
        (key ? json_object_object_add(to, key, value) : json_object_array_add(to, value)) == 0)
        return value;
    json_object_put(value);
    return NULL;
}

void json_add_text(struct json_object *to, const char *key, const char *text)
{
    auto_free char *valid = text ? text_to_utf8(text) : NULL;
    json_add(to, key, valid ? json_object_new_string(valid) : NULL);
}

void json_add_number(struct json_object *to, const char *key, uint64_t number)
{
    json_add(to, key, json_object_new_uint64(number));
}

void json_add_known(struct json_object *to, const char *key, uint64_t number)
{
    json_add(to, key, number ? json_object_new_uint64(number) : NULL);
}

void json_add_switch(struct json_object *to, const char *key, bool on)
{
    json_add(to, key, json_object_new_boolean(on));
}

struct json_object *json_add_object(struct json_object *to, const char *key)
{
    return json_add(to, key, json_object_new_object());
}

struct json_object *json_add_array(struct json_object *to, const char *key)
{
    return json_add(to, key, json_object_new_array());
}

void json_print(const char *text)
{
    for (const unsigned char *at = (const unsigned char *)text; *at; at++) {
        bool is_c1 = at[0] == 0xc2 && at[1] >= 0x80 && at[1] < 0xa0;
        at += is_c1;
        if (is_c1 || *at == 0x7f)
            printf("\\u%04x", *at);
        else
            putchar(*at);
    }
}

int report_json(struct json_object *object, struct error *error)
{
    int flags = JSON_C_TO_STRING_PRETTY | JSON_C_TO_STRING_SPACED | JSON_C_TO_STRING_NOSLASHESCAPE;
    const char *text = object ? json_object_to_json_string_ext(object, flags) : NULL;
    if (!text)
        return error_no_memory(error);
    json_print(text);
    putchar('\n');
    return 0;
}
