/* A small volume in memory, whose header a fuzzer writes. */
#pragma once

#include "tests/fuzz/fuzz.h"

#include <stdbool.h>

#define HEADER_RIG_BYTES (768 * 1024)

/* HEADER_RIG_BYTES of noise, the same each time. */
uint8_t *header_rig_image(void);

/* Read the header, and abort if what is accepted breaks a promise of luks.h. With thorough, also
 * unlock, change, back up, restore and convert it, which is a hundred times slower. */
void header_rig_exercise(bool thorough);
