#include "volume/auth/batch.h"

#include <string.h>

static size_t position_after(const struct batch_record *record)
{
    return record->position + (record->discard ? 0 : record->sector_count);
}

size_t batch_sector_count(const struct batch *batch)
{
    unsigned record_count = batch->record_count;
    return record_count ? position_after(&batch->records[record_count - 1]) : 0;
}

bool batch_is_sound(const struct batch *batch, const struct area *area)
{
    unsigned record_count = batch->record_count;
    if (record_count > BATCH_MAX_RECORDS)
        return false;
    size_t position = 0;
    for (unsigned i = 0; i < record_count; i++) {
        const struct batch_record *record = &batch->records[i];
        if (record->position != position || record->sector_count == 0 ||
            record->sector_count > RECORD_MAX_SECTORS ||
            record->first_sector >= area->sector_count ||
            record->sector_count > area->sector_count - record->first_sector)
            return false;
        position = position_after(record);
    }
    return position <= BATCH_MAX_BYTES / area->sector_bytes;
}

void batch_add(struct batch *batch, const struct area *area, const struct sealed *sectors)
{
    unsigned record_count = batch->record_count;
    size_t position = batch_sector_count(batch);
    if (sectors->ciphertext) {
        memcpy(batch->entries + position, sectors->entries,
               sectors->sector_count * sizeof *sectors->entries);
        memcpy(batch->ciphertext + position * area->sector_bytes, sectors->ciphertext,
               sectors->sector_count * area->sector_bytes);
    }
    batch->records[record_count] = (struct batch_record){
        .first_sector = sectors->first_sector,
        .position = (uint32_t)position,
        .sector_count = (uint16_t)sectors->sector_count,
        .discard = !sectors->ciphertext,
    };
    atomic_store_explicit(&batch->record_count, record_count + 1, memory_order_release);
}

void batch_copy(struct batch *copy, const struct batch *batch, const struct area *area)
{
    size_t sector_count = batch_sector_count(batch);
    memcpy(copy->records, batch->records, batch->record_count * sizeof *batch->records);
    memcpy(copy->entries, batch->entries, sector_count * sizeof *batch->entries);
    memcpy(copy->ciphertext, batch->ciphertext, sector_count * area->sector_bytes);
}

void batch_find(const struct batch *batch, const struct area *area, const struct sealed *sectors,
                bool *found)
{
    uint64_t first = sectors->first_sector, end = first + sectors->sector_count;
    size_t sector_bytes = area->sector_bytes;

    /* No index: the records fill 16 KiB at most, and there is nothing to rebuild after a death. */
    for (unsigned i = batch->record_count; i-- > 0;) {
        const struct batch_record *record = &batch->records[i];
        uint64_t stop = MIN(end, record->first_sector + record->sector_count);
        for (uint64_t sector = MAX(first, record->first_sector); sector < stop; sector++) {
            size_t to = sector - first, from = record->position + (sector - record->first_sector);
            if (found[to])
                continue;
            found[to] = true;
            if (record->discard) {
                auth_empty_entries(area->keys, &sectors->entries[to], sector, 1);
            } else {
                sectors->entries[to] = batch->entries[from];
                memcpy(sectors->ciphertext + to * sector_bytes,
                       batch->ciphertext + from * sector_bytes, sector_bytes);
            }
        }
    }
}

/* The batch's last word on each sector of one group: a position in the batch, or one of these. */
enum {
    UNTOUCHED = -1,
    DISCARDED = -2,
};

struct group_plan {
    uint64_t first_sector;
    int32_t sources[GROUP_SECTORS];
};

/* Returns the lowest sector past the group that the batch touches, or UINT64_MAX. */
static uint64_t plan_group(const struct batch *batch, struct group_plan *plan)
{
    uint64_t first = plan->first_sector, end = first + GROUP_SECTORS, next = UINT64_MAX;
    for (size_t i = 0; i < GROUP_SECTORS; i++)
        plan->sources[i] = UNTOUCHED;
    for (unsigned i = 0, record_count = batch->record_count; i < record_count; i++) {
        const struct batch_record *record = &batch->records[i];
        uint64_t start = record->first_sector, stop = start + record->sector_count;
        if (stop > end)
            next = MIN(next, MAX(start, end));
        for (uint64_t sector = MAX(start, first); sector < MIN(stop, end); sector++)
            plan->sources[sector - first] =
                record->discard ? DISCARDED : (int32_t)(record->position + (sector - start));
    }
    return next;
}

