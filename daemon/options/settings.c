#include "daemon/options/settings.h"

#include "base/fd.h"
#include "base/path.h"
#include "base/tag.h"
#include "base/text.h"
#include "daemon/image/address.h"
#include "daemon/image/probe.h"
#include "daemon/key/token.h"
#include "daemon/mount/mount.h"
#include "daemon/system/mounts.h"
#include "daemon/system/report.h"

#include <glob.h>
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

const char *settings_next_name(DIR *files)
{
    for (struct dirent *entry; (entry = readdir(files));) {
        char *suffix = strrchr(entry->d_name, '.');
        if (entry->d_name[0] != '.' && suffix && strcmp(suffix, SETTINGS_SUFFIX) == 0) {
            *suffix = '\0';
            return entry->d_name;
        }
    }
    return NULL;
}

int settings_check_writable(struct error *error)
{
    const char *directory = settings_directory();
    if ((mkdir(directory, 0755) == 0 || errno == EEXIST) && access(directory, W_OK) == 0)
        return 0;
    int result = error_system(error, errno, "cannot write in %s", directory);
    return result == -EACCES ? error_hint(error, "run this with sudo") : result;
}

int settings_path(const char *name, char **path, struct error *error)
{
    int result = record_name_check(name, error);
    if (result == 0 && !(*path = text_format("%s/%s" SETTINGS_SUFFIX, settings_directory(), name)))
        return error_no_memory(error);
    return result;
}

bool settings_are_meant(const char *word)
{
    auto_free char *path = NULL;
    struct stat status;
    return lstat(word, &status) < 0 && settings_path(word, &path, &(struct error){ 0 }) == 0 &&
           lstat(path, &status) == 0;
}

static void define_keys(struct config *config)
{
    for (const struct option_row *row = option_rows; row->name; row++)
        if (option_is_in_file(row))
            config->entries[config->count++] =
                (struct config_entry){ .name = row->name, .kind = row->kind };
}

int settings_blame(const struct settings *settings, const char *key, struct error *error)
{
    const struct config_entry *entry = settings->config.entries;
    while (strcmp(entry->name, key) != 0)
        entry++;
    return error_prefix(error, "%s:%u", settings->path, entry->line ?: settings->config.last_line);
}

const char *settings_check_whole(const struct options *options, struct error *error)
{
    const struct key_request *key = &options->key;
    const struct mounting *mounting = &options->attach.mounting;
    if (!options->image.name) {
        error_set(error, EINVAL,
                  "the file ends without naming an image" HINT
                  "add a line such as: image = /srv/disk.img");
        return "image";
    }
    int source_count = !!key->file + !!key->credential + !!key->command;
    if (source_count > 1) {
        const char *second = key->file && key->credential ? "key-credential" : "key-command";
        error_set(error, EINVAL, "%s and %s both give the key" HINT "keep one of them",
                  key->file ? "key-file" : "key-credential", second);
        return second;
    }
    if (key_request_check(key, error) < 0)
        return key->extent.offset_bytes ? "keyfile-offset" : "keyfile-size";
    if (mounting->options && !mounting->point) {
        error_set(error, EINVAL,
                  "options are for mounting, and no mount point is given" HINT
                  "give one, or put the options in /etc/fstab");
        return "options";
    }
    if (mounting->owner.is_known && !mounting->point) {
        error_set(error, EINVAL,
                  "an owner is for mounting, and no mount point is given" HINT
                  "give one, or put uid= and gid= in /etc/fstab");
        return "owner";
    }
    if (image_request_is_plain(&options->image) && source_count == 0) {
        error_set(error, EINVAL,
                  "plain mode takes a raw key, which cannot be typed" HINT
                  "give key-file, key-credential or key-command");
        return "type";
    }
    return NULL;
}

