/* Turning the words of a command line into a verb and its options. */
#pragma once

#include "daemon/verbs/verb.h"

/* A row of the table of verbs, which ends in an empty one. */
struct verb_row {
    const struct verb *verb;
    const char *heading; /* of the task that it begins in --help; or null */
};

struct arguments {
    const struct verb_row *verbs;
    const struct verb *verb; /* may be null with help or version */
    const char *group;       /* "key" or "header", if only that much was said */
    struct options options;
    bool help;
    bool version;
};

/* Options may stand anywhere, and "--" ends them. Borrows the words, of which the first is the
 * program's name. */
int arguments_parse(struct arguments *arguments, const struct verb_row *verbs, int count,
                    char **words, struct error *error);

/* Whether the verb's name starts with that word, and has a second one. */
bool verb_is_in_group(const struct verb *verb, const char *group);
