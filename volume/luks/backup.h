/* Header backups in cryptsetup's format: the header and the keyslot area, byte for byte. */
#pragma once

#include "volume/luks/keys.h"

uint64_t luks_backup_bytes(const struct luks *luks);

/* Fill a blank store of that size, and flush. A damaged header copy comes out mended. Needs no
 * lock, and so works on read-only media: -EBUSY if the header changed meanwhile. */
int luks_backup(struct luks_image source, struct store *backup, struct error *error);

/* Whether two headers describe the same data under the same key. */
bool luks_same_volume(const struct luks *a, const struct luks *b);

/* For a store without a readable header. Returns 1 if it still has a piece of the backup's
 * keyslots, or if all that a restore would overwrite is blank; 0 if it may hold something else. */
int luks_remains_match(struct luks_image backup, struct store *store, struct error *error);

/* For such a store: fill a blank copy with the backup, but with what the store still has in the
 * place of these keyslots, and flush. */
int luks_backup_from_remains(struct luks_image backup, struct store *store, uint32_t keyslots,
                             struct store *copy, struct error *error);

/* Returns 0 if the backup is not cut short, and fits the store. We need not have its cipher. */
int luks_restore_check(struct luks_image backup, struct store *store, struct error *error);

/* The same LUKS2 header with another size of the data area, to restore in its place from the same
 * store. 0 is "to the store's end". Writes nothing. */
int luks_backup_resize(struct luks **resized, const struct luks *backup, uint64_t area_bytes,
                       struct error *error);

/* Write the backup over the store's header, and flush. current is that header, or null; afterwards
 * it is only fit to be freed. If it is LUKS2, of the same volume, and has room to move its keyslots
 * out of the way, a power cut leaves its keys or the backup's working. Otherwise a power cut calls
 * for another restore. */
int luks_restore(struct luks_image backup, struct luks *current, struct store *store,
                 struct error *error);
