#include "volume/volume.h"

#include "base/size.h"
#include "volume/auth/auth.h"
#include "volume/cipher_spec.h"
#include "volume/layout.h"
#include "volume/range_lock.h"

#include <string.h>
#include <sys/mman.h>

/* Flushes share a lock on this sector, which no volume has, so that finishing waits for them. */
#define FLUSH_SECTOR (UINT64_MAX - 1)
#define DISCARD_STEP_BYTES GIB

struct volume {
    struct layout *layout; /* null once finished; read under any range lock */
    struct range_lock lock;
    uint64_t size_bytes;
    size_t sector_bytes;
    size_t max_call_bytes;
    const char *simd_kernel;
    struct volume_doubts doubts;
    bool readonly;
    bool allow_discards;
    bool fail_stop;
    struct carryover *carryover;
    bool owns_carryover;
    volume_damage_handler *damage_handler;
    void *damage_context;
};

int volume_spec_resolve(struct volume_spec *spec, struct store *store, struct error *error)
{
    int64_t store_bytes = store_size(store);
    if (store_bytes < 0)
        return error_system(error, (int)store_bytes, "cannot find the size");
    uint64_t room = (uint64_t)store_bytes - MIN(spec->offset_bytes, (uint64_t)store_bytes);
    if (spec->area_bytes == 0)
        spec->area_bytes = round_down(room, spec->sector_bytes);
    if (spec->area_bytes < spec->sector_bytes)
        error_set(error, ENODATA, "it has %s, and so no room for data, which starts at %s",
                  size_text((uint64_t)store_bytes).text, size_text(spec->offset_bytes).text);
    else if (spec->area_bytes > room)
        error_set(error, ENODATA, "its end is cut off: %s of its data are missing",
                  size_text(spec->area_bytes - room).text);
    else
        return 0;
    return error_hint(
        error, "check that it was copied whole; a detached header is named apart from its data");
}

bool volume_spec_is_authenticated(const struct volume_spec *spec)
{
    struct cipher_spec cipher;
    return cipher_spec_parse(&cipher, spec->cipher, &(struct error){ 0 }) == 0 &&
           cipher.kind == CIPHER_AUTHENTICATED;
}

uint64_t volume_spec_usable_bytes(const struct volume_spec *spec, uint64_t area_bytes)
{
    return volume_spec_is_authenticated(spec) ? auth_usable_bytes(area_bytes, spec->sector_bytes)
                                              : round_down(area_bytes, spec->sector_bytes);
}

int64_t volume_spec_area_bytes(const struct volume_spec *spec, uint64_t usable_bytes,
                               struct error *error)
{
    uint64_t bytes = round_up(usable_bytes, spec->sector_bytes);
    if (volume_spec_is_authenticated(spec))
        bytes = auth_area_bytes(bytes, spec->sector_bytes);
    if (bytes < usable_bytes || bytes > INT64_MAX - spec->offset_bytes)
        return error_set(error, EINVAL, "the size is too large for any file or disk");
    return (int64_t)bytes;
}

int volume_check_ordinary(const struct volume_spec *spec, const struct secret *key,
                          struct error *error)
{
    if (!auth_key_is_marked(key))
        return 0;
    return error_set(error, EBADMSG,
                     "the volume is authenticated, but its header now names %s" HINT
                     "the header was altered; nbdcrypt header restore mends it",
                     spec->cipher);
}

static int open_layout(struct volume *volume, struct store *store, const struct volume_spec *spec,
                       const struct secret *key, struct error *error)
{
    struct cipher_spec cipher;
    int result = cipher_spec_parse(&cipher, spec->cipher, error);
    if (result < 0)
        return result;
    if (cipher.kind == CIPHER_AUTHENTICATED)
        return layout_auth_open(&volume->layout, store, spec, key, volume->carryover, error);
    return volume_check_ordinary(spec, key, error)
               ?: layout_plain_open(&volume->layout, store, spec, key, error);
}

