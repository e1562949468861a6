/* An IMAGE on another machine, as the nbdkit plugin and parameters that reach it. */
#pragma once

#include "base/error.h"

#include <stdbool.h>

#define ADDRESS_MAX_WORDS 12

struct address {
    char *words[ADDRESS_MAX_WORDS]; /* the plugin, its parameters, then NULL */
    bool readonly;
};

/* Whether image has the form of an address, of whatever scheme. */
bool address_is(const char *image);

/* The address with the paths of this machine's files made absolute, so that it means the same in
 * any directory; to free. Returns NULL, with errno set, on failure. */
char *address_absolute(const char *text);

/* text is as address_absolute gives it. */
int address_parse(struct address *address, const char *text, struct error *error);
void address_clear(struct address *address);
