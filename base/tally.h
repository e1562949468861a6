/* A 64-bit count that threads and processes share. ARMv6 has no atomics of that width. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

struct tally {
    atomic_uint low, high;
};

static inline void tally_add(struct tally *tally, uint32_t amount)
{
    if (atomic_fetch_add(&tally->low, amount) > UINT32_MAX - amount)
        tally->high++;
}

/* During a carry it is 2^32 too low, for an instant. */
static inline uint64_t tally_read(const struct tally *tally)
{
    uint64_t high = tally->high;
    return high << 32 | tally->low;
}
