#include "volume/auth/recovery.h"

#include "volume/auth/slot.h"

struct found_slot {
    unsigned number;
    bool whole;
    bool replay;
    uint64_t sequence; /* 0 unless whole */
    struct batch *batch;
};

struct recovery {
    const struct area *area;
    struct found_slot slots[2]; /* the older first */
};

static bool holds_batch(const struct found_slot *slot)
{
    return slot->batch->record_count > 0;
}

static bool is_older(const struct found_slot *a, const struct found_slot *b)
{
    if (a->whole != b->whole)
        return b->whole;
    return a->sequence != b->sequence ? a->sequence < b->sequence : holds_batch(a);
}

int recovery_load(struct recovery **result, const struct area *area, const void *cipher,
                  bool readonly, struct volume_doubts *doubts, struct error *error)
{
    auto_release(recovery_free) struct recovery *recovery = calloc(1, sizeof *recovery);
    if (!recovery)
        return error_no_memory(error);
    recovery->area = area;

    for (unsigned i = 0; i < 2; i++) {
        struct found_slot *slot = &recovery->slots[i];
        slot->number = i;
        slot->batch = aligned_alloc(alignof(struct batch), sizeof(struct batch));
        if (!slot->batch)
            return error_no_memory(error);
        int r = slot_read(area, cipher, i, readonly, &slot->sequence, slot->batch);
        if (r == -EUCLEAN)
            return error_set(error, EUCLEAN,
                             "journal slot %u is authentic, but its records do not fit the volume",
                             i);
        if (r < 0 && !doubts)
            return error_hint(error, error_system(error, r, "cannot read the journal"),
                              "nbdcrypt export --salvage copies out all that is intact");
        if (r < 0)
            doubts->journal = true;
        slot->whole = r > 0;
    }

    struct found_slot *older = &recovery->slots[0], *newer = &recovery->slots[1];
    if (is_older(newer, older)) {
        struct found_slot swapped = *older;
        *older = *newer;
        *newer = swapped;
    }
    /* Anything older than the newer batch's predecessor is in place, and may since have been
     * overwritten. */
    newer->replay = holds_batch(newer);
    older->replay = holds_batch(older) && newer->replay && newer->sequence - older->sequence <= 1;
    *result = TAKE(recovery);
    return 0;
}

void recovery_free(struct recovery *recovery)
{
    if (!recovery)
        return;
    free(recovery->slots[0].batch);
    free(recovery->slots[1].batch);
    free(recovery);
}

uint64_t recovery_sequence(const struct recovery *recovery)
{
    return recovery->slots[1].sequence;
}

void recovery_find(const struct recovery *recovery, const struct sealed *sectors, bool *found)
{
    for (unsigned i = 2; i-- > 0;)
        if (recovery->slots[i].replay)
            batch_find(recovery->slots[i].batch, recovery->area, sectors, found);
}

/* What was just read may be only in a cache: a dead process had yet to flush it, or its flush
 * failed and the kernel gave the pages up. Writing the same bytes again harms nothing. */
static int make_slots_durable(struct recovery *recovery)
{
    for (unsigned i = 0; i < 2; i++) {
        const struct found_slot *slot = &recovery->slots[i];
        int r =
            slot->whole ? slot_write(recovery->area, slot->number, slot->sequence, slot->batch) : 0;
        if (r < 0)
            return r;
    }
    return store_flush(recovery->area->store);
}

int recovery_replay(struct recovery *recovery)
{
    const struct found_slot *older = &recovery->slots[0], *newer = &recovery->slots[1];
    if (older->whole && !holds_batch(older) && !holds_batch(newer))
        return 0;

    int r = make_slots_durable(recovery);
    for (unsigned i = 0; r == 0 && i < 2; i++)
        if (recovery->slots[i].replay)
            r = batch_apply(recovery->slots[i].batch, recovery->area);
    return r < 0 ? r : recovery_settle(recovery->area, older->number, newer->sequence);
}

static int empty_slot(const struct area *area, unsigned slot, uint64_t sequence)
{
    int r = slot_write_empty(area, slot, sequence);
    return r < 0 ? r : store_flush(area->store);
}

int recovery_settle(const struct area *area, unsigned older_slot, uint64_t sequence)
{
    int r = store_flush(area->store);
    if (r == 0)
        r = empty_slot(area, older_slot, sequence);
    return r < 0 ? r : empty_slot(area, older_slot ^ 1, sequence);
}
