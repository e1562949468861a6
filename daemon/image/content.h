/* What a place holds and asks of its disk, beyond what libblkid tells. Of a file or disk, most need
 * only its fd, offset and bytes. */
#pragma once

#include "daemon/image/probe.h"

bool content_has_magic(const struct place *place, const char *magic, uint64_t offset);

/* A little-endian number of that many bytes; 0 if it cannot be read. */
uint64_t content_number(const struct place *place, uint64_t offset, size_t bytes);

/* What is recognised from that offset on; or in a partition. */
struct contents content_at(const struct place *place, uint64_t offset);
struct contents content_in(const struct place *place, const struct partition *partition);

/* probe_signatures of a whole place, where a partition table counts even if a filesystem hides it.
 */
int content_survey(const struct place *place, struct contents *contents, struct error *error);

/* The sector size that its MBR or GPT was made for; 0 if it has none that is in use. */
uint32_t content_table_sector(const struct place *place, uint32_t likeliest, bool *is_sure);

/* How to read the partition table in a whole place. */
struct table_reading content_table_reading(const struct place *place, uint32_t own_sector_bytes);

/* The largest sector size that it is known to work with; 0 if nothing is known. */
uint32_t content_best_sector(const struct place *place, const struct contents *contents);

/* Returns -EINVAL if it is known not to work with that one. */
int content_check_sector(const struct place *place, const struct contents *contents,
                         uint32_t sector_bytes, struct error *error);

bool content_is_ext(const struct contents *contents);

/* How far it says that it reaches; 0 if that is unknown. */
uint64_t content_own_bytes(const struct place *place, const struct contents *contents);
