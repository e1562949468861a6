/* The IMAGE operand: found, opened, locked and understood. */
#pragma once

#include "daemon/image/place.h"
#include "volume/luks/luks.h"
#include "volume/volume.h"

/* How the data is encrypted, where no header says: in plain mode, and for format. */
struct encryption {
    const char *cipher;
    uint32_t key_bits;
    uint32_t sector_bytes;
    uint64_t offset_sectors; /* of 512 bytes, like skip_sectors */
    uint64_t skip_sectors;
    bool iv_large_sectors;
};

/* Texts are borrowed, and all but the name may be null. */
struct image_request {
    const char *name; /* a path, a tag such as UUID=, or an address */
    uint32_t partition;
    const char *header; /* a detached one */
    const char *type;
    struct encryption encryption;
    bool readonly;
    bool allow_discards;
    const char *draft; /* where to find a file that has no name yet; likewise for the header */
    const char *header_draft;
};

bool image_request_is_plain(const struct image_request *request);

enum image_access {
    IMAGE_INSPECT, /* reads the header; works on an open volume */
    IMAGE_HEADER,  /* changes the header, under cryptsetup's header lock; works on an open one */
    IMAGE_READ,    /* reads data; excludes writers */
    IMAGE_WRITE,   /* writes data; excludes everyone else */
    IMAGE_RESHAPE, /* changes data and header: IMAGE_WRITE and IMAGE_HEADER together */
};

/* Others read its members; only the functions below and key_unlock change them. */
struct image {
    struct image_request request;
    enum image_access access;
    char *words; /* for hints: "/dev/sda --partition 2 --header FILE", quoted for a shell */

    struct place data;
    struct place *header; /* data, or detached */
    struct place detached;
    bool is_detached;
    int header_lock_fd;

    struct luks *luks;       /* once the header is read; null in plain mode */
    struct volume_spec spec; /* once it is described; offsets count in data.store */
    struct secret *key;      /* once it is unlocked */
    int keyslot;             /* the one that opened */
};

/* An image's words, to free; NULL without memory. partition may be 0, and header null. */
char *image_words(const char *name, uint32_t partition, const char *header);

int image_open(struct image **opened, const struct image_request *request, enum image_access access,
               struct error *error);

/* Wipes the key and drops the locks. */
void image_free(struct image *image);
DEFINE_RELEASE(struct image *, image_free);

/* Read the LUKS header, or read it again. The second adds no name or advice to a failure. */
int image_read_header(struct image *image, struct error *error);
int image_try_header(struct image *image, struct error *error);

/* Let go of the header's lock; and take it again for a change. The second reads the header anew,
 * and hands over the one that was read before. */
void image_unlock_header(struct image *image);
int image_lock_header(struct image *image, struct luks **before, struct error *error);

/* Read the header, unless in plain mode, and work out the spec. Refuses what cannot be opened, and
 * a writable data area that lies over a header, before anyone is asked for a key. The second
 * does not warn of a damaged copy of the header. */
int image_describe(struct image *image, struct error *error);
int image_describe_quietly(struct image *image, struct error *error);

/* In place of describing and unlocking, for a volume that the caller has just made. */
int image_adopt(struct image *image, const struct volume_spec *spec, const struct secret *key,
                struct error *error);

/* How much plaintext the image has room for under that spec; 0 if that is unknown. */
uint64_t image_usable_bytes(const struct image *image, const struct volume_spec *spec);

/* The volume of an unlocked image, in this process. */
enum image_use {
    IMAGE_AS_DESCRIBED,
    IMAGE_READONLY,
    IMAGE_SALVAGE, /* read-only, and even if that leaves doubts */
};
int image_open_volume(const struct image *image, enum image_use use, struct volume **volume,
                      struct error *error);
