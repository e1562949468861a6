/* The names by which users mean the image or disk of an open volume. */
#pragma once

#include "daemon/attach/record.h"
#include "daemon/target.h"

/* Note them all in the record. */
void backing_describe(struct record *record, const struct target *target,
                      const struct options *options);

/* Whether an IMAGE operand is one of them. Touches neither the volume nor its disk, unless the
 * record comes from a release that noted none. */
bool backing_is(struct record *record, const char *image);
