/* Our errors and flags in nbdkit's convention. Include it after nbdkit's own header. */
#pragma once

#include "base/error.h"

#include <stdbool.h>

/* Log the error. Returns -1. */
static inline int complain(const struct error *error)
{
    nbdkit_error("%s%s%s", error->message, error->hint[0] ? "; " : "", error->hint);
    return -1;
}

static inline int parse_flag(const char *value, bool *flag)
{
    int parsed = nbdkit_parse_bool(value);
    if (parsed < 0)
        return -1;
    /* Not "parsed > 0": QEMU 7.2's emulator stores the wrong value if a setg meets a new page. */
    *flag = parsed;
    return 0;
}
