#include "daemon/arguments.h"

#include "base/size.h"
#include "base/text.h"

#include <string.h>

#define MAX_PLAIN_WORDS (3 + OPTIONS_MAX_OPERANDS)
#define NEAR_EDITS 2

/* cryptsetup's letters, and mount's for its options. */
static const struct {
    const char *word;
    enum option_id id;
} aliases[] = {
    { "-c", OPTION_CIPHER },    { "-d", OPTION_KEY_FILE },
    { "-i", OPTION_ITER_TIME }, { "-o", OPTION_OPTIONS },
    { "-q", OPTION_FORCE },     { "-r", OPTION_READONLY },
    { "-S", OPTION_KEY_SLOT },  { "--read-only", OPTION_READONLY },
};

/* What mount, udisksctl and cryptsetup call our verbs. They are only ever suggested. */
static const struct {
    const char *word;
    const char *verb;
} synonyms[] = {
    { "umount", "close" },
    { "unmount", "close" },
    { "lock", "close" },
    { "unlock", "open" },
    { "resize", "grow" },
    { "luksClose", "close" },
    { "luksOpen", "open" },
    { "luksFormat", "format" },
    { "luksDump", "info" },
    { "luksAddKey", "key add" },
    { "luksChangeKey", "key change" },
    { "luksRemoveKey", "key remove" },
    { "luksKillSlot", "key remove" },
    { "luksHeaderBackup", "header backup" },
    { "luksHeaderRestore", "header restore" },
};

struct suggestion {
    const char *typed;
    const char *text; /* the nearest so far; null if nothing is near */
    size_t edits;
};

static bool differs_by_a_swap(const char *a, const char *b)
{
    for (; *a && *a == *b; b++)
        a++;
    return a[0] && a[1] && a[0] == b[1] && a[1] == b[0] && strcmp(a + 2, b + 2) == 0;
}

static size_t last_word_bytes(const char *text)
{
    const char *space = strrchr(text, ' ');
    return strlen(space ? space + 1 : text);
}

/* Suggest text if word is the nearest yet. A slip leaves two thirds of a word as they are. */
static void consider(struct suggestion *best, const char *word, const char *text)
{
    size_t edits = strlen(best->typed) == strlen(word) && differs_by_a_swap(best->typed, word)
                       ? 1
                       : text_distance(best->typed, word);
    size_t bytes = MAX(last_word_bytes(best->typed), last_word_bytes(word));
    if (edits > MIN(NEAR_EDITS, bytes / 3) || (best->text && edits >= best->edits))
        return;
    best->text = text;
    best->edits = edits;
}

/* The first verb among the words, which cannot be parsed past an unknown option; or null. */
static const struct verb *guess_verb(char *const *words)
{
    for (const struct verb *verb; *words; words++)
        for (size_t i = 0; (verb = verb_at(i)); i++)
            if (verb_is_in_group(verb, words[0])
                    ? words[1] && strcmp(verb->name + strlen(words[0]) + 1, words[1]) == 0
                    : strcmp(verb->name, words[0]) == 0)
                return verb;
    return NULL;
}

static int refuse_option(const struct verb *verb, const char *word, struct error *error)
{
    char name[64];
    snprintf(name, sizeof name, "%.*s", (int)strcspn(word, "="), word);
    struct suggestion best = { .typed = name + strspn(name, "-") };
    for (enum option_id id = 0; verb && id < OPTION_COUNT; id++)
        if (verb->options >> id & 1)
            consider(&best, option_name(id), option_name(id));
    consider(&best, "help", "help");
    consider(&best, "version", "version");
    error_set(error, EINVAL, "unknown option %s", name);
    return best.text ? error_hint(error, -EINVAL, "did you mean --%s?", best.text) : -EINVAL;
}

/* Returns OPTION_COUNT if there is none. */
static enum option_id find_option(const char *word)
{
    for (size_t i = 0; i < COUNT_OF(aliases); i++)
        if (strcmp(word, aliases[i].word) == 0)
            return aliases[i].id;
    for (enum option_id id = 0; word[1] == '-' && id < OPTION_COUNT; id++) {
        size_t bytes = strlen(option_name(id));
        if (strcspn(word + 2, "=") == bytes && strncmp(word + 2, option_name(id), bytes) == 0)
            return id;
    }
    return OPTION_COUNT;
}

