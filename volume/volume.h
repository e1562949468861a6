/* An open volume: any range of plaintext bytes, from any number of threads. */
#pragma once

#include "base/error.h"
#include "base/secret.h"
#include "io/store.h"
#include "volume/carryover.h"
#include "volume/doubts.h"
#include "volume/spec.h"

struct volume;

/* Turn an area "to the store's end" into a size, and check that the area lies in the store. */
int volume_spec_resolve(struct volume_spec *spec, struct store *store, struct error *error);

/* Whether the spec's cipher is an authenticated one. */
bool volume_spec_is_authenticated(const struct volume_spec *spec);

/* For a spec that is not: -EBADMSG if the key is an authenticated volume's. */
int volume_check_ordinary(const struct volume_spec *spec, const struct secret *key,
                          struct error *error);

/* How much plaintext a data area holds under that cipher and sector size. */
uint64_t volume_spec_usable_bytes(const struct volume_spec *spec, uint64_t area_bytes);

/* The reverse: the smallest data area for that much, or -EINVAL if no store could hold it. */
int64_t volume_spec_area_bytes(const struct volume_spec *spec, uint64_t usable_bytes,
                               struct error *error);

/* Borrows the store, and carryover unless it is null, until volume_free; keeps neither spec nor
 * key. */
int volume_open(struct volume **opened, struct store *store, const struct volume_spec *given,
                const struct secret *key, struct carryover *carryover, struct error *error);

/* Wait for the running calls, flush, leave nothing to recover, and wipe the keys. Later calls fail
 * with -ESHUTDOWN. */
int volume_finish(struct volume *volume);

/* Wipe the keys. Never writes. */
void volume_free(struct volume *volume);
DEFINE_RELEASE(struct volume *, volume_free);

uint64_t volume_size_bytes(const struct volume *volume);
const char *volume_simd_kernel(const struct volume *volume);
struct volume_doubts volume_doubts(const struct volume *volume);

/* Have handler called, from the thread that met it, for each sector that fails its check. */
typedef void volume_damage_handler(void *context, uint64_t sector);
void volume_on_damage(struct volume *volume, volume_damage_handler *handler, void *context);

/* These are thread-safe, and return 0 or a negative errno: -ERANGE past the end, -EROFS, the
 * store's own, or -EBADMSG where a sector fails its check. Such a read still delivers every intact
 * sector, and zeroes for the others. With durable, the change survives power loss once the call
 * returns. */
int volume_read(struct volume *volume, void *buffer, size_t bytes, uint64_t offset);
int volume_write(struct volume *volume, const void *buffer, size_t bytes, uint64_t offset,
                 bool durable);
int volume_zero(struct volume *volume, uint64_t bytes, uint64_t offset, bool durable);

/* Discard the whole sectors in the range; -ENOTSUP unless the spec allows discards. */
int volume_discard(struct volume *volume, uint64_t bytes, uint64_t offset, bool durable);

/* Make every finished write durable. After one failure, none succeeds again: the kernel may have
 * dropped the pages, and would report success the next time. */
int volume_flush(struct volume *volume);
