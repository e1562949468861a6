/* Recovery keys, as systemd-cryptenroll spells them: 256 random bits in 64 letters that are hard to
 * confuse, and have the same keys on most keyboards, with a dash after every eighth. */
#pragma once

#include "base/error.h"
#include "base/secret.h"

/* NULL without memory. */
struct secret *recovery_new(void);

/* If typed has a recovery key's letters in another case, or with other things between and around
 * them, that key as it was made; otherwise NULL. */
struct secret *recovery_respell(const struct secret *typed);

/* Put the key on standard output: as a line, except that a file of its own gets only what a key
 * file holds. */
int recovery_print(const struct secret *key, struct error *error);