/* How many sectors from the i-th on are untouched, or discarded, or side by side in the batch. */
static size_t run_length(const struct group_plan *plan, size_t i)
{
    int32_t source = plan->sources[i], step = source >= 0;
    size_t count = 1;
    while (i + count < GROUP_SECTORS && plan->sources[i + count] == source + step * (int32_t)count)
        count++;
    return count;
}

/* Writes on their way to the store together. Half may be entries, in blocks of their own. */
struct outbox {
    alignas(STORE_ALIGNMENT) struct aead_entry blocks[STORE_MAX_PARTS / 2][GROUP_SECTORS];
    size_t block_count;
    struct store_part parts[STORE_MAX_PARTS];
    size_t part_count;
    const struct area *area;
    int result;
};

static void send_all(struct outbox *outbox)
{
    struct store *store = outbox->area->store;
    if (outbox->result == 0 && outbox->part_count > 0)
        outbox->result = store_write_many(store, outbox->parts, outbox->part_count);
    outbox->part_count = 0;
}

static void post(struct outbox *outbox, const void *data, size_t bytes, uint64_t offset)
{
    if (outbox->part_count == STORE_MAX_PARTS)
        send_all(outbox);
    outbox->parts[outbox->part_count++] =
        (struct store_part){ data, bytes, outbox->area->offset_bytes + offset };
}

static void post_entries(const struct batch *batch, struct outbox *outbox,
                         const struct group_plan *plan)
{
    const struct area *area = outbox->area;
    if (outbox->block_count == COUNT_OF(outbox->blocks)) {
        send_all(outbox);
        outbox->block_count = 0;
    }
    struct aead_entry *entries = outbox->blocks[outbox->block_count++];
    for (size_t i = 0, start = 0, count; i < GROUP_SECTORS; i += count) {
        count = run_length(plan, i);
        size_t end = i + count;
        if (plan->sources[i] == UNTOUCHED) {
            start = end;
            continue;
        }
        if (plan->sources[i] == DISCARDED)
            auth_empty_entries(area->keys, entries + i, plan->first_sector + i, count);
        else
            memcpy(entries + i, batch->entries + plan->sources[i], count * sizeof *entries);
        if (end == GROUP_SECTORS || plan->sources[end] == UNTOUCHED)
            post(outbox, entries + start, (end - start) * sizeof *entries,
                 entry_offset(plan->first_sector + start, area->sector_bytes));
    }
}

static void post_ciphertext(const struct batch *batch, struct outbox *outbox,
                            const struct group_plan *plan)
{
    const struct area *area = outbox->area;
    size_t sector_bytes = area->sector_bytes;
    for (size_t i = 0, count; outbox->result == 0 && i < GROUP_SECTORS; i += count) {
        count = run_length(plan, i);
        uint64_t offset = ciphertext_offset(plan->first_sector + i, area->sector_bytes);
        if (plan->sources[i] >= 0)
            post(outbox, batch->ciphertext + (size_t)plan->sources[i] * sector_bytes,
                 count * sector_bytes, offset);
        else if (plan->sources[i] == DISCARDED) /* a failure costs only space */
            store_discard(area->store, count * sector_bytes, area->offset_bytes + offset);
    }
}

/* A group at a time, in the order of the disk. Parallel requests arrive shuffled; this way each
 * sector is written once, and a group's entries go as one block and not as many parts of it. */
int batch_apply(const struct batch *batch, const struct area *area)
{
    struct outbox outbox = { .area = area };
    for (uint64_t next = 0; outbox.result == 0 && next != UINT64_MAX;) {
        struct group_plan plan = { .first_sector = round_down(next, GROUP_SECTORS) };
        next = plan_group(batch, &plan);
        post_entries(batch, &outbox, &plan);
        post_ciphertext(batch, &outbox, &plan);
    }
    send_all(&outbox);
    return outbox.result;
}
