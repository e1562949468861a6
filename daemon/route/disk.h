/* The disk under an image: the device itself or the one that holds the image file, and whatever
 * that rests on in turn. */
#pragma once

#include "daemon/image/place.h"

#define DISK_MAX_LAYERS 16

struct disk {
    bool removable; /* or remote: others may have had their hands on it */
    bool fast;      /* a built-in SSD: it never stalls, and one socket cannot keep up with it */
    bool hidden;    /* some of it is behind a network or FUSE, where its work cannot be seen */

    int layers[DISK_MAX_LAYERS]; /* block devices' directories in sysfs, the topmost first */
    size_t layer_count;
    bool is_direct; /* the first layer is the image's own device, or its filesystem's only one */
    char medium[32];
};

void disk_inspect(struct disk *disk, const struct place *place);
void disk_clear(struct disk *disk);

/* Whether it was unplugged, or its medium ejected or changed. Plugging it back in changes nothing:
 * it may have been written elsewhere meanwhile. */
bool disk_is_gone(const struct disk *disk);

/* A number that changes whenever some layer finishes a request. */
uint64_t disk_progress(const struct disk *disk);
