/* What a place holds and asks of its disk, beyond what libblkid tells. Of a file or disk, most need
 * only its fd, offset and bytes. */
#pragma once

#include "daemon/image/probe.h"

/* Whether the first sector of a whole local place is. If not, probing fails dozens of times. */
bool content_is_readable(const struct place *place);

bool content_has_magic(const struct place *place, const char *magic, uint64_t offset);

/* A little-endian number of that many bytes; 0 if it cannot be read. */
uint64_t content_number(const struct place *place, uint64_t offset, size_t bytes);

/* What is recognised from that offset on; or in a partition. */
struct contents content_at(const struct place *place, uint64_t offset);
struct contents content_in(const struct place *place, const struct partition *partition);

/* probe_signatures of a whole place, where a partition table counts even if a filesystem hides it.
 */
int content_survey(const struct place *place, struct contents *contents, struct error *error);

/* The sector sizes that the MBR or GPT in a whole place may count in. */
struct table_reading {
    uint32_t sector_bytes; /* to go by: a GPT's; for an MBR the place's own, if it fits that */
    uint32_t likely_bytes; /* what it seems to be made for; 0 if there is no table in use */
    uint32_t other_bytes;  /* for an MBR that leaves doubt, the size that is not the place's own */
    bool is_sure;          /* more than the look of the table speaks for likely_bytes */
};
struct table_reading content_table_reading(const struct place *place, uint32_t own_bytes);

/* The size at which its partitions have their contents. Only for telling the user of those. */
static inline uint32_t content_table_telling(struct table_reading table)
{
    return table.is_sure ? table.likely_bytes : table.sector_bytes;
}

/* The largest sector size that it is known to work with; 0 if nothing is known. */
uint32_t content_best_sector(const struct place *place, const struct contents *contents);

/* Returns -EINVAL if it is known not to work with that one. */
int content_check_sector(const struct place *place, const struct contents *contents,
                         uint32_t sector_bytes, struct error *error);

bool content_is_ext(const struct contents *contents);

/* How far it says that it reaches; 0 if that is unknown. */
uint64_t content_own_bytes(const struct place *place, const struct contents *contents);