/* The command line's own checks judge each value, so the two cannot disagree. */
static int apply(struct settings *settings, struct error *error)
{
    struct options *options = &settings->options;
    *options = OPTIONS_NONE;
    options->key.service = options->attach.name = settings->name;
    for (size_t i = 0; i < settings->config.count; i++) {
        const struct config_entry *entry = &settings->config.entries[i];
        if (entry->value && option_set(options, option_named(entry->name), entry->value, error) < 0)
            return settings_blame(settings, entry->name, error);
    }
    if (options->image.name && !options->given[option_named("network") - option_rows])
        options->network = address_is(options->image.name);
    const char *culprit = settings_check_whole(options, error);
    return culprit ? settings_blame(settings, culprit, error) : 0;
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
    define_keys(&loaded->config);
    result = text ? config_parse(&loaded->config, loaded->path, text, strlen(text), error)
                  : config_read(&loaded->config, loaded->path, error);
    if (result == -ENOENT)
        return error_hint(error, "to make it, run: nbdcrypt enable IMAGE %s", name);
    if (result == 0 && (result = apply(loaded, error)) == 0)
        *settings = TAKE(loaded);
    return result;
}

void settings_free(struct settings *settings)
{
    if (!settings)
        return;
    config_clear(&settings->config);
    free(settings->path);
    free(settings->name);
    free(settings);
}

/* /dev/sda1 may be another drive tomorrow. To free. */
static char *name_lastingly(const struct image *image)
{
    const char *name = image->request.name;
    if (image->data.kind != PLACE_DISK)
        return strdup(image->data.path);
    auto_free char *value = NULL;
    enum tag tag = probe_is_tag(name) ? probe_parse_tag(name, &value) : TAG_NONE;
    if (tag != TAG_NONE && tags[tag].ignores_case)
        text_lower(value);
    if (tag != TAG_NONE)
        return text_format("%s%s", tags[tag].prefix, value);
    if (strncmp(name, "/dev/disk/", 10) == 0)
        return strdup(name);
    /* udev sees the UUID only in a header at the very start of the device. */
    if (image->luks && !image->is_detached && image->data.offset == 0)
        return text_format("UUID=%s", luks_uuid(image->luks));

    auto_clear(globfree) glob_t links = { 0 };
    glob("/dev/disk/by-{partuuid,id}/*", GLOB_BRACE, NULL, &links);
    for (size_t i = 0; i < links.gl_pathc; i++)
        if (file_is_same(image->data.fd, links.gl_pathv[i]))
            return strdup(links.gl_pathv[i]);
    report_warning("%s has no lasting name, and may be another drive after a reboot",
                   image->data.path);
    return strdup(image->data.path);
}

/* Links stay as they are: the user may mean to point one elsewhere. To free. */
static char *make_absolute(const char *path)
{
    if (path[0] == '/' || strcmp(path, "-") == 0) /* the file then refuses "-" */
        return strdup(path);
    char *canonical = strstr(path, "..") ? realpath(path, NULL) : NULL;
    if (strncmp(path, "./", 2) == 0)
        path += 1 + strspn(path + 1, "/");
    return canonical ?: path_absolute(path);
}

int settings_compose(const struct image *image, const struct options *options, char **text,
                     struct error *error)
{
    struct options wanted = *options;
    struct owner owner = owner_by_default();
    char owner_text[24];
    snprintf(owner_text, sizeof owner_text, "%u:%u", owner.uid, owner.gid);
    auto_free char *name = name_lastingly(image);
    int result =
        name ? option_set(&wanted, option_named("image"), name, error) : error_no_memory(error);
    if (result == 0 && options->attach.mounting.point && owner.uid != geteuid())
        result = option_set(&wanted, option_named("owner"), owner_text, error);
    /* The generator cannot look into the header of a drive that is absent. */
    if (result == 0 && token_is_at_hand(image, &options->key))
        result = option_set(&wanted, option_named("clevis"), "yes", error);
    /* 9p is mostly a virtual machine's way to its host, which needs no network. */
    if (result == 0 && (mounts_is_networked(image->data.path, "9p") ||
                        mounts_is_networked(options->key.file, "9p") ||
                        mounts_is_networked(options->image.header, "9p")))
        result = option_set(&wanted, option_named("network"), "yes", error);

    auto_clear(config_clear) struct config config = { 0 };
    define_keys(&config);
    for (size_t i = 0; result == 0 && i < config.count; i++) {
        struct config_entry *entry = &config.entries[i];
        const char *value = wanted.given[option_named(entry->name) - option_rows];
        if (value &&
            !(entry->value = entry->kind == VALUE_PATH ? make_absolute(value) : strdup(value)))
            result = error_system(error, errno, "cannot find where %s is", value);
    }
    return result ?: config_format(&config, text, error);
}
