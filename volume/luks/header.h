/* A header in memory, of either version, and the parts that this folder's files share. */
#pragma once

#include "base/size.h"
#include "volume/luks/conversion.h"

#include <json-c/json.h>

#define LUKS_MAGIC "LUKS\xba\xbe"
#define LUKS_MAGIC_BYTES 6
#define LUKS_UUID_BYTES 40
#define LUKS_UNIT_BYTES 512 /* keyslots are encrypted in sectors of this size */
#define LUKS_STRIPES 4000
#define LUKS_MIN_DIGEST_BYTES 20
#define LUKS_MAX_DIGEST_BYTES 64
#define LUKS_MAX_DIGESTS 32
#define LUKS_MAX_KEYSLOTS_BYTES (128 * MIB)

#define LUKS1_KEYSLOTS 8
#define LUKS1_FIXED_BYTES 1024 /* the sectors before the earliest place for a keyslot */

#define LUKS2_BINARY_BYTES 4096 /* before the JSON, in each copy */
#define LUKS2_AREA_ALIGNMENT 4096
#define LUKS2_MIN_COPY_BYTES (16 * KIB)
#define LUKS2_MAX_COPY_BYTES (4 * MIB)

/* What tells the right volume key from a wrong one. */
struct luks_digest {
    struct kdf kdf;
    size_t value_bytes;
    uint8_t value[LUKS_MAX_DIGEST_BYTES];
    uint32_t keyslots; /* bit i for keyslot i */
    uint32_t segments;
};

/* All that is read from LUKS1's header or from LUKS2's JSON. */
struct luks_content {
    struct luks_summary summary;
    uint64_t header_bytes;
    char unsupported[LUKS_REASON_BYTES]; /* the first feature that we refuse, or empty */
    bool is_opaque; /* we cannot even tell where all of its data lies, or under which key */

    uint32_t keyslot_set; /* bit i for keyslot i; likewise for the others */
    uint32_t token_set;
    uint32_t digest_set;
    int data_digest;
    struct luks_keyslot keyslots[LUKS_MAX_KEYSLOTS];
    struct luks_token tokens[LUKS_MAX_TOKENS];
    struct luks_digest digests[LUKS_MAX_DIGESTS];
    struct conversion conversion;
};

struct luks {
    struct luks_content content;
    char uuid[LUKS_UUID_BYTES + 1];
    char label[LUKS_MAX_LABEL_BYTES + 2];
    const char *words; /* for hints; borrowed */

    /* The rest is for LUKS2. */
    struct json_object *json;
    uint8_t *copy; /* the one in force, as stored */
    size_t copy_bytes;
    int copy_index; /* 0 for the first, 1 for the second */
    uint64_t sequence;
    char damage[2 * LUKS_REASON_BYTES]; /* of the other copy, or empty */
    bool start_is_foreign;
    bool is_unwritten; /* made in memory: no store has either copy */
};

static inline uint32_t bit(int number)
{
    return UINT32_C(1) << number;
}

/* Copy a field of fixed size, which may lack its NUL, into text of at least one byte more. */
void luks_copy_text(char *text, const char *field, size_t field_bytes);

/* Say that the header is damaged, and how. Returns -EUCLEAN. */
#define damaged(error, ...) error_set(error, EUCLEAN, __VA_ARGS__)

/* luks1.c: start is the store's first LUKS2_BINARY_BYTES, padded with zeroes. Unused keyslots are
 * described too, since each has its fixed place; one that cannot be filled is unsupported. */
int luks1_parse(struct luks *luks, const uint8_t *start, struct error *error);

/* luks1.c: put an unused keyslot whose material is written into use; or take one out of use,
 * and forget its salt. Both flush, and update luks. */
int luks1_enable(struct luks *luks, struct store *store, int number, const struct kdf *kdf,
                 struct error *error);
int luks1_disable(struct luks *luks, struct store *store, int number, struct error *error);

/* metadata.c: check LUKS2's JSON, and fill in content. */
int luks2_parse_metadata(struct luks_content *content, struct json_object *json, size_t copy_bytes,
                         struct error *error);

/* unlock.c: luks_unlock for the key of any digest. */
int luks_unlock_digest(const struct luks *luks, struct store *store, int digest_number,
                       const struct secret *passphrase, uint32_t keyslots, struct secret **key,
                       struct error *error);

/* format.c: a new header of that size, in memory, and its one keyslot's material, to free. */
int luks_compose(struct luks **luks, uint8_t **material, const struct luks_format_request *request,
                 uint64_t header_bytes, const struct secret *key, const struct secret *passphrase,
                 struct error *error);
