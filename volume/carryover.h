/* What an open volume must not forget when its process dies and another takes over. */
#pragma once

#include "base/tally.h"

#include <stdalign.h>
#include <stdatomic.h>
#include <stdint.h>

#define CARRYOVER_JOURNAL_BYTES (10 * 1024 * 1024)

/* How the calls to the store are getting on. The counters wrap around. */
struct store_traffic {
    atomic_uint begun_calls;
    atomic_uint ended_calls;
    atomic_uint written_kib;
    atomic_uint flushed_kib; /* what written_kib was when the last flush began */
};

/* Starts as zeroes. The command keeps it in shared memory across restarts of nbdkit, and reads
 * the counters for `status`. It holds no key and no plaintext. Pages that are never touched cost
 * nothing. */
struct carryover {
    atomic_int flush_error;      /* the errno that made flushing impossible, or 0 */
    atomic_uint damaged_sectors; /* how often a sector failed its check */
    atomic_int write_error;      /* the errno of the first write that failed, or 0 */
    struct store_traffic traffic;
    struct tally read_bytes, written_bytes, failed_requests; /* of the clients */
    /* An authenticated volume's writes that are acknowledged but not yet in the store. */
    alignas(4096) uint8_t journal[CARRYOVER_JOURNAL_BYTES];
};
