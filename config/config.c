#include "config/config.h"

#include "base/cleanup.h"
#include "base/fd.h"
#include "base/size.h"
#include "base/text.h"

#include <ctype.h>
#include <fcntl.h>
#include <ini.h>
#include <string.h>

#define SECTION "volume"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

struct parser {
    const char *next, *end;
    unsigned line;
    struct config *config;
    struct error *error;
    int result; /* the first failure, which ends the input */
};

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

static int find_key(const struct config *config, const char *written, struct error *error)
{
    const char *nearest = NULL;
    size_t least = strlen(written) / 2 + 1;
    for (int key = 0; key < (int)config->count; key++) {
        const char *name = config->entries[key].name;
        if (is_spelling_of(written, name))
            return key;
        size_t distance = text_distance(written, name);
        if (strlen(written) >= 4 && strcasestr(name, written))
            distance = MIN(distance, 2);
        if (distance < least) {
            least = distance;
            nearest = name;
        }
    }
    error_set(error, EINVAL, "unknown key \"%s\"", written);
    return nearest ? error_hint(error, "did you mean \"%s\"?", nearest)
                   : error_hint(error, "the keys are listed in: man nbdcrypt.conf");
}

static int store(struct parser *parser, char *section, char *name, const char *written)
{
    struct error *error = parser->error;
    if (*section && strcasecmp(section, SECTION) != 0)
        return error_set(error, EINVAL,
                         "\"%s\" stands in the unknown section [%s]" HINT
                         "a file describes one volume, under [" SECTION "]",
                         name, section);
    int key = find_key(parser->config, name, error);
    if (key < 0)
        return key;
    struct config_entry *entry = &parser->config->entries[key];
    auto_free char *value = NULL;
    int result = value_parse(entry->kind, written, &value, error);
    if (result < 0)
        return error_prefix(error, "%s", entry->name);
    if (entry->value && strcmp(entry->value, value) != 0)
        return error_set(error, EINVAL,
                         "%s has another value on line %u" HINT "remove one of the two lines",
                         entry->name, entry->line);
    if (!entry->value) {
        entry->value = TAKE(value);
        entry->line = parser->line;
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
        parser->result =
            error_set(parser->error, EINVAL,
                      "this is UTF-16, or no text at all" HINT "save the file as UTF-8");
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

int config_parse(struct config *config, const char *file_name, const char *text, size_t bytes,
                 struct error *error)
{
    if (bytes > CONFIG_MAX_BYTES)
        return error_set(error, EINVAL, "%s:1: the file is over %s, too large for a configuration",
                         file_name, size_text(CONFIG_MAX_BYTES).text);

#ifdef HAVE_INI_SETTINGS
    /* Debian's inih; elsewhere a line holds 197 bytes, and " ;" always begins a comment. */
    ini_max_line = CONFIG_MAX_LINE_BYTES + 3;
    ini_allow_inline_comments = false;
#endif
    struct parser parser = { .next = text, .end = text + bytes, .config = config, .error = error };
    int bad_line = ini_parse_stream(next_line, &parser, take_pair, &parser);
    if (bad_line < 0)
        return error_no_memory(error);
    if (bad_line > 0) {
        parser.line = (unsigned)bad_line;
        parser.result = error_set(error, EINVAL,
                                  "this is not \"key = value\", [" SECTION "] or a comment" HINT
                                  "a switch needs a value too: readonly = yes");
    }
    config->last_line = MAX(parser.line, 1);
    return parser.result < 0 ? error_prefix(error, "%s:%u", file_name, config->last_line) : 0;
}

int config_read(struct config *config, const char *path, struct error *error)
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

int config_format(const struct config *config, char **text, struct error *error)
{
    auto_free char *whole = strdup("[" SECTION "]\n");
    for (size_t i = 0; whole && i < config->count; i++) {
        const struct config_entry *entry = &config->entries[i];
        if (!entry->value)
            continue;
        auto_free char *written = NULL, *before = TAKE(whole);
        if (value_format(entry->kind, entry->value, &written, error) < 0)
            return error_prefix(error, "%s", entry->name);
        whole = text_format("%s%s = %s\n", before, entry->name, written);
    }
    *text = TAKE(whole);
    return *text ? 0 : error_no_memory(error);
}

void config_clear(struct config *config)
{
    for (size_t i = 0; i < config->count; i++)
        free(TAKE(config->entries[i].value));
}
