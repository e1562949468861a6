/* What import can tell of an image that will not work as its owner expects. */
#pragma once

#include "daemon/image/image.h"

/* Only warns: the copy may be meant to be exported again, and never mounted. Takes nothing from fd.
 */
void import_check(int fd, const char *name, const struct image *image);
