#include "daemon/system/terminal.h"

#include "base/fd.h"
#include "base/text.h"
#include "daemon/system/interrupt.h"
#include "daemon/system/report.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <termios.h>

static void restore(void *saved)
{
    tcsetattr(STDIN_FILENO, TCSAFLUSH, saved);
}

int terminal_read_piped_line(struct secret **line, struct error *error)
{
    auto_release(secret_free) struct secret *buffer = secret_new(TERMINAL_MAX_LINE_BYTES + 1);
    if (!buffer)
        return error_no_memory(error);
    for (size_t used = 0; used <= TERMINAL_MAX_LINE_BYTES; used++) {
        ssize_t count = fd_read_all(STDIN_FILENO, buffer->data + used, 1);
        if (count < 0)
            return error_system(error, (int)count, "cannot read standard input");
        if (count == 0 && used == 0)
            return 0;
        if (count == 0 || buffer->data[used] == '\n') {
            buffer->bytes = used;
            *line = TAKE(buffer);
            return 0;
        }
    }
    return error_set(error, EINVAL,
                     "the line is longer than %d bytes" HINT "give a long key with --key-file",
                     TERMINAL_MAX_LINE_BYTES);
}

static int read_line(struct secret **line, struct error *error)
{
    struct secret *found = NULL;
    int result = terminal_read_piped_line(&found, error);
    if (result < 0)
        return result;
    *line = found ?: secret_new(0);
    return *line ? 0 : error_no_memory(error);
}

int terminal_read_line(const char *prompt, bool echo, struct secret **line, struct error *error)
{
    struct termios saved;
    if (tcgetattr(STDIN_FILENO, &saved) < 0)
        return read_line(line, error);

    struct interrupt_undo undo = { .run = restore, .context = &saved };
    interrupt_undo_add(&undo);
    struct termios quiet = saved;
    if (!echo)
        quiet.c_lflag = (quiet.c_lflag & ~(tcflag_t)ECHO) | ECHONL;
    tcsetattr(STDIN_FILENO, TCSANOW, &quiet);
    text_print(stderr, prompt);
    fflush(stderr);

    int result = read_line(line, error);
    tcsetattr(STDIN_FILENO, TCSANOW, &saved);
    interrupt_undo_remove(&undo);
    return result;
}

int terminal_confirm(bool force, struct error *error, const char *format, ...)
{
    if (force)
        return 0;
    char loss[sizeof error->message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(loss, sizeof loss, format, arguments);
    va_end(arguments);
    if (!isatty(STDIN_FILENO))
        return error_set(error, EINVAL, "%s" HINT "nothing was changed; to go ahead, add --force",
                         loss);

    auto_release(secret_free) struct secret *answer = NULL;
    report_warning("%s", loss);
    int result = terminal_read_line("Type yes to go ahead: ", true, &answer, error);
    if (result < 0 || (answer->bytes == 3 && strncasecmp((char *)answer->data, "yes", 3) == 0))
        return result;
    return error_set(error, EINVAL, "not confirmed; nothing was changed");
}
