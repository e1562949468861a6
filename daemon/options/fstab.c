#include "daemon/options/fstab.h"

#include "base/size.h"
#include "base/text.h"
#include "daemon/options/habits.h"
#include "daemon/options/settings.h"

#include <libmount.h>
#include <string.h>

/* The line's other fields say these, or mount(8) has a word of its own, or they need the service.
 */
static const char *const foreign_keys[] = { "image",   "mount",          "options", "auto",
                                            "network", "key-credential", NULL };

static const struct option_row *find_ours(const char *name, bool has_value)
{
    const struct option_row *row = option_named(name);
    if (!row || text_is_among(name, foreign_keys) || (strcmp(name, "owner") == 0 && !has_value))
        return NULL;
    return option_is_in_file(row) || row->negates || strcmp(name, "name") == 0 ? row : NULL;
}

static int take_ours(struct fstab_line *line, const struct option_row *row, const char *written,
                     struct error *error)
{
    char **value = &line->values[row - option_rows];
    free(TAKE(*value));
    if (written && row->negates)
        return error_set(error, EINVAL, "it takes no value");
    if (!written && row->kind == VALUE_SWITCH)
        written = "yes";
    if (!written || !written[0])
        return error_set(error, EINVAL, "it needs a value" HINT "write %s=%s", row->name,
                         row->value_name ?: "VALUE");
    /* Unlike the configuration, a command line has a working directory. */
    bool is_literal = row->kind == VALUE_PATH && written[0] != '"';
    int result = is_literal ? 0 : value_parse(row->kind, written, value, error);
    if (is_literal && !(*value = strdup(written)))
        return error_no_memory(error);
    return result ?: option_set(&line->options, row, *value, error);
}

/* Adds to *rest what is not ours. */
static int take(struct fstab_line *line, const char *written, const char *value, char **rest,
                struct error *error)
{
    char name[64];
    TEXT_COPY(name, written);
    text_lower(name);
    for (char *next = name; name[0] != '_' && (next = strchr(next, '_'));)
        *next = '-';
    const struct option_row *row = find_ours(name, value);
    if (row)
        return take_ours(line, row, value, error) < 0 ? error_prefix(error, "%s", name) : 0;
    /* The filesystem would refuse these too, but only after a passphrase was asked for. */
    const char *advice = habit_advice(habits_of_crypttab, name);
    if (advice || strncmp(name, "key", 3) == 0)
        return error_set(error, EINVAL, "unknown option %s" HINT "%s", written,
                         advice ?: "did you mean key-file? See mount.nbdcrypt(8)");

    line->nofail |= strcmp(name, "nofail") == 0;
    line->remount |= strcmp(name, "remount") == 0;
    line->options.image.readonly |= strcmp(name, "ro") == 0;
    /* mount(8) takes suid and dev for defaults, and drops them. */
    line->options.attach.mounting.is_trusted |= strcmp(name, "trusted") == 0;
    if (text_is_among(name, (const char *[]){ "ro", "rw", "trusted", NULL }))
        return value ? error_set(error, EINVAL, "%s takes no value", name) : 0;
    return mnt_optstr_append_option(rest, written, value) < 0 ? error_no_memory(error) : 0;
}

/* fuse2fs, and the helpers of some filesystems, refuse what is only for mount(8). */
static int divide(struct fstab_line *line, const char *rest, struct error *error)
{
    auto_free char *own = NULL;
    if (rest && (mnt_split_optstr(rest, &line->remarks, &line->for_filesystem, &own, 0, 0) < 0 ||
                 (own && mnt_optstr_append_option(&line->for_filesystem, own, NULL) < 0)))
        return error_no_memory(error);
    line->options.attach.mounting.options = line->for_filesystem;
    line->options.attach.mounting.remarks = line->remarks;
    return 0;
}

int fstab_parse(struct fstab_line *line, const char *image, const char *directory, const char *text,
                struct error *error)
{
    *line = (struct fstab_line){ .options = OPTIONS_NONE };
    line->options.image.name = image;
    line->options.attach.mounting.point = directory;
    line->options.attach.mounting.closes_on_unmount = true;

    auto_free char *rest = NULL;
    char *next = (char *)(text ?: ""), *name, *value;
    size_t name_bytes, value_bytes;
    while (mnt_optstr_next_option(&next, &name, &name_bytes, &value, &value_bytes) == 0) {
        auto_free char *name_text = strndup(name, name_bytes);
        auto_free char *value_text = value ? strndup(value, value_bytes) : NULL;
        int result = !name_text || (value && !value_text)
                         ? error_no_memory(error)
                         : take(line, value_trim(name_text), value_text, &rest, error);
        if (result < 0)
            return result;
    }
    if (next[strspn(next, ",")]) /* the options may hold a command, so they are not shown */
        return error_set(error, EINVAL, "the options have a quote that is not closed");
    return divide(line, rest, error) ?: settings_check_whole(&line->options, error) ? -EINVAL : 0;
}

void fstab_clear(struct fstab_line *line)
{
    for (size_t i = 0; i < COUNT_OF(line->values); i++)
        free(line->values[i]);
    free(line->for_filesystem);
    free(line->remarks);
}
