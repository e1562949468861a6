#include "daemon/service/settings.h"

#include "config/value.h"
#include "daemon/attach/name.h"

#include <string.h>
#include <sys/stat.h>

#define SYSTEM_DIRECTORY "/etc/nbdcrypt"

const char *settings_directory(void)
{
    const char *chosen = secure_getenv("NBDCRYPT_CONFIG_DIR");
    return chosen && *chosen ? chosen : SYSTEM_DIRECTORY;
}

bool settings_directory_is_systemds(void)
{
    return strcmp(settings_directory(), SYSTEM_DIRECTORY) == 0;
}

int settings_check_writable(struct error *error)
{
    const char *directory = settings_directory();
    if ((mkdir(directory, 0755) == 0 || errno == EEXIST) && access(directory, W_OK) == 0)
        return 0;
    int result = error_system(error, errno, "cannot write in %s", directory);
    return result == -EACCES ? error_hint(error, result, "run this with sudo") : result;
}

int settings_path(const char *name, char **path, struct error *error)
{
    int result = attach_name_check(name, error);
    if (result == 0 && asprintf(path, "%s/%s" SETTINGS_SUFFIX, settings_directory(), name) < 0) {
        *path = NULL;
        return error_no_memory(error);
    }
    return result;
}

/* The command line's own checks judge each value, so the two cannot disagree. */
static int apply(struct settings *settings, enum config_key key, struct error *error)
{
    const struct config *config = settings->config;
    struct options *options = &settings->options;
    if (key == CONFIG_OWNER) {
        options->has_owner = true;
        return value_parse_owner(config->values[key], &options->owner_uid, &options->owner_gid,
                                 error);
    }
    for (enum option_id id = 0; id < OPTION_COUNT; id++) {
        if (strcmp(option_name(id), config_key_name(key)) != 0)
            continue;
        if (!option_takes_value(id) && !config_is_on(config, key, false))
            return 0;
        int result = option_set(options, id, config->values[key], error);
        if (result < 0)
            return error_prefix(error, result, "%s:%u", settings->path, config->lines[key]);
    }
    return 0;
}

int settings_load(struct settings **settings, const char *name, const char *text,
                  struct error *error)
{
    auto_release(settings_free) struct settings *loaded = calloc(1, sizeof *loaded);
    if (!loaded || !(loaded->name = strdup(name)))
        return error_no_memory(error);
    int result = settings_path(name, &loaded->path, error);
    if (result < 0)
        return result;
    result = text ? config_parse(&loaded->config, loaded->path, text, strlen(text), error)
                  : config_read(&loaded->config, loaded->path, error);
    if (result == -ENOENT)
        return error_hint(error, result, "to make it, run: nbdcrypt enable IMAGE %s", name);
    if (result < 0)
        return result;

    char *const *values = loaded->config->values;
    loaded->image = values[CONFIG_IMAGE];
    loaded->options = OPTIONS_NONE;
    if (values[CONFIG_KEY_TIMEOUT])
        loaded->key_timeout_seconds = (unsigned)strtoul(values[CONFIG_KEY_TIMEOUT], NULL, 10);
    for (enum config_key key = 0; key < CONFIG_KEY_COUNT; key++)
        if (values[key] && (result = apply(loaded, key, error)) < 0)
            return result;
    if (options_mean_plain(&loaded->options) && !values[CONFIG_KEY_FILE] &&
        !values[CONFIG_KEY_CREDENTIAL] && !values[CONFIG_KEY_COMMAND]) {
        error_set(error, EINVAL, "%s:%u: plain mode takes a raw key, which cannot be typed",
                  loaded->path, loaded->config->lines[CONFIG_TYPE]);
        return error_hint(error, -EINVAL, "give key-file, key-credential or key-command");
    }
    *settings = TAKE(loaded);
    return 0;
}

void settings_free(struct settings *settings)
{
    if (!settings)
        return;
    config_free(settings->config);
    free(settings->path);
    free(settings->name);
    free(settings);
}
