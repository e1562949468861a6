/* Changing a header in place. Each change flushes, and updates luks to match. A power cut at any
 * moment leaves a LUKS2 header as it was before or as it is after. LUKS1 has one copy, so there
 * that takes a disk which spoils no bytes of a sector but those that change; and a cut in
 * luks_key_change may leave the new key in a spare keyslot, with or without the old one. */
#pragma once

#include "volume/luks/luks.h"

/* Returns 0 if we may write this header; otherwise says why not. The changes check this too. */
int luks_check_changeable(const struct luks *luks, struct error *error);

/* The same for luks_erase, which needs to know only that no data lies among the keyslots. */
int luks_check_erasable(const struct luks *luks, struct error *error);

/* Returns 0 if there is room for another key's material, as adding and changing both need. */
int luks_check_room(const struct luks *luks, struct store *store, struct error *error);

/* The number that a new keyslot would get: wanted, or the lowest free one for LUKS_ANY_KEYSLOT. */
int luks_pick_keyslot(const struct luks *luks, int wanted, struct error *error);

/* Check a request for a new keyslot of this header, and fill in what LUKS1 leaves no choice of. */
int luks_fit_kdf(const struct luks *luks, struct kdf_request *request, struct error *error);

/* How many keyslots hold the key to the data. */
int luks_key_count(const struct luks *luks);

struct luks_new_key {
    const struct secret *volume_key; /* from luks_unlock */
    const struct secret *passphrase;
    struct kdf_request kdf;
    bool is_recovery; /* LUKS2 says so in a token */
};

/* Returns the new keyslot's number. */
int luks_key_add(struct luks *luks, struct store *store, int wanted, const struct luks_new_key *key,
                 struct error *error);

/* The keyslot keeps its number, priority and tokens, but for a recovery key's. Its new material is
 * written elsewhere, and proved to open, before the old is wiped. */
int luks_key_change(struct luks *luks, struct store *store, int number,
                    const struct luks_new_key *key, struct error *error);

/* Removes even the last key: the caller asks first. */
int luks_key_remove(struct luks *luks, struct store *store, int number, struct error *error);

/* Remove every keyslot, overwrite their whole area, and read both back. */
int luks_erase(struct luks *luks, struct store *store, struct error *error);

/* Set the size of LUKS2's data area; 0 is "to the store's end". */
int luks_set_area_bytes(struct luks *luks, struct store *store, uint64_t area_bytes,
                        struct error *error);
