#include "config/value.h"

#include "base/cleanup.h"
#include "base/size.h"
#include "base/tag.h"
#include "base/text.h"

#include <ctype.h>
#include <string.h>

#define NO_BREAK_SPACE "\xc2\xa0"
#define MAX_SECONDS (7 * 24 * 3600)
#define MAX_CREDENTIAL_BYTES 255

/* The curled ones come with text that was copied from a web page or a word processor. */
static const struct {
    const char *open, *close;
} quotes[] = { { "\"", "\"" }, { "'", "'" }, { "\u201c", "\u201d" }, { "\u2018", "\u2019" } };

static bool starts_with(const char *text, const char *start)
{
    return strncasecmp(text, start, strlen(start)) == 0;
}

static size_t blank_bytes(const char *text)
{
    return isspace((unsigned char)*text) ? 1 : starts_with(text, NO_BREAK_SPACE) ? 2 : 0;
}

static char *skip_blanks(char *text)
{
    while (blank_bytes(text))
        text += blank_bytes(text);
    return text;
}

char *value_trim(char *text)
{
    char *start = skip_blanks(text), *end = start;
    for (char *next = start; *next; next = skip_blanks(end))
        end = next + 1;
    *end = '\0';
    return start;
}

/* If text is one quoted string and at most a comment, leave only what the quotes hold. */
static bool unquote(char *text)
{
    for (size_t i = 0; i < COUNT_OF(quotes); i++) {
        if (!starts_with(text, quotes[i].open))
            continue;
        char *inside = text + strlen(quotes[i].open), *close = strstr(inside, quotes[i].close);
        if (!close || !strchr("#;", *skip_blanks(close + strlen(quotes[i].close))))
            return false;
        *close = '\0';
        memmove(text, inside, strlen(inside) + 1);
        return true;
    }
    return false;
}

static int cut_comment(enum value_kind kind, char *text, struct error *error)
{
    for (size_t i = 0; i < COUNT_OF(quotes); i++)
        if (starts_with(text, quotes[i].open))
            return error_set(error, EINVAL, "the quotes in %s do not enclose the whole value",
                             text);

    bool may_hold_blanks = kind == VALUE_PATH || kind == VALUE_IMAGE || kind == VALUE_TEXT;
    for (char *word = text; *word; word++) {
        char *mark = skip_blanks(word);
        if (!*mark || !strchr("#;", *mark) || (mark == word && word != text)) {
            word = *mark ? mark : word;
            continue;
        }
        if (may_hold_blanks && mark[1] && !blank_bytes(mark + 1))
            return error_set(error, EINVAL,
                             "\"%s\" may be a comment or a part of the value" HINT
                             "put the value in quotes",
                             mark);
        *word = '\0';
        break;
    }
    return 0;
}

static int parse_switch(const char *text, char **value, struct error *error)
{
    static const char *const words[][2] = {
        { "no", "yes" }, { "false", "true" }, { "off", "on" }, { "0", "1" }, { "n", "y" },
    };
    for (size_t i = 0; i < COUNT_OF(words); i++)
        for (size_t on = 0; on < 2; on++)
            if (strcasecmp(text, words[i][on]) == 0)
                return (*value = strdup(words[0][on])) ? 0 : error_no_memory(error);
    return error_set(error, EINVAL, "\"%s\" is neither yes nor no", text);
}

int value_parse_seconds(const char *text, uint32_t *seconds, struct error *error)
{
    static const struct {
        const char *name;
        unsigned seconds;
    } units[] = {
        { "", 1 },        { "s", 1 },        { "sec", 1 },     { "second", 1 },
        { "seconds", 1 }, { "m", 60 },       { "min", 60 },    { "minute", 60 },
        { "h", 3600 },    { "minutes", 60 }, { "hour", 3600 }, { "hours", 3600 },
    };
    char *unit = NULL;
    unsigned long count = isdigit((unsigned char)*text) ? strtoul(text, &unit, 10) : 0;
    for (size_t i = 0; count > 0 && i < COUNT_OF(units); i++)
        if (strcasecmp(skip_blanks(unit), units[i].name) == 0 &&
            count <= MAX_SECONDS / units[i].seconds) {
            *seconds = count * units[i].seconds;
            return 0;
        }
    return error_set(error, EINVAL,
                     "\"%s\" is not a time between a second and a week" HINT
                     "write it like 90s, 5min or 1h",
                     text);
}

