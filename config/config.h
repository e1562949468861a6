/* A volume's configuration file: "key = value" lines, as nbdcrypt.conf(5) describes them. */
#pragma once

#include "base/cleanup.h"
#include "base/error.h"

#include <stdbool.h>
#include <stddef.h>

#define CONFIG_MAX_BYTES 65536
#define CONFIG_MAX_LINE_BYTES 8192

/* A key that shares its name with an option of the command means the same. */
enum config_key {
    CONFIG_IMAGE,
    CONFIG_MOUNT,
    CONFIG_OPTIONS,
    CONFIG_OWNER,
    CONFIG_KEY_FILE,
    CONFIG_KEY_CREDENTIAL,
    CONFIG_KEY_COMMAND,
    CONFIG_KEY_TIMEOUT,
    CONFIG_KEY_SLOT,
    CONFIG_AUTO,
    CONFIG_NETWORK,
    CONFIG_READONLY,
    CONFIG_ALLOW_DISCARDS,
    CONFIG_DIRECT,
    CONFIG_ENGINE,
    CONFIG_ROUTE,
    CONFIG_HEADER,
    CONFIG_PARTITION,
    CONFIG_TYPE,
    CONFIG_CIPHER,
    CONFIG_KEY_SIZE,
    CONFIG_SECTOR_SIZE,
    CONFIG_OFFSET,
    CONFIG_SKIP,
    CONFIG_IV_LARGE_SECTORS,
    CONFIG_KEY_COUNT,
};

/* Values are owned, null where absent, and in one spelling: no quotes, "yes" or "no" for a switch,
 * seconds for a time. */
struct config {
    char *values[CONFIG_KEY_COUNT];
    unsigned lines[CONFIG_KEY_COUNT];
};

const char *config_key_name(enum config_key key);

/* Parse any bytes. A mistake is -EINVAL, and its message begins "file_name:line: ". Not
 * thread-safe. */
int config_parse(struct config **config, const char *file_name, const char *text, size_t bytes,
                 struct error *error);
int config_read(struct config **config, const char *path, struct error *error);

/* The text, to free, that config_parse reads back as these values, which need not be owned.
 * -EINVAL if one of them cannot be written. */
int config_format(const char *const values[CONFIG_KEY_COUNT], char **text, struct error *error);

bool config_is_on(const struct config *config, enum config_key key, bool by_default);

void config_free(struct config *config);
DEFINE_RELEASE(struct config *, config_free);
