/* A store with a volatile cache, which fails as badly as a disk may. For one thread.
 *
 * At a power cut each unflushed write is lost, kept or torn, in any order. A torn write leaves
 * old bytes, new bytes or noise in each of its pieces, but no noise in a piece that it would not
 * have changed. A failed flush does the same to the disk, and leaves the cache looking fine. */
#pragma once

#include "io/store.h"
#include "tests/auth/dice.h"

#define SIM_STORE_BYTES (18 * 1024 * 1024)

enum fault {
    FAULT_NONE,
    FAULT_HALT,  /* the call does part of its work, and all later ones fail and do nothing */
    FAULT_ERROR, /* the call does part of its work, and fails */
};

struct sim_store {
    struct store store;
    struct dice *dice;
    uint64_t size_bytes;

    enum fault fault;
    unsigned calls_to_fault;
    bool only_flushes;   /* count as calls: most is at stake there */
    bool struck;         /* the fault has happened */
    bool lost_data;      /* ... to a write or a flush */
    bool forbid_changes; /* a write, discard or flush is a failure of the test */
    uint64_t read_limit; /* so is a read beyond this */
    uint64_t bad_offset; /* unless 0, reads of this byte fail */
    bool evicted; /* while no write waits, reads come from the disk: what a flush lost shows */
    uint64_t write_count;
    bool cache_misleads; /* a flush has failed since the last power cut */

    uint8_t *cache, *disk;
    bool touched[SIM_STORE_BYTES / 4096];
    struct unflushed *unflushed;
    size_t unflushed_count;
};

/* The store starts out as zeroes; this makes it so again. */
void sim_store_reset(struct sim_store *sim, struct dice *dice, uint64_t size_bytes);

void sim_store_arm(struct sim_store *sim, enum fault fault, unsigned calls_to_fault);
void sim_store_cut_power(struct sim_store *sim);

/* A cut that is the hardest to notice: all reaches the disk, but for one write's first page,
 * which is blank, torn at any byte, or begins with noise. */
void sim_store_cut_narrowly(struct sim_store *sim);

/* What a failed flush leaves. */
void sim_store_fail_flush(struct sim_store *sim);
