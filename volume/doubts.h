/* What a volume that was opened for salvage could not read, and does without. Whoever asks for
 * salvage must pass this on to the user. */
#pragma once

#include <stdbool.h>

struct volume_doubts {
    /* Unless it was closed cleanly, any sector may lack its last writes and yet pass its check. */
    bool journal;
    /* It is taken to fill its data area. */
    bool size;
};
