/* Keeping the header's record of a conversion: what this folder's files share. */
#pragma once

#include "volume/convert/convert.h"
#include "volume/luks/conversion_write.h"

/* The size of the data's store, or a failure. */
int64_t record_store_bytes(const struct convert_job *job, struct error *error);

/* plan_read and plan_check. */
int record_read_plan(const struct convert_job *job, struct convert_plan *plan, struct error *error);

/* The lowest number that is not in a set of keyslots, digests or tokens, which gains it; or
 * -ENOSPC.
 */
int record_take_number(uint32_t *set, const char *what, struct error *error);

/* Give the conversion a journal of at least needed_bytes: the largest range that room, a copy of
 * the header's content, has free. An exported header may grow for it. */
int record_place_journal(struct convert_job *job, struct draft *draft,
                         const struct luks_content *room, struct conversion *conversion,
                         uint64_t needed_bytes, struct error *error);

/* Put a conversion, as far as the plan has come, into the draft, with its digest under the job's
 * keys. Releases the draft, and makes of it the header that follows the job's. */
int record_finish_draft(const struct convert_job *job, struct draft *draft,
                        struct conversion *conversion, const struct convert_plan *plan,
                        struct luks **next, struct error *error);

/* Make all that was written to either store durable, and then next, which becomes the job's. */
int record_commit(struct convert_job *job, struct luks *next, struct error *error);
int record_commit_draft(struct convert_job *job, struct draft *draft, struct error *error);

/* The same, for how far the plan has come. */
int record_commit_plan(struct convert_job *job, const struct convert_plan *plan,
                       struct error *error);

int record_flush_data(const struct convert_job *job, struct error *error);
