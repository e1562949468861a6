/* Formatting is growing from nothing: new entries first, and then the size that admits them. */
#include "volume/auth/auth.h"

#include "volume/auth/slot.h"

/* Flushing now and then keeps the progress honest, and the dirty pages few. */
#define STEP_SECTORS (16 * MIB / sizeof(struct aead_entry))

static int write_empty(const struct area *area, uint64_t first_sector, uint64_t sector_count)
{
    alignas(STORE_ALIGNMENT) struct aead_entry entries[GROUP_SECTORS];
    for (uint64_t done = 0, count; done < sector_count; done += count) {
        uint64_t sector = first_sector + done;
        count = sectors_in_group(sector, sector_count - done);
        auth_empty_entries(area->keys, entries, sector, count);
        int result = area_write(area, entries, count * sizeof *entries,
                                entry_offset(sector, area->sector_bytes));
        if (result < 0)
            return result;
    }
    return 0;
}

static int write_new_entries(const struct area *area, struct progress *progress)
{
    uint64_t total = area->room_sectors - area->sector_count;
    for (uint64_t done = 0; done < total;) {
        uint64_t sector = area->sector_count + done;
        uint64_t count = MIN(total - done, STEP_SECTORS - sector % STEP_SECTORS);
        int result = write_empty(area, sector, count);
        if (result == 0)
            result = store_flush(area->store);
        if (result < 0)
            return result;
        done += count;
        if (progress)
            progress->report(progress, done * area->sector_bytes, total * area->sector_bytes);
    }
    return 0;
}

static int fill_room(struct area *area, struct progress *progress)
{
    int result = write_new_entries(area, progress);
    if (result < 0)
        return result;
    area->sector_count = area->room_sectors;
    return area_save_size(area);
}

int auth_format(struct store *store, const struct volume_spec *spec, const struct secret *key,
                struct progress *progress, struct error *error)
{
    auto_release(area_free) struct area *area = NULL;
    int result = area_new(&area, store, spec, key, error);
    if (result < 0)
        return result;
    for (unsigned slot = 0; result == 0 && slot < 2; slot++)
        result = slot_write_empty(area, slot, 0);
    if (result == 0)
        result = fill_room(area, progress);
    return result < 0 ? error_system(error, result, "cannot lay out the authenticated volume") : 0;
}

/* The journal is left as it is: its records lie below the old size, and no new entry does. */
int auth_grow(struct store *store, const struct volume_spec *spec, const struct secret *key,
              struct progress *progress, struct error *error)
{
    auto_release(area_free) struct area *area = NULL;
    int result = area_new(&area, store, spec, key, error);
    if (result == 0)
        result = area_load_size(area, false, NULL, error);
    if (result < 0)
        return result;
    /* Both records must be sound on the disk before either is replaced. */
    result = area_save_size(area);
    if (result == 0 && area->room_sectors > area->sector_count)
        result = fill_room(area, progress);
    return result < 0 ? error_system(error, result, "cannot grow the authenticated volume") : 0;
}
