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
        int r = area_write(area, entries, count * sizeof *entries,
                           entry_offset(sector, area->sector_bytes));
        if (r < 0)
            return r;
    }
    return 0;
}

static int write_new_entries(const struct area *area, struct progress *progress)
{
    uint64_t total = area->room_sectors - area->sector_count;
    for (uint64_t done = 0; done < total;) {
        uint64_t sector = area->sector_count + done;
        uint64_t count = MIN(total - done, STEP_SECTORS - sector % STEP_SECTORS);
        int r = write_empty(area, sector, count);
        if (r == 0)
            r = store_flush(area->store);
        if (r < 0)
            return r;
        done += count;
        if (progress)
            progress->report(progress, done * area->sector_bytes, total * area->sector_bytes);
    }
    return 0;
}

static int fill_room(struct area *area, struct progress *progress)
{
    int r = write_new_entries(area, progress);
    if (r < 0)
        return r;
    area->sector_count = area->room_sectors;
    return area_save_size(area);
}

int auth_format(struct store *store, const struct volume_spec *spec, const struct secret *key,
                struct progress *progress, struct error *error)
{
    auto_release(area_free) struct area *area = NULL;
    int r = area_new(&area, store, spec, key, error);
    if (r < 0)
        return r;
    for (unsigned slot = 0; r == 0 && slot < 2; slot++)
        r = slot_write_empty(area, slot, 0);
    if (r == 0)
        r = fill_room(area, progress);
    return r < 0 ? error_system(error, r, "cannot lay out the authenticated volume") : 0;
}

/* The journal is left as it is: its records lie below the old size, and no new entry does. */
int auth_grow(struct store *store, const struct volume_spec *spec, const struct secret *key,
              struct progress *progress, struct error *error)
{
    auto_release(area_free) struct area *area = NULL;
    int r = area_new(&area, store, spec, key, error);
    if (r == 0)
        r = area_load_size(area, false, NULL, error);
    if (r < 0)
        return r;
    /* Both records must be sound on the disk before either is replaced. */
    r = area_save_size(area);
    if (r == 0 && area->room_sectors > area->sector_count)
        r = fill_room(area, progress);
    return r < 0 ? error_system(error, r, "cannot grow the authenticated volume") : 0;
}
