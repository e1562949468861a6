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

int recovery_load(struct recovery **made, const struct area *area, const void *cipher,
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
        int result = slot_read(area, cipher, i, readonly, &slot->sequence, slot->batch);
        if (result == -EUCLEAN)
            return error_set(error, EUCLEAN,
                             "journal slot %u is authentic, but its records do not fit the volume",
                             i);
        if (result < 0 && !doubts)
            return error_system(error, result,
                                "cannot read the journal" HINT
                                "nbdcrypt export --salvage copies out all that is intact");
        if (result < 0)
            doubts->journal = true;
        slot->whole = result > 0;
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
    *made = TAKE(recovery);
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
        int result =
            slot->whole ? slot_write(recovery->area, slot->number, slot->sequence, slot->batch) : 0;
        if (result < 0)
            return result;
    }
    return store_flush(recovery->area->store);
}

int recovery_replay(struct recovery *recovery)
{
    const struct found_slot *older = &recovery->slots[0], *newer = &recovery->slots[1];
    if (older->whole && !holds_batch(older) && !holds_batch(newer))
        return 0;

    int result = make_slots_durable(recovery);
    for (unsigned i = 0; result == 0 && i < 2; i++)
        if (recovery->slots[i].replay)
            result = batch_apply(recovery->slots[i].batch, recovery->area);
    return result < 0 ? result : recovery_settle(recovery->area, older->number, newer->sequence);
}

static int empty_slot(const struct area *area, unsigned slot, uint64_t sequence)
{
    int result = slot_write_empty(area, slot, sequence);
    return result < 0 ? result : store_flush(area->store);
}

int recovery_settle(const struct area *area, unsigned older_slot, uint64_t sequence)
{
    int result = store_flush(area->store);
    if (result == 0)
        result = empty_slot(area, older_slot, sequence);
    return result < 0 ? result : empty_slot(area, older_slot ^ 1, sequence);
}
