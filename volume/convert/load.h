/* A piece of the data on its way through memory: read and converted on all cores, and written. */
#pragma once

#include "base/crew.h"
#include "volume/convert/convert.h"
#include "volume/sector_cipher.h"

/* Where stored bytes lie. */
struct site {
    struct store *store;
    uint64_t offset;
};

enum load_work {
    LOAD_READ = 1,
    LOAD_CONVERT = 2,
};

struct load {
    struct crew crew;
    const struct convert_job *job;
    struct sector_cipher *old, *new; /* borrowed; null for plaintext */
    uint32_t old_sector_bytes, new_sector_bytes;
    uint8_t *buffer; /* of the job's max_step_bytes */

    /* The caller's to set. */
    struct site source;
    uint64_t position;
    size_t bytes;

    unsigned work;
    atomic_int read_result, cipher_result;
};

/* For one that is zeroed. Without ciphers it copies. */
int load_init(struct load *load, const struct convert_job *job, struct error *error);

/* Waits for it, and wipes its buffer. */
void load_clear(struct load *load);

/* Do a set of load_work in the background; then wait for it. A failed read names its sector. */
void load_start(struct load *load, unsigned work);
int load_wait(struct load *load, struct error *error);

/* Convert a part of the buffer, on this thread. Returns 0 or a negative errno. */
int load_convert(const struct load *load, size_t at, size_t bytes);

/* Write a part of the buffer. target is where its start belongs. */
int load_write(const struct load *load, size_t at, size_t bytes, struct site target,
               struct error *error);

/* Read, work on and write any amount, a load at a time, from the load's source and position on. */
int load_carry(struct load *load, unsigned work, uint64_t bytes, struct site target,
               struct error *error);

/* The same, only to copy within the job's data. */
int load_copy(const struct convert_job *job, uint64_t from, uint64_t to, uint64_t bytes,
              struct error *error);
