/* What libblkid knows about disks: names, partitions and contents. */
#pragma once

#include "base/error.h"
#include "io/store.h"

/* Whether image is UUID=, LABEL=, PARTUUID= or PARTLABEL=, and no file has that very name. */
bool probe_is_tag(const char *image);

/* The path that such a tag stands for, or else a copy of image; to free. */
int probe_resolve(const char *image, char **path, struct error *error);

/* Those below take the store's descriptor, or -1 if it has none. With one, probe_signatures needs
 * no store. */

/* Whether it has a partition table: 1, 0 or a negative errno. */
int probe_is_partitioned(struct store *store, int fd, struct error *error);

/* Find partition number (from 1). */
int probe_partition(struct store *store, int fd, uint32_t number, uint64_t *bytes, uint64_t *offset,
                    struct error *error);

#define PROBE_MAX_SIGNATURES 16

struct contents {
    char name[256]; /* "an ext4 filesystem labelled \"photos\""; empty if there is nothing */
    bool is_partitioned;
    bool is_luks;         /* and nothing else */
    uint32_t block_bytes; /* of a filesystem: the largest sector that it mounts on; 0 if unknown */
    size_t signature_count;
    struct {
        uint64_t offset; /* from the start of the range */
        size_t bytes;
    } signatures[PROBE_MAX_SIGNATURES];
};

/* Name what libblkid finds in a range of the store. */
int probe_signatures(struct store *store, int fd, uint64_t bytes, uint64_t offset,
                     struct contents *contents, struct error *error);

/* The same, and other data too: the name stays empty only if the whole range is blank. */
int probe_contents(struct store *store, int fd, uint64_t bytes, uint64_t offset,
                   struct contents *contents, struct error *error);
