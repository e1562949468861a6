#include "base/text.h"

#include "base/size.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#define ALPHANUMERIC "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"

size_t text_character_bytes(const char *text)
{
    static const uint32_t smallest[] = { [2] = 0x80, [3] = 0x800, [4] = 0x10000 };
    const unsigned char *bytes = (const unsigned char *)text;
    if (bytes[0] < 0x80)
        return 1;
    if (bytes[0] < 0xc0 || bytes[0] > 0xf4)
        return 0;
    size_t length = bytes[0] < 0xe0 ? 2 : bytes[0] < 0xf0 ? 3 : 4;
    uint32_t code = bytes[0] & (0x7fu >> length);
    for (size_t i = 1; i < length; i++) {
        if ((bytes[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (bytes[i] & 0x3f);
    }
    bool surrogate = code >= 0xd800 && code <= 0xdfff;
    return code < smallest[length] || code > 0x10ffff || surrogate ? 0 : length;
}

void text_print(FILE *stream, const char *text)
{
    while (*text) {
        const unsigned char *bytes = (const unsigned char *)text;
        size_t length = text_character_bytes(text);
        bool c1_control = length == 2 && bytes[0] == 0xc2 && bytes[1] < 0xa0;
        if (length == 0 || bytes[0] < 0x20 || bytes[0] == 0x7f || c1_control) {
            fprintf(stream, "\\x%02x", bytes[0]);
            text++;
        } else {
            fwrite(text, 1, length, stream);
            text += length;
        }
    }
}

char *text_to_utf8(const char *text)
{
    char *result = calloc(strlen(text) + 1, 3), *end = result;
    while (result && *text) {
        size_t length = text_character_bytes(text);
        end = length ? mempcpy(end, text, length) : stpcpy(end, "\xef\xbf\xbd");
        text += MAX(length, 1);
    }
    return result;
}

char *text_to_uri_part(const char *text)
{
    char *result = calloc(strlen(text) + 1, 3), *end = result;
    for (; result && *text; text++)
        if (strchr(ALPHANUMERIC "-._~/", *text))
            *end++ = *text;
        else
            end += sprintf(end, "%%%02X", (unsigned char)*text);
    return result;
}

struct shell_word shell_word(const char *text)
{
    struct shell_word word = { "" };
    bool plain = *text && !text[strspn(text, ALPHANUMERIC "-_./:=@+,")];
    char *end = plain ? word.text : stpcpy(word.text, "'");
    for (; *text && end < word.text + sizeof word.text - 6; text++)
        if (*text == '\'')
            end = stpcpy(end, "'\\''");
        else
            *end++ = *text;
    if (!plain)
        *end = '\'';
    return word;
}

size_t text_distance(const char *a, const char *b)
{
    size_t row[64], a_length = strlen(a), b_length = strlen(b);
    if (a_length >= COUNT_OF(row) || b_length >= COUNT_OF(row))
        return SIZE_MAX;
    for (size_t j = 0; j <= b_length; j++)
        row[j] = j;
    for (size_t i = 0; i < a_length; i++) {
        size_t diagonal = row[0]++;
        for (size_t j = 0; j < b_length; j++) {
            size_t replace =
                diagonal + (tolower((unsigned char)a[i]) != tolower((unsigned char)b[j]));
            diagonal = row[j + 1];
            row[j + 1] = MIN(replace, MIN(row[j], row[j + 1]) + 1);
        }
    }
    return row[b_length];
}

void text_lower(char *text)
{
    for (; *text; text++)
        *text = (char)tolower((unsigned char)*text);
}

bool text_is_among(const char *text, const char *const *list)
{
    while (*list && strcmp(*list, text) != 0)
        list++;
    return *list;
}

void text_append(char *buffer, size_t buffer_bytes, const char *format, ...)
{
    size_t used = strlen(buffer);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(buffer + used, buffer_bytes - used, format, arguments);
    va_end(arguments);
}

char *text_format(const char *format, ...)
{
    char *text;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    return length < 0 ? NULL : text;
}
