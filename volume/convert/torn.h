/* Telling what a power cut leaves of a write from what some other program has written. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Both may hold, or neither. */
struct torn_signs {
    bool of_edit; /* a few changed bytes among expected ones */
    bool of_tear; /* a piece of the new bytes, a run of noise, or a sector that has been blanked */
};

/* For whole sectors of 512 bytes, where old was being overwritten with new. */
struct torn_signs torn_examine(const uint8_t *found, const uint8_t *old, const uint8_t *new,
                               size_t bytes);
