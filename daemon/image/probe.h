/* What libblkid knows about disks: names, partitions and contents. */
#pragma once

#include "base/tag.h"
#include "daemon/image/place.h"

/* Where open volumes have their devices. */
#define DEVICE_DIRECTORY "/dev/nbdcrypt"

/* Whether image is UUID=, LABEL=, PARTUUID= or PARTLABEL=, and no file has that very name. */
bool probe_is_tag(const char *image);

/* Which tag text is, and its value without quotes, to free; or TAG_NONE. */
enum tag probe_parse_tag(const char *text, char **value);

/* The path that such a tag stands for, or else a copy of image; to free. */
int probe_resolve(const char *image, char **path, struct error *error);

/* A disk's sector size; 512 for all else. */
uint32_t probe_sector_bytes(const struct place *place);

#define PROBE_MAX_PARTITIONS 256

/* Those that can hold data. They may reach past the end of the place. */
struct partitions {
    size_t count;
    struct partition {
        uint32_t number; /* from 1 */
        uint64_t offset;
        uint64_t bytes;
    } list[PROBE_MAX_PARTITIONS];
};

/* Read a place's table as one for that sector size. Returns -ENXIO if it has none. */
int probe_partitions(const struct place *place, uint32_t sector_bytes,
                     struct partitions *partitions, struct error *error);

#define PROBE_MAX_SIGNATURES 16

struct contents {
    char name[256]; /* "an ext4 filesystem labelled \"photos\""; empty if there is nothing */
    char type[32];  /* "ext4", or "gpt" */
    bool is_filesystem;
    bool is_partitioned;
    bool is_mixed;        /* there is a filesystem of another type as well */
    bool is_luks;         /* and nothing else */
    uint32_t block_bytes; /* of a filesystem: the largest sector that it mounts on; 0 if unknown */
    size_t signature_count;
    struct {
        uint64_t offset; /* from the start of the place */
        size_t bytes;
    } signatures[PROBE_MAX_SIGNATURES];
};

/* Name what libblkid finds in a place. Of a file or disk it needs only fd, offset and bytes. */
int probe_signatures(const struct place *place, struct contents *contents, struct error *error);

/* The same, and other data too: the name stays empty only if all of it is blank. */
int probe_contents(const struct place *place, struct contents *contents, struct error *error);

/* What the first signature on a file or disk says. Texts are empty where it says nothing. */
struct identity {
    char type[32];
    bool is_filesystem;
    bool is_partitioned;
    uint32_t block_bytes; /* as in struct contents */
    char tags[TAG_NONE][160];
};

/* Returns 0, -EBADMSG if it opens but cannot be read, or another negative errno. */
int probe_identify(const char *path, struct identity *identity);
