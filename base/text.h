/* Users' text, kept as text wherever it is shown. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>

/* The length of the well-formed UTF-8 character at text, or 0. */
size_t text_character_bytes(const char *text);

/* Write text for a terminal: control characters and broken UTF-8 come out as \xNN. */
void text_print(FILE *stream, const char *text);

/* These return a string to free, or NULL without memory. */
char *text_to_utf8(const char *text);     /* broken UTF-8 becomes U+FFFD, as JSON needs */
char *text_to_uri_part(const char *text); /* percent-encodes all but unreserved bytes and '/' */

/* text as one word of a shell command that a hint suggests; cut short if it is very long.
 * Use as shell_word(text).text, within one expression. */
struct shell_word {
    char text[512];
};
struct shell_word shell_word(const char *text);

/* How many single-character edits turn a into b, ignoring case; for "did you mean". Texts of
 * more than 63 bytes are far from everything. */
size_t text_distance(const char *a, const char *b);

/* Make its ASCII letters small. */
void text_lower(char *text);

/* Whether text is in a list that ends in NULL. */
bool text_is_among(const char *text, const char *const *list);

/* Add to the string in buffer as much as fits. */
void text_append(char *buffer, size_t buffer_bytes, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Copy as much as fits into an array. */
#define TEXT_COPY(array, text) snprintf(array, sizeof(array), "%s", text)

/* A new string, to free; NULL without memory. */
char *text_format(const char *format, ...) __attribute__((format(printf, 1, 2)));
