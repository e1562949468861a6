/* Telling what a power cut leaves of a write from what some other program has written. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Whether found is, in pieces of 16 bytes, nothing but old, new and noise. */
bool torn_explains(const uint8_t *found, const uint8_t *old, const uint8_t *new, size_t bytes);
