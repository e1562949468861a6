/* The way of every write: into a batch in memory, from there to a slot, and then to its place. */
#pragma once

#include "volume/auth/batch.h"
#include "volume/carryover.h"

struct journal;

struct journal_tuning {
    size_t batch_bytes; /* a multiple of the sector size, up to BATCH_MAX_BYTES */
    unsigned batch_records;
    /* Whether a thread works ahead. Without it the callers do all the work, when they must. */
    bool background;
};

/* Recover, and take up the batches that a dead process left in carryover. If readonly, nothing is
 * written, and only journal_find may follow. Borrows area and carryover; cipher is the keyed AEAD.
 * doubts is as for recovery_load. */
int journal_open(struct journal **journal, const struct area *area, const void *cipher,
                 struct carryover *carryover, bool readonly, struct volume_doubts *doubts,
                 const struct journal_tuning *tuning, struct error *error);

/* Waits for a step that is under way, and starts none. */
void journal_free(struct journal *journal);
DEFINE_RELEASE(struct journal *, journal_free);

/* The rest are thread-safe. Once the store has failed a write or a flush, all that return a result
 * return that errno, and journal_find keeps serving what could not be written. */

/* As batch_find. A sector that is not found is complete in its place, and stays so until it is
 * added again. */
void journal_find(struct journal *journal, const struct sealed *sectors, bool *found);

/* Add a write or a discard; waits only while both batches are full. */
int journal_add(struct journal *journal, const struct sealed *sectors);

/* Make all that has been added durable. */
int journal_flush(struct journal *journal);

/* Put it all in place too, and leave nothing to recover, and no sector in the slots. */
int journal_finish(struct journal *journal);
