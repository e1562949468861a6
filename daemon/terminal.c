#include "daemon/terminal.h"

#include "base/fd.h"
#include "base/text.h"
#include "daemon/interrupt.h"

#include <termios.h>

static void restore(void *saved)
{
    tcsetattr(STDIN_FILENO, TCSAFLUSH, saved);
}

static int read_line(struct secret **line, struct error *error)
{
    auto_release(secret_free) struct secret *buffer = secret_new(TERMINAL_MAX_LINE_BYTES + 1);
    if (!buffer)
        return error_no_memory(error);
    for (size_t used = 0; used <= TERMINAL_MAX_LINE_BYTES; used++) {
        ssize_t count = fd_read_all(STDIN_FILENO, buffer->data + used, 1);
        if (count < 0)
            return error_system(error, (int)count, "cannot read standard input");
        if (count == 0 || buffer->data[used] == '\n') {
            buffer->bytes = used;
            *line = TAKE(buffer);
            return 0;
        }
    }
    error_set(error, EINVAL, "the line is longer than %d bytes", TERMINAL_MAX_LINE_BYTES);
    return error_hint(error, -EINVAL, "give a long key with --key-file");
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
