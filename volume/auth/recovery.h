/* What a crash left in the journal's slots. */
#pragma once

#include "volume/auth/batch.h"

struct recovery;

/* Read both slots; never writes. Borrows area. cipher is the keyed AEAD.
 *
 * Nothing may be replayed unless all could be read: the rest may yet be, and the slots would be
 * emptied. If readonly, unreadable ciphertext costs at most its own sectors. An unreadable index
 * hides which sectors it changes, and so is an error, unless there are doubts to note it in. */
int recovery_load(struct recovery **recovery, const struct area *area, const void *cipher,
                  bool readonly, struct volume_doubts *doubts, struct error *error);
void recovery_free(struct recovery *recovery);
DEFINE_RELEASE(struct recovery *, recovery_free);

/* The highest sequence number in use. */
uint64_t recovery_sequence(const struct recovery *recovery);

/* As batch_find, in what recovery_replay would write. */
void recovery_find(const struct recovery *recovery, const struct sealed *sectors, bool *found);

/* Put every committed batch in its place for good, and empty the slots. Returns 0 or the store's
 * negative errno. */
int recovery_replay(struct recovery *recovery);

/* Flush what was written in place, then empty both slots. older_slot goes first: were it left
 * alone in the journal, it would be replayed over the newer one's sectors. */
int recovery_settle(const struct area *area, unsigned older_slot, uint64_t sequence);
