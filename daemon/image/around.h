/* What may lie around a volume, and the commands that lead through it. */
#pragma once

#include "daemon/image/probe.h"

/* Returns -EMEDIUMTYPE, with the way on, if the place is known to hold something other than a
 * volume; or else 0. */
int around_refuse(const struct place *place, struct error *error);

/* Warn if a place that passes for a volume's data is also something that lies around one. */
void around_warn(const struct place *place, bool has_header);

/* Warn that the partition would lie there, if its MBR were read with a likelier sector size. */
void around_warn_of_table(const struct place *place, uint32_t likely_bytes,
                          const struct partition *there);

/* Returns -EINVAL, with the way on, for a partition that only a guess has found. */
int around_refuse_guess(const struct place *place, struct error *error);
