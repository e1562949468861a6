#include "volume/convert/torn.h"

/* Noise has so many expected bytes in a piece about once in 10^10. */
#define PIECE_BYTES 16
#define MIN_LIKENESS 6

bool torn_explains(const uint8_t *found, const uint8_t *old, const uint8_t *new, size_t bytes)
{
    bool is_edited = false;
    for (size_t at = 0; at < bytes; at += PIECE_BYTES) {
        unsigned like_old = 0, like_new = 0;
        for (size_t i = at; i < at + PIECE_BYTES; i++) {
            like_old += found[i] == old[i];
            like_new += found[i] == new[i];
        }
        is_edited |= (like_old < PIECE_BYTES) & (like_new < PIECE_BYTES) &
                     ((like_old >= MIN_LIKENESS) | (like_new >= MIN_LIKENESS));
    }
    return !is_edited;
}
