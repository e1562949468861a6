#include "base/error.h"

#include "base/size.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The format is split, and not the text, because users' text may hold a newline of its own. */
__attribute__((format(printf, 4, 0))) static void
describe(struct error *error, int errnum, const char *suffix, const char *format, va_list arguments)
{
    char message_format[sizeof error->message], text[8 * sizeof *error];
    snprintf(message_format, sizeof message_format, "%.*s", (int)strcspn(format, HINT), format);
    va_list copy;
    va_copy(copy, arguments);
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wformat-nonliteral"
    int message_bytes = vsnprintf(NULL, 0, message_format, copy);
#pragma GCC diagnostic pop
    va_end(copy);
    vsnprintf(text, sizeof text, format, arguments);

    struct error made = { .result = -errnum };
    const char *hint = text + strnlen(text, MAX(message_bytes, 0));
    snprintf(made.message, sizeof made.message, "%.*s%s%s", (int)(hint - text), text,
             suffix ? ": " : "", suffix ?: "");
    snprintf(made.hint, sizeof made.hint, "%s", *hint ? hint + 1 : "");
    *error = made;
}

int error_set(struct error *error, int errnum, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    describe(error, errnum, NULL, format, arguments);
    va_end(arguments);
    return error->result;
}

int error_system(struct error *error, int errnum, const char *format, ...)
{
    char buffer[128];
    va_list arguments;
    errnum = abs(errnum);
    va_start(arguments, format);
    describe(error, errnum == EINVAL || errnum == 0 ? EIO : errnum,
             strerror_r(errnum, buffer, sizeof buffer), format, arguments);
    va_end(arguments);
    return error->result;
}

int error_no_memory(struct error *error)
{
    return error_set(error, ENOMEM,
                     "out of memory" HINT "stop other programs or raise the memory limit");
}

int error_hint(struct error *error, const char *format, ...)
{
    char hint[sizeof error->hint];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(hint, sizeof hint, format, arguments);
    va_end(arguments);
    strcpy(error->hint, hint);
    return error_as(error, -error->result ?: EIO);
}

int error_prefix(struct error *error, const char *format, ...)
{
    char prefix[sizeof error->message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(prefix, sizeof prefix, format, arguments);
    va_end(arguments);
    return error_set(error, -error->result ?: EIO, "%s: %s" HINT "%s", prefix, error->message,
                     error->hint);
}

int error_as(struct error *error, int errnum)
{
    return error->result = -errnum;
}

int error_exit_code(int result)
{
    switch (-result) {
    case EINVAL:
        return 1;
    case EKEYREJECTED:
    case EACCES:
    case EPERM:
    case EROFS:
        return 2;
    case ENOMEM:
        return 3;
    case EBUSY:
        return 5;
    case EBADMSG:
        return 6;
    default:
        return 4;
    }
}
