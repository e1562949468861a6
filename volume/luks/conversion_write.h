/* Writing the record of a conversion into a draft. */
#pragma once

#include "volume/luks/metadata_write.h"

/* The requirement, the record's keyslot and its digest. */
void draft_set_record(struct draft *draft, const struct conversion *conversion,
                      const struct luks_digest *record_digest);

/* Replace all segments with the spans and the templates. */
void draft_set_spans(struct draft *draft, const struct conversion *conversion);

/* Make a keyslot stand in for one of the old key's: it gets its priority and its tokens now, and
 * its number at the end. */
void draft_set_heir(struct draft *draft, const struct luks *luks, int heir, int ancestor);

/* Take the record out of luks's draft, and leave one segment, under that digest. The other key
 * goes, with its keyslots and the tokens that served only those; and so does a token of ours. */
void draft_end_record(struct draft *draft, const struct luks *luks, const struct volume_spec *spec,
                      int digest);

/* Our token, for the phases around the record. */
void draft_set_token(struct draft *draft, const struct conversion *conversion);
void draft_remove_token(struct draft *draft, int number);
