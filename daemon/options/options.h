/* The one table of options, for the command line, its help and completion, and the configuration
 * file. Verbs hand the parts of struct options on; nothing below them sees the whole. */
#pragma once

#include "config/config.h"
#include "daemon/attach/supervisor.h"
#include "daemon/key/sources.h"

#define OPTIONS_MAX_OPERANDS 2

/* Texts are borrowed. What was not given is null, zero or false, except as in OPTIONS_NONE. */
struct options {
    const char *operands[OPTIONS_MAX_OPERANDS];
    const char *given[CONFIG_MAX_KEYS]; /* each row's value as it was written */

    struct image_request image;
    struct key_request key, new_key;
    struct attach_request attach;
    struct kdf_request kdf;

    /* What only the verbs themselves need. */
    uint64_t size_bytes;
    const char *filesystem, *label, *socket, *run, *from, *to, *generate;
    bool authenticated, allocate, resize_filesystem, salvage, repair, abandon, recovery;
    bool is_long, recursive;
    bool automatic, network, check, sleep, clear, udev, all, force, json, quiet;
};

#define OPTIONS_NONE ((struct options){ .key.keyslot = LUKS_ANY_KEYSLOT, .automatic = true })

struct option_row {
    const char *name;       /* without dashes */
    const char *value_name; /* for help; null for a switch */
    enum value_kind kind;
    size_t member;     /* its offset in struct options */
    const char *verbs; /* those that take it, separated by commas; null for all */
    const char *help;
    char letter; /* cryptsetup's, or mount's */
    const char *alias;
    uint32_t min, max; /* of a number */
    bool may_be_empty;
    bool is_kept_as_text;   /* a switch for which not being given is a third value */
    const char *negates;    /* the switch that this one turns off; it has no member */
    bool is_for_plain_mode; /* and for format and benchmark */
    const char *(*choice_at)(size_t index);               /* in place of a value_name */
    int (*check)(const char *value, struct error *error); /* what its kind does not settle */
};

/* Ends in a row without a name. */
extern const struct option_row option_rows[];

/* The row of that name or alias, or NULL. */
const struct option_row *option_named(const char *name);
bool option_is_for(const struct option_row *row, const char *verb);

/* The configuration file has what `enable` takes, and what no verb does. */
bool option_is_in_file(const struct option_row *row);

/* Check a value and store it. A switch takes "yes" or "no". */
int option_set(struct options *options, const struct option_row *row, const char *value,
               struct error *error);

/* Its value as it was written; NULL if it was not given, or switched off. */
const char *option_given(const struct options *options, const struct option_row *row);

/* Whether --size is an amount to add, as in +500M. */
bool options_size_is_relative(const struct options *options);

/* Refuse the options of plain mode for a LUKS volume, and the reverse. */
int options_check_mode(const struct options *options, struct error *error);
