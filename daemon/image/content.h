/* What plaintext asks of the disk that holds it, beyond what libblkid tells. Of a place, these need
 * only its fd, offset and bytes. */
#pragma once

#include "daemon/image/probe.h"

bool content_has_magic(const struct place *place, const char *magic, uint64_t offset);

/* What is recognised from that offset on. */
struct contents content_at(const struct place *place, uint64_t offset);

/* The sector size that its MBR or GPT was made for; 0 if it has none that is in use. */
uint32_t content_table_sector(const struct place *place, uint32_t likeliest, bool *is_sure);

/* The largest sector size that it is known to work with; 0 if nothing is known. */
uint32_t content_best_sector(const struct place *place, const struct contents *contents);

/* Returns -EINVAL if it is known not to work with that one. */
int content_check_sector(const struct place *place, const struct contents *contents,
                         uint32_t sector_bytes, struct error *error);

/* How far it says that it reaches; 0 if that is unknown. */
uint64_t content_own_bytes(const struct place *place, const struct contents *contents);
