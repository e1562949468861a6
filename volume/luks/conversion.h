/* A header's record of a conversion in place, in cryptsetup's format (docs/disk-format.md).
 *
 * A position counts bytes of the volume's plaintext; an offset counts bytes of a store. */
#pragma once

#include "volume/luks/luks.h"

#define CONVERSION_MAX_SPANS 4

enum conversion_mode {
    MODE_ENCRYPT,
    MODE_REENCRYPT,
    MODE_DECRYPT,
    MODE_COUNT,
};

/* cryptsetup has only PHASE_RUNNING. The others are a token of ours, in a header that is otherwise
 * an ordinary one. */
enum conversion_phase {
    PHASE_NONE,
    PHASE_EXPORTED, /* the header has been copied out of the volume that is to be decrypted */
    PHASE_RUNNING,
    PHASE_TIDYING, /* the data is converted, and what is left of the old has yet to be wiped */
};

/* What saves a step that overwrites its own source. */
enum conversion_guard {
    GUARD_NONE,
    GUARD_CHECKSUM,
    GUARD_JOURNAL,
    GUARD_COUNT,
};

enum span_state {
    SPAN_OLD,
    SPAN_IN_FLIGHT,
    SPAN_NEW,
};

struct span {
    enum span_state state;
    uint64_t bytes; /* 0 is "to the end" */
};

/* A spec without a cipher stands for plaintext, and its digest is -1. */
struct conversion {
    enum conversion_phase phase;
    enum conversion_mode mode;

    /* While it is running. */
    unsigned version;
    bool is_backward;
    enum conversion_guard guard;
    uint64_t shift_bytes;
    char checksum_hash[LUKS_NAME_BYTES];
    uint32_t checksum_block_bytes;
    int keyslot; /* the record's; its area is the guard's */
    uint64_t area_offset_bytes, area_bytes;
    struct volume_spec old, new;
    struct volume_spec moved; /* the first piece of old, if it lies elsewhere; or else zeroes */
    int old_digest, new_digest, record_digest;
    size_t span_count;
    struct span spans[CONVERSION_MAX_SPANS]; /* from position 0 on */

    /* In the other phases. */
    int token;
    uint64_t data_hash; /* once exported: of the data's start, which its steps overwrite first */
    uint64_t vacated_offset_bytes, vacated_bytes;
    uint64_t store_bytes; /* of the data's store, when the phase began */
    bool becomes_dynamic;
};

/* NULL unless a conversion is under way. Its volume has no spec, and no key opens it. */
const struct conversion *luks_conversion(const struct luks *luks);

/* The word for a mode in the header, which is also the verb: "reencrypt". */
const char *conversion_verb(enum conversion_mode mode);

/* Returns -ENOTSUP, with the command that finishes it. words are those of luks_set_words. */
int conversion_refuse(enum conversion_mode mode, const char *words, struct error *error);

/* "journal", "datashift-checksum" and so on. */
const char *conversion_resilience(enum conversion_guard guard, bool shifts);

/* Where and how the data from a position on is stored, before or after it is converted. */
struct volume_spec conversion_segment(const struct conversion *conversion, enum span_state state,
                                      uint64_t position, uint64_t bytes);

/* What the record's digest is made of: the keys, of which one may be null, and all that does not
 * change from step to step. So only a holder of the keys can start a conversion, or turn one into a
 * decryption (CVE-2021-4122). Returns NULL without memory. */
struct secret *conversion_witness(const struct conversion *conversion, const struct secret *old_key,
                                  const struct secret *new_key);
