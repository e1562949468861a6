/* What plaintext asks of the disk that holds it, beyond what libblkid tells. Of a place, most need
 * only its fd, offset and bytes. */
#pragma once

#include "daemon/image/image.h"
#include "daemon/image/probe.h"

bool content_has_magic(const struct place *place, const char *magic, uint64_t offset);

/* What is recognised from that offset on. */
struct contents content_at(const struct place *place, uint64_t offset);

/* probe_signatures of a whole place, where a partition table counts even if a filesystem hides it.
 */
int content_survey(const struct place *place, struct contents *contents, struct error *error);

/* The sector size that its MBR or GPT was made for; 0 if it has none that is in use. */
uint32_t content_table_sector(const struct place *place, uint32_t likeliest, bool *is_sure);

/* The largest sector size that it is known to work with; 0 if nothing is known. */
uint32_t content_best_sector(const struct place *place, const struct contents *contents);

/* Returns -EINVAL if it is known not to work with that one. */
int content_check_sector(const struct place *place, const struct contents *contents,
                         uint32_t sector_bytes, struct error *error);

bool content_is_ext(const struct contents *contents);

/* How far it says that it reaches; 0 if that is unknown. */
uint64_t content_own_bytes(const struct place *place, const struct contents *contents);

/* The start of an unlocked image's plaintext, as a place in memory that is as large as the volume.
 */
struct content_sample {
    struct place place;
    void *start;
    size_t start_bytes;
    bool is_noise; /* as is what was never written, and all under a wrong key */
};

#define CONTENT_SAMPLE_NONE ((struct content_sample){ .place = PLACE_NONE })

int content_sample(struct content_sample *sample, const struct image *image, struct error *error);
void content_sample_clear(struct content_sample *sample);
