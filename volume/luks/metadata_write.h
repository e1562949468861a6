/* Writing keyslots, digests and segments into a draft. */
#pragma once

#include "volume/luks/draft.h"

/* The metadata of a new volume, without keyslots. Its digest is number 0. */
struct draft draft_new(const struct volume_spec *spec, const struct luks_digest *digest,
                       uint64_t header_bytes);
void draft_set_header_bytes(struct draft *draft, size_t copy_bytes, uint64_t header_bytes);

/* It lists no keyslot and no segment yet. */
void draft_set_digest(struct draft *draft, int number, const struct luks_digest *digest);

/* Add a segment, of plaintext if the spec has no cipher. Returns it, borrowed. */
struct json_object *draft_set_segment(struct draft *draft, int number,
                                      const struct volume_spec *spec, int digest);

/* Add a keyslot to the digest, or replace the key of the one with that number. */
void draft_set_keyslot(struct draft *draft, int number, const struct luks_keyslot *keyslot,
                       int digest);
void draft_move_keyslot(struct draft *draft, int number, uint64_t offset_bytes);

/* Also takes it off every digest's and token's list. */
void draft_remove_keyslot(struct draft *draft, int number);

/* Mark a keyslot as a recovery key's, if luks has a token to spare; or take the marks that only
 * this set of keyslots has away. */
void draft_mark_recovery(struct draft *draft, const struct luks *luks, int keyslot);
void draft_unmark_recovery(struct draft *draft, const struct luks *luks, uint32_t keyslots);

/* 0 is "dynamic". */
void draft_set_area_bytes(struct draft *draft, uint64_t area_bytes);
