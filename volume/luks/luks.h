/* LUKS headers: both versions are read and their keys changed, and new ones are version 2.
 *
 * The store holds the header at offset 0. Callers that write take the header lock first. Messages
 * do not name the store: the caller puts that in front. */
#pragma once

#include "base/error.h"
#include "base/secret.h"
#include "io/store.h"
#include "volume/luks/kdf.h"
#include "volume/spec.h"

#define LUKS_ANY_KEYSLOT (-1)
#define LUKS_MAX_KEYSLOTS 32
#define LUKS_MAX_TOKENS 32
#define LUKS_RECOVERY_TOKEN "systemd-recovery" /* only marks its keyslot as a recovery key's */
#define LUKS_MAX_FLAGS 32
#define LUKS_NAME_BYTES 33
#define LUKS_REASON_BYTES 160
#define LUKS_MAX_LABEL_BYTES 47
#define LUKS_DEFAULT_HEADER_BYTES (UINT64_C(16) * 1024 * 1024)

struct json_object;
struct luks;

enum luks_priority {
    LUKS_PRIORITY_IGNORE, /* tried only when asked for by number */
    LUKS_PRIORITY_NORMAL,
    LUKS_PRIORITY_PREFER,
};

struct luks_keyslot {
    bool opens_data; /* false for an unbound key, and for a record of reencryption */
    enum luks_priority priority;
    char type[LUKS_NAME_BYTES];
    struct kdf kdf;
    char cipher[VOLUME_CIPHER_NAME_BYTES];
    char stripe_hash[LUKS_NAME_BYTES];
    uint32_t cipher_key_bytes;
    uint32_t key_bytes; /* of the key inside */
    uint64_t offset_bytes;
    uint64_t area_bytes;
    char unsupported[LUKS_REASON_BYTES]; /* what is foreign about its structure, or empty */
};

struct luks_token {
    char type[64];
    uint32_t keyslots; /* bit i for keyslot i */
};

/* What a header says, whether or not we can open it. Texts are untrusted. */
struct luks_summary {
    unsigned version;
    char subsystem[LUKS_MAX_LABEL_BYTES + 2];
    struct volume_spec spec; /* of the first segment */
    uint32_t key_bytes;      /* 0 without a keyslot */
    size_t flag_count;
    char flags[LUKS_MAX_FLAGS][64];
};

struct luks_format_request {
    struct volume_spec spec; /* offset_bytes is 0 for a detached header, or past the header */
    const char *label;       /* may be null */
    int keyslot;
    struct kdf_request kdf;
};

/* Read and check a header; never writes. -EMEDIUMTYPE where there is none. */
int luks_read(struct luks **luks, struct store *store, struct error *error);
void luks_free(struct luks *luks);
DEFINE_RELEASE(struct luks *, luks_free);

/* What hints put after a verb to mean this volume; "IMAGE" until it is set. Borrows words. */
void luks_set_words(struct luks *luks, const char *words);

const char *luks_uuid(const struct luks *luks);
const char *luks_label(const struct luks *luks);
const struct luks_summary *luks_summary(const struct luks *luks);

/* The keyslot or token of that number, or NULL. */
const struct luks_keyslot *luks_keyslot(const struct luks *luks, int number);
const struct luks_token *luks_token(const struct luks *luks, int number);

/* All that a token holds; borrowed, and untrusted. */
struct json_object *luks_token_json(const struct luks *luks, int number);

/* How much of its store the header and the keyslots occupy. */
uint64_t luks_header_bytes(const struct luks *luks);

/* What is wrong with one of the two header copies, or NULL if both are sound. */
const char *luks_damage(const struct luks *luks);

/* Whether the store does not begin as a LUKS header does, and only the second copy was found. That
 * may be all that is left of a volume which something else has replaced. */
bool luks_start_is_foreign(const struct luks *luks);

/* Describe the data. Refuses by name what we cannot open, and, unless the header is detached, a
 * data area that overlaps it. */
int luks_volume_spec(const struct luks *luks, bool detached, struct volume_spec *spec,
                     struct error *error);

/* The set that holds a keyslot's number, from 0 to 31; or all of them for LUKS_ANY_KEYSLOT. */
static inline uint32_t luks_keyslot_set(int number)
{
    return number == LUKS_ANY_KEYSLOT ? UINT32_MAX : UINT32_C(1) << number;
}

/* Such a set in a message: "keyslot 0", or "keyslot 0, 3". */
struct luks_keyslots_text {
    char text[16 + 4 * LUKS_MAX_KEYSLOTS];
};
struct luks_keyslots_text luks_keyslots_text(uint32_t keyslots);

/* Fails as luks_unlock would if that keyslot, or with LUKS_ANY_KEYSLOT each, holds no key. */
int luks_check_keyslot(const struct luks *luks, int number, struct error *error);

/* Recover the volume key from one of a set of keyslots: by their priorities, unless the set names
 * only one. Returns the number of the keyslot that opened; or -EKEYREJECTED only if every candidate
 * was tried, -ENOMEM if one needs more memory than there is, or -ENOTSUP. */
int luks_unlock(const struct luks *luks, struct store *store, const struct secret *passphrase,
                uint32_t keyslots, struct secret **key, struct error *error);

/* Check a request without touching anything; -EINVAL names what is wrong with it. */
int luks_format_check(const struct luks_format_request *request, struct error *error);

/* Write a LUKS2 header of LUKS_DEFAULT_HEADER_BYTES with one keyslot, and flush. All that can fail
 * but the writes themselves comes before the first of them. */
int luks_format(struct store *store, const struct luks_format_request *request,
                const struct secret *key, const struct secret *passphrase, struct error *error);
