#include "volume/convert/torn.h"

#define SECTOR_BYTES 512
/* Noise has so many expected bytes in a piece about once in 10^9. */
#define PIECE_BYTES 16
#define MIN_LIKENESS 6
/* An entry of a GPT starts with two random pieces. */
#define MIN_NOISY_PIECES 4

static size_t count_equal(const uint8_t *one, const uint8_t *other, size_t bytes)
{
    size_t count = 0;
    for (size_t i = 0; i < bytes; i++)
        count += one[i] == other[i];
    return count;
}

static bool is_blank(const uint8_t *data, size_t bytes)
{
    return count_equal(data, data + 1, bytes - 1) == bytes - 1;
}

struct torn_signs torn_examine(const uint8_t *found, const uint8_t *old, const uint8_t *new,
                               size_t bytes)
{
    struct torn_signs signs = { 0 };
    for (size_t at = 0, noisy_pieces = 0; at < bytes; at += PIECE_BYTES) {
        size_t likeness = 0;
        for (size_t i = at; i < at + PIECE_BYTES; i++)
            likeness += (found[i] == old[i]) | (found[i] == new[i]);
        noisy_pieces = (noisy_pieces + 1) * (likeness < MIN_LIKENESS);
        bool is_new = count_equal(found + at, new + at, PIECE_BYTES) == PIECE_BYTES;
        bool is_old = count_equal(found + at, old + at, PIECE_BYTES) == PIECE_BYTES;
        bool has_content = !is_blank(new + at, PIECE_BYTES);
        signs.of_edit |= (likeness >= MIN_LIKENESS) & (likeness < PIECE_BYTES);
        signs.of_tear |= (is_new & !is_old & has_content) | (noisy_pieces >= MIN_NOISY_PIECES);
    }
    for (size_t at = 0; at < bytes; at += SECTOR_BYTES)
        signs.of_tear |= is_blank(found + at, SECTOR_BYTES) > is_blank(old + at, SECTOR_BYTES);
    return signs;
}
