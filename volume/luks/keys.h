/* What can be told of a header's keys without a passphrase. Sets have bit i for keyslot i. */
#pragma once

#include "volume/luks/luks.h"

/* A header, and the store that it was read from. */
struct luks_image {
    const struct luks *luks;
    struct store *store;
};

struct luks_keys {
    uint32_t whole;  /* may open the data: only a passphrase can tell noise from a key */
    uint32_t erased; /* would open it, but a part is blank or cannot be read */
};

struct luks_keys luks_survey_keys(struct luks_image image);

/* The keyslots of luks that other lacks, or has with another key. */
uint32_t luks_keyslots_not_in(const struct luks *luks, const struct luks *other);

/* Of two headers of one volume, the keyslots that are whole in both and have the same key, but not
 * the same bytes. So one side is damaged. */
uint32_t luks_keyslots_in_doubt(struct luks_image one, struct luks_image other);