/* Returns how many further words it used. next may be null. */
static int parse_option(struct options *options, enum option_id id, const char *word,
                        const char *next, struct error *error)
{
    const char *equals = strchr(word, '='), *value = equals ? equals + 1 : next;
    if (!option_takes_value(id) && equals)
        return error_set(error, EINVAL, "--%s takes no value", option_name(id));
    int result = option_set(options, id, value ? value : "", error);
    return result < 0 ? result : option_takes_value(id) && !equals;
}

bool verb_is_in_group(const struct verb *verb, const char *group)
{
    size_t length = strlen(group);
    return strncmp(verb->name, group, length) == 0 && verb->name[length] == ' ';
}

/* Returns how many words name the verb. */
static int find_verb(struct arguments *arguments, const char **words, struct error *error)
{
    const struct verb *verb;
    char name[128];
    for (size_t i = 0; (verb = verb_at(i)); i++)
        if (verb_is_in_group(verb, words[0]))
            arguments->group = words[0];
    bool two = arguments->group && words[1];
    snprintf(name, sizeof name, two ? "%s %s" : "%s", words[0], words[1]);
    struct suggestion best = { .typed = name };
    for (size_t i = 0; (verb = verb_at(i)); i++) {
        if (strcmp(verb->name, name) == 0) {
            arguments->verb = verb;
            return 1 + two;
        }
        consider(&best, verb->name, verb->name);
    }
    for (size_t i = 0; i < COUNT_OF(synonyms); i++)
        consider(&best, synonyms[i].word, synonyms[i].verb);
    if (arguments->group && !two)
        return arguments->help ? 1 : error_set(error, EINVAL, "%s needs a second word", name);
    error_set(error, EINVAL, "unknown command \"%s\"", name);
    return best.text ? error_hint(error, -EINVAL, "did you mean \"%s\"?", best.text) : -EINVAL;
}

static int take_operands(struct arguments *arguments, const char **words, struct error *error)
{
    const struct verb *verb = arguments->verb;
    uint64_t foreign = arguments->options.given & ~verb->options;
    if (foreign)
        return error_set(error, EINVAL, "%s does not take --%s", verb->name,
                         option_name((enum option_id)__builtin_ctzll(foreign)));
    const char *usage = verb->operands ? verb->operands : "";
    size_t count = 0;
    for (int length; (length = (int)strcspn(usage, " ")) > 0 && count < OPTIONS_MAX_OPERANDS;) {
        if (words[count] ? !words[count][0] : usage[0] != '[')
            return error_set(error, EINVAL, "%s needs %.*s", verb->name, length, usage);
        if (!words[count])
            return 0;
        arguments->options.operands[count] = words[count];
        count++;
        usage += length + (usage[length] == ' ');
    }
    if (words[count])
        return error_set(error, EINVAL, "%s has no use for \"%s\"", verb->name, words[count]);
    return 0;
}

static int parse(struct arguments *arguments, int count, char **words, struct error *error)
{
    const char *plain[MAX_PLAIN_WORDS + 1] = { 0 };
    size_t plain_count = 0;
    bool ended = false;
    for (int i = 0; i < count; i++) {
        const char *word = words[i];
        if (plain_count == 0 && strcmp(word, "help") == 0)
            word = "--help";
        if (ended || word[0] != '-' || !word[1]) {
            if (plain_count < MAX_PLAIN_WORDS)
                plain[plain_count++] = word;
        } else if (strcmp(word, "--") == 0) {
            ended = true;
        } else if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0) {
            arguments->help = true;
        } else if (strcmp(word, "--version") == 0 || strcmp(word, "-V") == 0) {
            arguments->version = true;
        } else if (find_option(word) == OPTION_COUNT) {
            arguments->verb = guess_verb(words);
            return refuse_option(arguments->verb, word, error);
        } else {
            int used =
                parse_option(&arguments->options, find_option(word), word, words[i + 1], error);
            if (used < 0)
                return used;
            i += used;
        }
    }
    if (arguments->version || (arguments->help && plain_count == 0))
        return 0;
    if (plain_count == 0)
        return error_set(error, EINVAL, "no command was given");
    int used = find_verb(arguments, plain, error);
    if (used < 0 || arguments->help)
        return MIN(used, 0);
    return take_operands(arguments, plain + used, error);
}

int arguments_parse(struct arguments *arguments, int count, char **words, struct error *error)
{
    *arguments = (struct arguments){ .options = OPTIONS_NONE };
    int result = parse(arguments, count, words, error);
    if (result == 0 || error->hint[0])
        return result;
    const char *topic = arguments->verb ? arguments->verb->name : arguments->group;
    return error_hint(error, result, "see: nbdcrypt %s%s--help", topic ? topic : "",
                      topic ? " " : "");
}
