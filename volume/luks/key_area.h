/* The keyslot area: where keyslots lie in it, and clearing it. */
#pragma once

#include "volume/luks/header.h"

/* The size of a key once it is split into stripes, in whole sectors. */
uint64_t key_area_material_bytes(uint32_t key_bytes);

/* Returns 0, or -EUCLEAN if two keyslots share a byte. */
int key_area_check_overlaps(const struct luks_content *content, struct error *error);

/* Returns 0, or -EUCLEAN if the data starts inside the area. A detached header's 0 passes. */
int key_area_check_data(const struct luks_content *content, struct error *error);

/* Whether one of these sectors is one byte repeated, as ciphertext never is. */
bool key_area_is_erased(const uint8_t *sectors, size_t bytes);

/* The lowest aligned offset from start on at which bytes fit between the keyslots. The caller
 * checks that the area reaches so far. */
uint64_t key_area_next_free(const struct luks_content *content, uint64_t start, uint64_t bytes);

/* Move *start to the next range before end that no keyslot has. Returns its size, or 0. */
uint64_t key_area_next_gap(const struct luks_content *content, uint64_t *start, uint64_t end);

uint64_t key_area_start(const struct luks *luks);

/* Where the area ends in this store, which may be sooner than a detached header says. */
int64_t key_area_end(const struct luks_content *content, struct store *store, struct error *error);

/* Overwrite a range with noise, which no storage can take for a hole and leave unwritten. Does not
 * flush. */
int key_area_scramble(struct store *store, uint64_t offset, uint64_t bytes, struct error *error);

/* The same; then flush, and read it back. */
int key_area_destroy(struct store *store, uint64_t offset, uint64_t bytes, struct error *error);

/* Make a range equal to the same range of source, or to zeroes where source is null or has ended.
 * Writes only what differs, so holes stay holes. Does not flush. */
int key_area_copy(struct store *store, struct store *source, uint64_t offset, uint64_t bytes,
                  struct error *error);

/* store_write and store_flush, with a message. */
int key_area_write(struct store *store, const void *data, size_t bytes, uint64_t offset,
                   struct error *error);
int key_area_flush(struct store *store, struct error *error);
