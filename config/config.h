/* The syntax of a volume's configuration file: "key = value" lines, as nbdcrypt.conf(5) describes
 * them. Which keys there are is the caller's business. */
#pragma once

#include "config/value.h"

#include <stddef.h>

#define CONFIG_MAX_BYTES 65536
#define CONFIG_MAX_LINE_BYTES 8192
#define CONFIG_MAX_KEYS 96

struct config_entry {
    const char *name; /* borrowed */
    enum value_kind kind;
    char *value; /* owned; in its one spelling, or null where it is absent */
    unsigned line;
};

/* Starts with the name and kind of every key, in the order in which they are written. */
struct config {
    struct config_entry entries[CONFIG_MAX_KEYS];
    size_t count;
    unsigned last_line;
};

/* Parse any bytes. A mistake is -EINVAL, and its message begins "file_name:line: ". Not
 * thread-safe. */
int config_parse(struct config *config, const char *file_name, const char *text, size_t bytes,
                 struct error *error);
int config_read(struct config *config, const char *path, struct error *error);

/* The text, to free, that config_parse reads back as these values. -EINVAL if one of them cannot
 * be written. */
int config_format(const struct config *config, char **text, struct error *error);

void config_clear(struct config *config);
