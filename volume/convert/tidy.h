/* The end of a conversion: dropping its record, and wiping what is left of the old data and keys.
 */
#pragma once

#include "volume/convert/convert.h"

/* Once all is converted: go from PHASE_RUNNING to PHASE_TIDYING. */
int tidy_begin(struct convert_job *job, const struct convert_plan *plan, struct error *error);

/* From PHASE_TIDYING to an ordinary header, or after a decryption to an empty one. */
int tidy_run(struct convert_job *job, struct error *error);

/* Write noise over all of the keyslot area that no keyslot has, from start up to end. */
int tidy_key_area(const struct luks *luks, struct store *store, uint64_t start, uint64_t end,
                  struct error *error);
