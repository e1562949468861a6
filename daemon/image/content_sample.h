/* The start of an unlocked image's plaintext, as a place in memory that is as large as the volume.
 */
#pragma once

#include "daemon/image/image.h"

struct content_sample {
    struct place place;
    void *start;
    size_t start_bytes;
    bool is_noise; /* as is what was never written, and all under a wrong key */
};

#define CONTENT_SAMPLE_NONE ((struct content_sample){ .place = PLACE_NONE })

int content_sample(struct content_sample *sample, const struct image *image, struct error *error);
void content_sample_clear(struct content_sample *sample);
