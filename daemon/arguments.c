#include "daemon/arguments.h"

#include "base/size.h"
#include "base/text.h"
#include "config/config.h"
#include "daemon/options/habits.h"

#include <getopt.h>
#include <string.h>

#define MAX_PLAIN_WORDS (3 + OPTIONS_MAX_OPERANDS)
#define NEAR_EDITS 2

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

/* The first verb among the words, where they are not all parsed yet; or null. */
static const struct verb *guess_verb(const struct verb_row *verbs, const char *const *words)
{
    for (const struct verb *verb; *words; words++)
        for (size_t i = 0; (verb = verbs[i].verb); i++)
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
    for (const struct option_row *row = option_rows; verb && row->name; row++)
        if (option_is_for(row, verb->name))
            consider(&best, row->name, row->name);
    consider(&best, "help", "help");
    consider(&best, "version", "version");
    error_set(error, EINVAL, "unknown option %s", name);
    const char letter[] = { '-', name[1], '\0' }; /* a value may follow at once */
    bool is_letter = name[1] != '-' && !best.text;
    const char *advice = habit_advice(habits_of_flags, is_letter ? letter : name);
    if (advice)
        return error_hint(error, "%s", advice);
    return best.text ? error_hint(error, "did you mean --%s?", best.text) : -EINVAL;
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
    for (size_t i = 0; (verb = arguments->verbs[i].verb); i++)
        if (verb_is_in_group(verb, words[0]))
            arguments->group = words[0];
    bool two = arguments->group && words[1];
    snprintf(name, sizeof name, two ? "%s %s" : "%s", words[0], words[1]);
    struct suggestion best = { .typed = name };
    for (size_t i = 0; (verb = arguments->verbs[i].verb); i++) {
        if (strcmp(verb->name, name) == 0) {
            arguments->verb = verb;
            return 1 + two;
        }
        consider(&best, verb->name, verb->name);
    }
    for (const struct habit *habit = habits_of_verbs; habit->word; habit++)
        if (habit->ours)
            consider(&best, habit->word, habit->ours);
    if (arguments->group && !two)
        return arguments->help ? 1 : error_set(error, EINVAL, "%s needs a second word", name);
    error_set(error, EINVAL, "unknown command \"%s\"", name);
    const char *advice = habit_advice(habits_of_verbs, name);
    if (advice)
        return error_hint(error, "%s", advice);
    return best.text ? error_hint(error, "did you mean \"%s\"?", best.text) : -EINVAL;
}

/* After the error has been set. flag may be null. */
static int advise_on_usage(const struct verb *verb, const char *flag, struct error *error)
{
    char usage[128];
    snprintf(usage, sizeof usage, flag ? "%s --%s" : "%s", verb->name, flag);
    return error_hint(error, "%s", habit_advice(habits_of_usage, usage) ?: "");
}

static int take_operands(struct arguments *arguments, const char **words, struct error *error)
{
    const struct verb *verb = arguments->verb;
    struct options *options = &arguments->options;
    for (const struct option_row *row = option_rows; row->name; row++)
        if (option_given(options, row) && !option_is_for(row, verb->name)) {
            error_set(error, EINVAL, "%s does not take --%s", verb->name, row->name);
            return advise_on_usage(verb, row->name, error);
        }
    const char *usage = verb->operands;
    if (strncmp(usage, "IMAGE", strlen("IMAGE")) == 0)
        options->image.name = words[0];
    size_t count = 0;
    for (int length; (length = (int)strcspn(usage, " ")) > 0 && count < OPTIONS_MAX_OPERANDS;) {
        if (words[count] ? !words[count][0] : usage[0] != '[')
            return error_set(error, EINVAL, "%s needs %.*s", verb->name, length, usage);
        if (!words[count])
            return 0;
        options->operands[count] = words[count];
        count++;
        usage += length + (usage[length] == ' ');
    }
    if (!words[count])
        return 0;
    error_set(error, EINVAL, "%s has no use for \"%s\"", verb->name, words[count]);
    return advise_on_usage(verb, NULL, error);
}

/* What getopt_long returns for a long option, beyond all letters: this, plus its row's number. */
#define FIRST_ROW 256

struct syntax {
    char letters[8 + 2 * CONFIG_MAX_KEYS];
    struct option names[3 + 2 * CONFIG_MAX_KEYS];
};

/* Where rows share a letter, the first that the verb takes has it, or else the last. verb may be
 * null. */
