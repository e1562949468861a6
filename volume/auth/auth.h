/* Making and growing authenticated volumes. layout_auth_open reads and writes them. */
#pragma once

#include "base/progress.h"
#include "volume/layout.h"

#define AUTH_KEY_BYTES 64

/* A new volume key, which bears the mark of an authenticated volume; NULL without memory. */
struct secret *auth_key_new(void);

/* Whether the key bears that mark. Such a key must never open an unauthenticated layout. */
bool auth_key_is_marked(const struct secret *key);

/* The smallest data area that holds usable_bytes, or 0 if that is beyond INT64_MAX. */
uint64_t auth_area_bytes(uint64_t usable_bytes, uint32_t sector_bytes);

/* The most that a data area can hold; 0 if it is too small for any sector. */
uint64_t auth_usable_bytes(uint64_t area_bytes, uint32_t sector_bytes);

/* Lay out an empty volume over spec->area_bytes (not 0), and flush. progress may be null. */
int auth_format(struct store *store, const struct volume_spec *spec, const struct secret *key,
                struct progress *progress, struct error *error);

/* Extend a closed volume to fill spec->area_bytes, and flush; never shrinks it. After a power cut
 * the volume has its old size or its new one. */
int auth_grow(struct store *store, const struct volume_spec *spec, const struct secret *key,
              struct progress *progress, struct error *error);
