#include "config/config.h"

#include "base/fd.h"
#include "base/size.h"
#include "base/text.h"
#include "config/value.h"

#include <ctype.h>
#include <fcntl.h>
#include <ini.h>
#include <stdio.h>
#include <string.h>

#define SECTION "volume"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

static const struct {
    const char *name;
    enum value_kind kind;
} keys[CONFIG_KEY_COUNT] = {
    [CONFIG_IMAGE] = { "image", VALUE_IMAGE },
    [CONFIG_MOUNT] = { "mount", VALUE_PATH },
    [CONFIG_OPTIONS] = { "options", VALUE_TEXT },
    [CONFIG_OWNER] = { "owner", VALUE_OWNER },
    [CONFIG_KEY_FILE] = { "key-file", VALUE_PATH },
    [CONFIG_KEY_CREDENTIAL] = { "key-credential", VALUE_CREDENTIAL },
    [CONFIG_KEY_COMMAND] = { "key-command", VALUE_COMMAND },
    [CONFIG_KEY_TIMEOUT] = { "key-timeout", VALUE_SECONDS },
    [CONFIG_KEY_SLOT] = { "key-slot", VALUE_WORD },
    [CONFIG_AUTO] = { "auto", VALUE_SWITCH },
    [CONFIG_NETWORK] = { "network", VALUE_SWITCH },
    [CONFIG_READONLY] = { "readonly", VALUE_SWITCH },
    [CONFIG_ALLOW_DISCARDS] = { "allow-discards", VALUE_SWITCH },
    [CONFIG_DIRECT] = { "direct", VALUE_SWITCH },
    [CONFIG_ENGINE] = { "engine", VALUE_WORD },
    [CONFIG_ROUTE] = { "route", VALUE_WORD },
    [CONFIG_HEADER] = { "header", VALUE_PATH },
    [CONFIG_PARTITION] = { "partition", VALUE_WORD },
    [CONFIG_TYPE] = { "type", VALUE_WORD },
    [CONFIG_CIPHER] = { "cipher", VALUE_WORD },
    [CONFIG_KEY_SIZE] = { "key-size", VALUE_WORD },
    [CONFIG_SECTOR_SIZE] = { "sector-size", VALUE_WORD },
    [CONFIG_OFFSET] = { "offset", VALUE_WORD },
    [CONFIG_SKIP] = { "skip", VALUE_WORD },
    [CONFIG_IV_LARGE_SECTORS] = { "iv-large-sectors", VALUE_SWITCH },
};

struct parser {
    const char *next, *end;
    unsigned line;
    struct config *config;
    struct error *error;
    int result; /* the first failure, which ends the input */
};

const char *config_key_name(enum config_key key)
{
    return keys[key].name;
}

/* KeyFile, key_file and "key file" are all key-file. */
static bool is_spelling_of(const char *written, const char *name)
{
    for (;; written++, name++) {
        written += strspn(written, "-_ ");
        name += strspn(name, "-");
        if (tolower((unsigned char)*written) != *name)
            return false;
        if (!*name)
            return true;
    }
}

static int find_key(const char *written, struct error *error)
{
    const char *nearest = NULL;
    size_t least = strlen(written) / 2 + 1;
    for (int key = 0; key < CONFIG_KEY_COUNT; key++) {
        if (is_spelling_of(written, keys[key].name))
            return key;
        size_t distance = text_distance(written, keys[key].name);
        if (strlen(written) >= 4 && strcasestr(keys[key].name, written))
            distance = MIN(distance, 2);
        if (distance < least) {
            least = distance;
            nearest = keys[key].name;
        }
    }
    error_set(error, EINVAL, "unknown key \"%s\"", written);
    return nearest ? error_hint(error, -EINVAL, "did you mean \"%s\"?", nearest)
                   : error_hint(error, -EINVAL, "the keys are listed in: man nbdcrypt.conf");
}

static int store(struct parser *parser, char *section, char *name, const char *written)
{
    struct config *config = parser->config;
    struct error *error = parser->error;
    if (*section && strcasecmp(section, SECTION) != 0) {
        error_set(error, EINVAL, "\"%s\" stands in the unknown section [%s]", name, section);
        return error_hint(error, -EINVAL, "a file describes one volume, under [" SECTION "]");
    }
    int key = find_key(name, error);
    if (key < 0)
        return key;
    auto_free char *value = NULL;
    int result = value_parse(keys[key].kind, written, &value, error);
    if (result < 0)
        return error_prefix(error, result, "%s", keys[key].name);
    if (config->values[key] && strcmp(config->values[key], value) != 0) {
        error_set(error, EINVAL, "%s has another value on line %u", keys[key].name,
                  config->lines[key]);
        return error_hint(error, -EINVAL, "remove one of the two lines");
    }
    if (!config->values[key]) {
        config->values[key] = TAKE(value);
        config->lines[key] = parser->line;
    }
    return 0;
}

static int take_pair(void *context, const char *section, const char *name, const char *value)
{
    struct parser *parser = context;
    auto_free char *section_copy = strdup(section), *name_copy = strdup(name);
    parser->result = section_copy && name_copy
                         ? store(parser, value_trim(section_copy), value_trim(name_copy), value)
                         : error_no_memory(parser->error);
    return 1;
}

