#include "base/size.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>

static const char digits[] = "0123456789";
static const char prefixes[] = "KMGTPE";

static int digits_parse(const char *text, size_t length, uint64_t max, uint64_t *value)
{
    uint64_t sum = 0;
    if (length == 0)
        return -EINVAL;
    for (size_t i = 0; i < length; i++)
        if (__builtin_mul_overflow(sum, 10, &sum) ||
            __builtin_add_overflow(sum, text[i] - '0', &sum) || sum > max)
            return -ERANGE;
    *value = sum;
    return 0;
}

int number_parse(const char *text, uint64_t max, uint64_t *value)
{
    size_t length = strspn(text, digits);
    return text[length] ? -EINVAL : digits_parse(text, length, max, value);
}

/* Returns 0 for what is no unit. */
static uint64_t unit_parse(const char *text)
{
    if (!*text || strcasecmp(text, "B") == 0)
        return 1;
    const char *prefix = strchr(prefixes, toupper((unsigned char)*text));
    uint64_t base = !text[1] || strcasecmp(text + 1, "iB") == 0 ? 1024
                    : strcasecmp(text + 1, "B") == 0            ? 1000
                                                                : 0;
    if (!prefix)
        return 0;
    uint64_t unit = base;
    while (prefix-- > prefixes)
        unit *= base;
    return unit;
}

int size_parse(const char *text, uint64_t *bytes)
{
    size_t whole_length = strspn(text, digits), fraction_length = 0;
    const char *fraction = text + whole_length;
    if (*fraction == '.') {
        fraction_length = strspn(++fraction, digits);
        if (fraction_length == 0)
            return -EINVAL;
    }
    const char *suffix = fraction + fraction_length;
    uint64_t unit = unit_parse(suffix + (suffix[0] == ' ' && suffix[1]));
    if (unit == 0 || (unit == 1 && fraction_length))
        return -EINVAL;

    uint64_t whole, part = 0;
    int result = digits_parse(text, whole_length, INT64_MAX / unit, &whole);
    if (result < 0)
        return result;
    /* From the last digit to the first, rounding up: a size never comes out smaller than asked. */
    while (fraction_length--)
        part = (part + (uint64_t)(fraction[fraction_length] - '0') * unit + 9) / 10;
    if (whole * unit + part > INT64_MAX)
        return -ERANGE;
    *bytes = whole * unit + part;
    return 0;
}

struct size_text size_text(uint64_t bytes)
{
    struct size_text result;
    if (bytes < KIB) {
        snprintf(result.text, sizeof result.text, "%u byte%s", (unsigned)bytes,
                 bytes == 1 ? "" : "s");
        return result;
    }
    size_t power = 0;
    uint64_t unit = KIB;
    for (; bytes / unit >= 1024; power++)
        unit *= 1024;
    snprintf(result.text, sizeof result.text, "%.*f %ciB", bytes % unit ? 1 : 0,
             (double)bytes / (double)unit, prefixes[power]);
    return result;
}
