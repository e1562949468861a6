/* What e2fsck cannot mend by itself in an ext filesystem on a volume. Nothing is changed unless its
 * checksums (metadata_csum, which mkfs.ext4 sets by default) prove that we have understood it. */
#pragma once

#include "base/error.h"

#include <stdbool.h>
#include <stdint.h>

enum ext_superblock {
    EXT_ABSENT, /* or beyond our help */
    EXT_WHOLE,
    EXT_TORN, /* its checksum is wrong, but what it describes is there */
    EXT_LOST, /* but what its first backup describes is there */
};

/* All but superblock are zero unless that is whole. */
struct ext_state {
    enum ext_superblock superblock;
    bool needs_replay; /* of its journal */
    bool is_unclean;   /* marked as in use, or as having errors */
    bool has_errors;   /* marked as having them */
    bool can_shrink;
    uint64_t bytes, free_bytes, group_bytes, min_group_bytes;
    uint32_t free_inodes, group_inodes;
};

/* Never writes. What cannot be read counts as absent. */
struct ext_state ext_inspect(const char *device);

/* Put a torn or lost superblock right, and zero the inodes that are noise. e2fsck must follow. */
int ext_prepare_repair(const char *device, struct error *error);