/* inih would cut a long line in two, stop at a NUL, and join an indented line to the one above. */
static char *next_line(char *line, int line_bytes, void *context)
{
    struct parser *parser = context;
    const char *start = parser->next, *end = start;
    if (parser->result < 0 || start == parser->end)
        return NULL;
    while (end < parser->end && *end != '\n' && *end != '\r')
        end++;
    bool crlf = parser->end - end >= 2 && memcmp(end, "\r\n", 2) == 0;
    parser->next = end + (crlf ? 2 : end < parser->end);
    parser->line++;

    size_t length = end - start, limit = MIN(line_bytes - 3, CONFIG_MAX_LINE_BYTES);
    if (memchr(start, '\0', length)) {
        error_set(parser->error, EINVAL, "this is UTF-16, or no text at all");
        parser->result = error_hint(parser->error, -EINVAL, "save the file as UTF-8");
        return NULL;
    }
    if (length > limit) {
        parser->result = error_set(parser->error, EINVAL, "the line is over %zu bytes", limit);
        return NULL;
    }
    *(char *)mempcpy(line, start, length) = '\0';
    char *text = value_trim(line + (strncmp(line, BYTE_ORDER_MARK, 3) == 0 ? 3 : 0));
    return memmove(line, text, strlen(text) + 1);
}

/* What no single line shows. Points parser->line at the culprit. */
static int check_whole(struct parser *parser)
{
    const struct config *config = parser->config;
    if (!config->values[CONFIG_IMAGE]) {
        error_set(parser->error, EINVAL, "the file ends without naming an image");
        return error_hint(parser->error, -EINVAL, "add a line such as: image = /srv/disk.img");
    }
    const char *source = NULL;
    for (int key = CONFIG_KEY_FILE; key <= CONFIG_KEY_COMMAND; key++) {
        if (!config->values[key])
            continue;
        if (source) {
            parser->line = config->lines[key];
            error_set(parser->error, EINVAL, "%s and %s both give the key", source, keys[key].name);
            return error_hint(parser->error, -EINVAL, "keep one of them");
        }
        source = keys[key].name;
    }
    if (config->values[CONFIG_OPTIONS] && !config->values[CONFIG_MOUNT]) {
        parser->line = config->lines[CONFIG_OPTIONS];
        error_set(parser->error, EINVAL, "options are for mounting, and no mount point is given");
        return error_hint(parser->error, -EINVAL, "give one, or put the options in /etc/fstab");
    }
    if (config->values[CONFIG_OWNER] && !config->values[CONFIG_MOUNT]) {
        parser->line = config->lines[CONFIG_OWNER];
        error_set(parser->error, EINVAL, "an owner is for mounting, and no mount point is given");
        return error_hint(parser->error, -EINVAL, "give one, or put uid= and gid= in /etc/fstab");
    }
    return 0;
}

int config_parse(struct config **config, const char *file_name, const char *text, size_t bytes,
                 struct error *error)
{
    if (bytes > CONFIG_MAX_BYTES)
        return error_set(error, EINVAL, "%s:1: the file is over %s, too large for a configuration",
                         file_name, size_text(CONFIG_MAX_BYTES).text);
    auto_release(config_free) struct config *parsed = calloc(1, sizeof *parsed);
    if (!parsed)
        return error_no_memory(error);

#ifdef HAVE_INI_SETTINGS
    /* Debian's inih; elsewhere a line holds 197 bytes, and " ;" always begins a comment. */
    ini_max_line = CONFIG_MAX_LINE_BYTES + 3;
    ini_allow_inline_comments = false;
#endif
    struct parser parser = { .next = text, .end = text + bytes, .config = parsed, .error = error };
    int bad_line = ini_parse_stream(next_line, &parser, take_pair, &parser);
    if (bad_line < 0)
        return error_no_memory(error);
    if (bad_line > 0) {
        parser.line = (unsigned)bad_line;
        error_set(error, EINVAL, "this is not \"key = value\", [" SECTION "] or a comment");
        parser.result = error_hint(error, -EINVAL, "a switch needs a value too: readonly = yes");
    }
    if (parser.result == 0)
        parser.result = check_whole(&parser);
    if (parser.result < 0)
        return error_prefix(error, parser.result, "%s:%u", file_name, MAX(parser.line, 1));
    *config = TAKE(parsed);
    return 0;
}

int config_read(struct config **config, const char *path, struct error *error)
{
    auto_free char *text = malloc(CONFIG_MAX_BYTES + 1);
    if (!text)
        return error_no_memory(error);
    /* Without waiting: a FIFO in this place would hold up the boot. */
    auto_close int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
    ssize_t bytes = fd < 0 ? -errno : fd_read_all(fd, text, CONFIG_MAX_BYTES + 1);
    if (bytes < 0)
        return error_system(error, (int)bytes, "cannot read %s", path);
    return config_parse(config, path, text, (size_t)bytes, error);
}

int config_format(const char *const values[CONFIG_KEY_COUNT], char **text, struct error *error)
{
    auto_free char *whole = strdup("[" SECTION "]\n");
    for (int key = 0; whole && key < CONFIG_KEY_COUNT; key++) {
        if (!values[key])
            continue;
        auto_free char *written = NULL;
        int result = value_format(keys[key].kind, values[key], &written, error);
        if (result < 0)
            return error_prefix(error, result, "%s", keys[key].name);
        auto_free char *before = TAKE(whole);
        if (asprintf(&whole, "%s%s = %s\n", before, keys[key].name, written) < 0)
            whole = NULL;
    }
    *text = TAKE(whole);
    return *text ? 0 : error_no_memory(error);
}

bool config_is_on(const struct config *config, enum config_key key, bool by_default)
{
    return config->values[key] ? strcmp(config->values[key], "yes") == 0 : by_default;
}

void config_free(struct config *config)
{
    for (int key = 0; config && key < CONFIG_KEY_COUNT; key++)
        free(config->values[key]);
    free(config);
}