static const struct option_row *row_of(int code, const struct verb *verb)
{
    if (code >= FIRST_ROW)
        return &option_rows[code - FIRST_ROW];
    const struct option_row *found = NULL;
    for (const struct option_row *row = option_rows; code && row->name; row++)
        if (row->letter == code && !(found && verb && option_is_for(found, verb->name)))
            found = row;
    return found;
}

static void describe_syntax(struct syntax *syntax, const struct verb *verb)
{
    /* Take the words in their order, and tell a missing value from an unknown option. */
    *syntax = (struct syntax){
        "-:hV", { { "help", no_argument, NULL, 'h' }, { "version", no_argument, NULL, 'V' } }
    };
    struct option *next = syntax->names + 2;
    for (const struct option_row *row = option_rows; row->name; row++) {
        int value = row->kind == VALUE_SWITCH ? no_argument : required_argument;
        int code = FIRST_ROW + (int)(row - option_rows);
        if (!row->verbs || row->verbs[0])
            *next++ = (struct option){ row->name, value, NULL, code };
        if (row->alias)
            *next++ = (struct option){ row->alias, value, NULL, code };
        if (row_of(row->letter, verb) == row)
            text_append(syntax->letters, sizeof syntax->letters, "%c%s", row->letter,
                        value ? ":" : "");
    }
}

/* A shortened name is refused, since any new option could make it ambiguous; and so is a whole name
 * after one dash, which would pass for a letter and its value. */
static bool is_misspelt(const struct syntax *syntax, const char *word)
{
    bool is_long = word[1] == '-';
    const char *name = word + 1 + is_long;
    size_t bytes = strcspn(name, "=");
    const struct option *known = syntax->names;
    while (known->name && (strlen(known->name) != bytes || strncmp(known->name, name, bytes) != 0))
        known++;
    return is_long != (known->name != NULL);
}

/* Take the options, and list the other words in plain. */
static int read_words(struct arguments *arguments, int count, char **words, const char **plain,
                      struct error *error)
{
    struct syntax syntax;
    const struct verb *verb = NULL; /* as far as the words so far tell */
    describe_syntax(&syntax, verb);
    size_t plain_count = 0;
    for (int at = 1, code;
         (code = getopt_long(count, words, syntax.letters, syntax.names, NULL)) != -1;
         at = optind) {
        const char *value = code == ':' ? "" : optarg ?: "yes";
        const struct option_row *row = row_of(code == ':' || code == '?' ? optopt : code, verb);
        if (code == 1 && plain_count == 0 && strcmp(optarg, "help") == 0) {
            arguments->help = true;
        } else if (code == 1) {
            if (plain_count < MAX_PLAIN_WORDS)
                plain[plain_count++] = optarg;
            describe_syntax(&syntax, verb = guess_verb(arguments->verbs, plain));
        } else if (is_misspelt(&syntax, words[at]) || (code == '?' && !row)) {
            arguments->verb = guess_verb(arguments->verbs, (const char *const *)words + 1);
            return refuse_option(arguments->verb, words[at], error);
        } else if (code == '?') {
            return error_set(error, EINVAL, "--%s takes no value", row->name);
        } else if (!row) {
            *(code == 'h' ? &arguments->help : &arguments->version) = true;
        } else if (option_set(&arguments->options, row, value, error) < 0) {
            return error->result;
        }
    }
    while (optind < count && plain_count < MAX_PLAIN_WORDS)
        plain[plain_count++] = words[optind++];
    return 0;
}

static int parse(struct arguments *arguments, int count, char **words, struct error *error)
{
    const char *plain[MAX_PLAIN_WORDS + 1] = { 0 };
    int result = read_words(arguments, count, words, plain, error);
    if (result < 0 || arguments->version || (arguments->help && !plain[0]))
        return result;
    if (!plain[0])
        return error_set(error, EINVAL, "no command was given");
    int used = find_verb(arguments, plain, error);
    if (used < 0 || arguments->help)
        return MIN(used, 0);
    return take_operands(arguments, plain + used, error);
}

int arguments_parse(struct arguments *arguments, const struct verb_row *verbs, int count,
                    char **words, struct error *error)
{
    *arguments = (struct arguments){ .verbs = verbs, .options = OPTIONS_NONE };
    int result = parse(arguments, count, words, error);
    if (result == 0 || error->hint[0])
        return result;
    const char *topic = arguments->verb ? arguments->verb->name : arguments->group;
    return error_hint(error, "see: nbdcrypt %s%s--help", topic ? topic : "", topic ? " " : "");
}
