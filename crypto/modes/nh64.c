#include "crypto/modes/nh64.h"

#include "crypto/modes/modes.h"

/* Two passes at a time are what fits in the registers. */
void nh64_portable(const uint64_t *key, size_t passes, const uint8_t *data, size_t block_count,
                   struct u128 *sums)
{
    for (size_t p = 0; p < passes; p += 2)
        nh64_add(key + 2 * p, 2, data, block_count, sums + p);
}