static int check_path(const char *text, struct error *error)
{
    if (text[0] == '/')
        return 0;
    return error_set(error, EINVAL,
                     "\"%s\" is not an absolute path" HINT
                     "begin with \"/\": a service has no home or current directory",
                     text);
}

/* blkid and fstab write UUID="...". */
static int tidy_image(char *text, struct error *error)
{
    enum tag tag = tag_of(text, strncasecmp);
    if (tag == TAG_NONE)
        return strstr(text, "://") ? 0 : check_path(text, error);
    char *name = mempcpy(text, tags[tag].prefix, strlen(tags[tag].prefix));
    unquote(name);
    if (tags[tag].ignores_case)
        text_lower(name);
    return *name ? 0 : error_set(error, EINVAL, "nothing follows %s", tags[tag].prefix);
}

int value_parse_owner(const char *text, uid_t *uid, gid_t *gid, struct error *error)
{
    auto_free char *user = strdup(text);
    if (!user)
        return error_no_memory(error);
    char *group = user;
    strsep(&group, ":");
    uint64_t numbers[2];
    if (!group || number_parse(user, UINT32_MAX - 1, &numbers[0]) < 0 ||
        number_parse(group, UINT32_MAX - 1, &numbers[1]) < 0)
        return error_set(error, EINVAL,
                         "\"%s\" is not the numbers of a user and a group" HINT
                         "write it like 1000:1000; `id USER` prints them",
                         text);
    *uid = (uid_t)numbers[0];
    *gid = (gid_t)numbers[1];
    return 0;
}

static int check_credential(const char *text, struct error *error)
{
    size_t length = 0;
    while (isalnum((unsigned char)text[length]) ||
           (length && text[length] && strchr("._-", text[length])))
        length++;
    if (!text[length] && length <= MAX_CREDENTIAL_BYTES)
        return 0;
    return error_set(error, EINVAL,
                     "\"%s\" cannot be the name of a credential" HINT
                     "give the name of a file in /etc/credstore or "
                     "/etc/credstore.encrypted, in letters, digits, '.', '_' and '-'",
                     text);
}

int value_parse(enum value_kind kind, const char *written, char **value, struct error *error)
{
    auto_free char *copy = strdup(written);
    if (!copy)
        return error_no_memory(error);
    char *text = value_trim(copy);
    int result = unquote(text) || kind == VALUE_COMMAND ? 0 : cut_comment(kind, text, error);
    if (result < 0)
        return result;
    if (!*text)
        return error_set(error, EINVAL, "the value is missing" HINT "give one, or remove the line");

    uint32_t seconds = 0;
    switch (kind) {
    case VALUE_SWITCH:
        return parse_switch(text, value, error);
    case VALUE_SECONDS:
        if ((result = value_parse_seconds(text, &seconds, error)) < 0)
            return result;
        return (*value = text_format("%u", seconds)) ? 0 : error_no_memory(error);
    case VALUE_WORD:
    case VALUE_NUMBER:
    case VALUE_SECTORS:
    case VALUE_SIZE:
        text_lower(text);
        break;
    case VALUE_PATH:
        result = check_path(text, error);
        break;
    case VALUE_IMAGE:
        result = tidy_image(text, error);
        break;
    case VALUE_OWNER:
        result = value_parse_owner(text, &(uid_t){ 0 }, &(gid_t){ 0 }, error);
        break;
    case VALUE_CREDENTIAL:
        result = check_credential(text, error);
        break;
    case VALUE_TEXT:
    case VALUE_COMMAND:
        break;
    }
    return result < 0 ? result : (*value = strdup(text)) ? 0 : error_no_memory(error);
}

int value_format(enum value_kind kind, const char *value, char **written, struct error *error)
{
    int (*compare)(const char *, const char *) = kind == VALUE_WORD ? strcasecmp : strcmp;
    int result = 0;
    /* Bare, then in each kind of quotes: the first that reads back the same. */
    for (size_t i = 0; i <= COUNT_OF(quotes) && !strpbrk(value, "\r\n"); i++) {
        const char *open = i ? quotes[i - 1].open : "", *close = i ? quotes[i - 1].close : "";
        auto_free char *attempt = text_format("%s%s%s", open, value, close), *read_back = NULL;
        if (!attempt)
            return error_no_memory(error);
        result = value_parse(kind, attempt, &read_back, error);
        if (result == 0 && compare(read_back, value) == 0) {
            *written = TAKE(attempt);
            return 0;
        }
    }
    return result < 0 ? result
                      : error_set(error, EINVAL, "\"%s\" cannot be written on one line", value);
}
