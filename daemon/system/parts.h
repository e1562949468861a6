/* The files of nbdcrypt that the command runs, or has others load. */
#pragma once

#include "base/error.h"

enum part {
    PART_FILTER,
    PART_BRIDGE,
    PART_MEND,
};

/* Beside the command in a build tree, or where it was installed, even if that tree has moved. The
 * path is to free. */
int part_find(enum part part, char **found, struct error *error);