int volume_open(struct volume **opened, struct store *store, const struct volume_spec *given,
                const struct secret *key, struct carryover *carryover, struct error *error)
{
    struct volume_spec spec = *given;
    int result = volume_spec_resolve(&spec, store, error);
    if (result < 0)
        return result;
    auto_release(volume_free) struct volume *volume = calloc(1, sizeof *volume);
    if (!volume)
        return error_no_memory(error);
    if (!carryover) {
        carryover = mmap(NULL, sizeof *carryover, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        if (carryover == MAP_FAILED)
            return error_no_memory(error);
        volume->owns_carryover = true;
    }
    volume->carryover = carryover;
    range_lock_init(&volume->lock);

    result = open_layout(volume, store, &spec, key, error);
    secret_wipe_stack();
    if (result < 0)
        return result;
    volume->sector_bytes = spec.sector_bytes;
    volume->size_bytes = volume->layout->sector_count * spec.sector_bytes;
    volume->max_call_bytes = volume->layout->max_call_bytes;
    volume->simd_kernel = volume->layout->simd_kernel;
    volume->doubts = volume->layout->doubts;
    volume->readonly = spec.readonly;
    volume->allow_discards = spec.allow_discards;
    volume->fail_stop = spec.fail_stop;
    *opened = TAKE(volume);
    return 0;
}

void volume_free(struct volume *volume)
{
    if (!volume)
        return;
    if (volume->layout)
        volume->layout->ops->free(volume->layout);
    if (volume->owns_carryover)
        munmap(volume->carryover, sizeof *volume->carryover);
    free(volume);
}

uint64_t volume_size_bytes(const struct volume *volume)
{
    return volume->size_bytes;
}

const char *volume_simd_kernel(const struct volume *volume)
{
    return volume->simd_kernel;
}

struct volume_doubts volume_doubts(const struct volume *volume)
{
    return volume->doubts;
}

void volume_on_damage(struct volume *volume, volume_damage_handler *handler, void *context)
{
    volume->damage_handler = handler;
    volume->damage_context = context;
}

static int latch(struct volume *volume, int flush_result)
{
    if (flush_result < 0)
        volume->carryover->flush_error = -flush_result;
    return -volume->carryover->flush_error;
}

/* The failure that has ended all writing, or 0. */
static int stop_reason(const struct volume *volume)
{
    const struct carryover *carryover = volume->carryover;
    return volume->fail_stop ? -(carryover->write_error ?: carryover->flush_error) : 0;
}

int volume_flush(struct volume *volume)
{
    struct range range = { .first = FLUSH_SECTOR, .count = 1 };
    range_lock_acquire(&volume->lock, &range);
    struct layout *layout = volume->layout;
    int result = layout ? 0 : -ESHUTDOWN;
    if (layout && !volume->readonly)
        result = latch(volume, layout->ops->flush(layout)) ?: stop_reason(volume);
    range_lock_release(&volume->lock, &range);
    return result;
}

int volume_finish(struct volume *volume)
{
    struct range range = { .count = UINT64_MAX, .exclusive = true };
    range_lock_acquire(&volume->lock, &range);
    struct layout *layout = TAKE(volume->layout);
    if (layout && !volume->readonly)
        latch(volume, layout->ops->finish(layout));
    if (layout)
        layout->ops->free(layout);
    range_lock_release(&volume->lock, &range);
    return latch(volume, 0);
}

/* One step of a request: whole sectors, or part of a single one. */
struct piece {
    struct range sectors;
    size_t skip_bytes;
    size_t bytes;
};

static struct piece next_piece(const struct volume *volume, uint64_t bytes, uint64_t offset,
                               bool exclusive)
{
    size_t sector_bytes = volume->sector_bytes;
    struct piece piece = {
        .sectors = { .first = offset / sector_bytes, .count = 1, .exclusive = exclusive },
        .skip_bytes = offset % sector_bytes,
    };
    if (piece.skip_bytes > 0 || bytes < sector_bytes) {
        piece.bytes = MIN(bytes, sector_bytes - piece.skip_bytes);
    } else {
        piece.sectors.count = (size_t)MIN(bytes, volume->max_call_bytes) / sector_bytes;
        piece.bytes = piece.sectors.count * sector_bytes;
    }
    return piece;
}

static int read_sectors(struct volume *volume, uint8_t *plaintext, const struct range *sectors)
{
    bool intact[LAYOUT_PIECE_BYTES / 512];
    struct layout *layout = volume->layout;
    int result = layout->ops->read(layout, plaintext, sectors->first, sectors->count, intact);
    for (size_t i = 0; result == -EBADMSG && i < sectors->count; i++) {
        if (intact[i])
            continue;
        volume->carryover->damaged_sectors++;
        if (volume->damage_handler)
            volume->damage_handler(volume->damage_context, sectors->first + i);
    }
    return result;
}

static int read_piece(struct volume *volume, uint8_t *buffer, const struct piece *piece)
{
    if (piece->bytes >= volume->sector_bytes)
        return read_sectors(volume, buffer, &piece->sectors);
    uint8_t sector[VOLUME_MAX_SECTOR_BYTES];
    int result = read_sectors(volume, sector, &piece->sectors);
    if (result == 0 || result == -EBADMSG)
        memcpy(buffer, sector + piece->skip_bytes, piece->bytes);
    explicit_bzero(sector, sizeof sector);
    return result;
}

static int write_piece(struct volume *volume, const uint8_t *buffer, const struct piece *piece)
{
    struct layout *layout = volume->layout;
    const struct range *sectors = &piece->sectors;
    if (piece->bytes >= volume->sector_bytes)
        return layout->ops->write(layout, buffer, sectors->first, sectors->count);
    uint8_t sector[VOLUME_MAX_SECTOR_BYTES];
    int result = read_sectors(volume, sector, sectors);
    memcpy(sector + piece->skip_bytes, buffer, piece->bytes);
    if (result == 0)
        result = layout->ops->write(layout, sector, sectors->first, 1);
    explicit_bzero(sector, sizeof sector);
    return result;
}

static int check_range(const struct volume *volume, uint64_t bytes, uint64_t offset, bool changing)
{
    if (changing && volume->readonly)
        return -EROFS;
    return offset <= volume->size_bytes && bytes <= volume->size_bytes - offset ? 0 : -ERANGE;
}

int volume_read(struct volume *volume, void *buffer, size_t bytes, uint64_t offset)
{
    int result = check_range(volume, bytes, offset, false);
    bool damaged = false;
    for (size_t done = 0; done < bytes && result == 0;) {
        struct piece piece = next_piece(volume, bytes - done, offset + done, false);
        range_lock_acquire(&volume->lock, &piece.sectors);
        result = volume->layout ? read_piece(volume, (uint8_t *)buffer + done, &piece) : -ESHUTDOWN;
        range_lock_release(&volume->lock, &piece.sectors);
        done += piece.bytes;
        if (result == -EBADMSG) {
            damaged = true;
            result = 0;
        }
    }
    return result == 0 && damaged ? -EBADMSG : result;
}

/* Without data, writes zeroes. */
static int write_range(struct volume *volume, const uint8_t *data, uint64_t bytes, uint64_t offset,
                       bool durable)
{
    static uint8_t zeroes[STORE_MAX_MADE_BYTES];
    int result = check_range(volume, bytes, offset, true);
    for (uint64_t done = 0; done < bytes && result == 0;) {
        struct piece piece = next_piece(volume, bytes - done, offset + done, true);
        range_lock_acquire(&volume->lock, &piece.sectors);
        result = volume->layout ? stop_reason(volume) : -ESHUTDOWN;
        if (result == 0 && (result = write_piece(volume, data ? data + done : zeroes, &piece)) < 0)
            atomic_compare_exchange_strong(&volume->carryover->write_error, &(int){ 0 }, -result);
        range_lock_release(&volume->lock, &piece.sectors);
        done += piece.bytes;
    }
    /* Not by the disk's FUA: its error would not tell a refused write from a lost writeback. */
    return result == 0 && durable ? volume_flush(volume) : result;
}

int volume_write(struct volume *volume, const void *buffer, size_t bytes, uint64_t offset,
                 bool durable)
{
    return write_range(volume, buffer, bytes, offset, durable);
}

int volume_zero(struct volume *volume, uint64_t bytes, uint64_t offset, bool durable)
{
    return write_range(volume, NULL, bytes, offset, durable);
}

int volume_discard(struct volume *volume, uint64_t bytes, uint64_t offset, bool durable)
{
    int result = volume->allow_discards ? check_range(volume, bytes, offset, true) : -ENOTSUP;
    if (result < 0)
        return result;
    uint64_t end = (offset + bytes) / volume->sector_bytes;
    struct range range = {
        .first = round_up(offset, volume->sector_bytes) / volume->sector_bytes,
        .exclusive = true,
    };
    for (; range.first < end && result == 0; range.first += range.count) {
        range.count = MIN(end - range.first, DISCARD_STEP_BYTES / volume->sector_bytes);
        range_lock_acquire(&volume->lock, &range);
        struct layout *layout = volume->layout;
        result = layout ? layout->ops->discard(layout, range.first, range.count) : -ESHUTDOWN;
        range_lock_release(&volume->lock, &range);
    }
    return result == 0 && durable ? volume_flush(volume) : result;
}
