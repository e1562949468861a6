/* LUKS2's two header copies: each a binary part and JSON under one checksum. */
#pragma once

#include "volume/luks/header.h"

/* Read both copies, and keep the sound one with the higher sequence number. */
int luks2_read(struct luks **luks, struct store *store, uint64_t store_bytes, struct error *error);

/* A header that has a binary part and no metadata yet; NULL without memory. */
struct luks *luks2_new(const char *label);

/* The header that follows luks and holds json, checked as if it had been read. Writes nothing.
 * -ENOSPC if the JSON does not fit. */
int luks2_successor(struct luks **next, const struct luks *luks, struct json_object *json,
                    struct error *error);

/* Write luks as the first or second copy, and flush. */
int luks2_write_copy(const struct luks *luks, struct store *store, int index, struct error *error);

/* Flush, and write both copies in turn. In a new header the first goes last: blkid looks for it. */
int luks2_write(const struct luks *luks, struct store *store, int last_index, struct error *error);

/* Flush, write next to both copies, and make luks equal to it. The copy in force goes last, so a
 * power cut leaves one or the other header whole. Afterwards next is only fit to be freed. */
int luks2_commit(struct luks *luks, struct luks *next, struct store *store, struct error *error);
