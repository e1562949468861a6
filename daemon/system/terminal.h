/* Asking on standard input, which may be a terminal. */
#pragma once

#include "base/error.h"
#include "base/secret.h"
#include "daemon/system/report.h"

#define TERMINAL_MAX_LINE_BYTES 8192

/* The line comes without its newline, and nothing after it is consumed. Only a terminal sees the
 * prompt; its echo is restored even if a signal ends the process. */
int terminal_read_line(const char *prompt, bool echo, struct secret **line, struct error *error);

/* The same where standard input is no terminal; but if it has ended, *line stays null. */
int terminal_read_piped_line(struct secret **line, struct error *error);

/* Ask before something is lost; the arguments say what. Returns 0 at once with force, or when the
 * user types "yes" on a terminal; otherwise -EINVAL, with a hint about --force. */
int terminal_confirm(bool force, struct error *error, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* The same for a risk that even a script's owner should hear of: with force it is a warning. */
#define terminal_confirm_aloud(force, error, ...)                                                  \
    ((force) ? (report_warning(__VA_ARGS__), 0) : terminal_confirm(false, error, __VA_ARGS__))
