/* The kinds of value that settings have, and how a configuration file spells them. */
#pragma once

#include "base/error.h"

#include <stdint.h>
#include <sys/types.h>

enum value_kind {
    VALUE_TEXT,
    VALUE_WORD,    /* letter case does not matter */
    VALUE_SWITCH,  /* becomes "yes" or "no" */
    VALUE_NUMBER,  /* of 32 bits; the caller checks it, like the next two */
    VALUE_SECTORS, /* of 512 bytes */
    VALUE_SIZE,
    VALUE_SECONDS,    /* "90", "90s", "2 min" */
    VALUE_PATH,       /* absolute */
    VALUE_IMAGE,      /* a path, a tag such as UUID=, or a URI */
    VALUE_OWNER,      /* "UID:GID" */
    VALUE_CREDENTIAL, /* a name that is safe in a unit file and as a file name */
    VALUE_COMMAND,    /* for a shell, which has its own quotes and comments */
};

/* Cut blanks, the no-break space among them, from both ends of text, in place. */
char *value_trim(char *text);

/* Read "UID:GID". Names would need the user database, which may not be up when a volume opens. */
int value_parse_owner(const char *text, uid_t *uid, gid_t *gid, struct error *error);

int value_parse_seconds(const char *text, uint32_t *seconds, struct error *error);

/* Drop the quotes and the comment, check the rest, and return it in its one spelling, to free. */
int value_parse(enum value_kind kind, const char *written, char **value, struct error *error);

/* The reverse: value, in quotes if it needs them; to free. */
int value_format(enum value_kind kind, const char *value, char **written, struct error *error);
