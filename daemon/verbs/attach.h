/* What open, mount and the mount helper share: they unlock a volume at the terminal, and leave its
 * supervisor behind, as a child. */
#pragma once

#include "daemon/options/options.h"

/* Returns with the volume's record once it is usable, and mounted if the options name a place. If
 * they give it no name, one is made from namesake, which is like an IMAGE operand. */
int attach_in_background(struct record *record, struct options options, const char *namesake,
                         struct error *error);
