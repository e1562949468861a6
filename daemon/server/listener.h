/* The Unix socket on which plaintext is served. */
#pragma once

#include "base/error.h"

/* Listen at path, which only the owner can reach from the moment it exists. A dead socket there is
 * replaced; a live one or another kind of file is -EBUSY. Returns the descriptor. */
int listener_open(const char *path, struct error *error);

/* What listener_open would refuse, without changing anything. */
int listener_check(const char *path, struct error *error);
