/* The command line: one table of options, of which each verb accepts some. */
#pragma once

#include "base/error.h"
#include "volume/luks/luks.h"

#include <stdio.h>
#include <sys/types.h>

enum option_id {
    OPTION_SIZE,
    OPTION_FILESYSTEM,
    OPTION_AUTHENTICATED,
    OPTION_SOCKET,
    OPTION_RUN,
    OPTION_FROM,
    OPTION_TO,
    OPTION_SALVAGE,
    OPTION_ROUTE,
    OPTION_OPTIONS,
    OPTION_MOUNT,
    OPTION_KEY_FILE,
    OPTION_NEW_KEY_FILE,
    OPTION_KEY_COMMAND,
    OPTION_KEY_CREDENTIAL,
    OPTION_KEY_SLOT,
    OPTION_READONLY,
    OPTION_ALLOW_DISCARDS,
    OPTION_DIRECT,
    OPTION_ENGINE,
    OPTION_HEADER,
    OPTION_PARTITION,
    OPTION_LABEL,
    OPTION_TYPE,
    OPTION_CIPHER,
    OPTION_KEY_SIZE,
    OPTION_SECTOR_SIZE,
    OPTION_OFFSET,
    OPTION_SKIP,
    OPTION_IV_LARGE_SECTORS,
    OPTION_PBKDF,
    OPTION_PBKDF_MEMORY,
    OPTION_PBKDF_PARALLEL,
    OPTION_PBKDF_FORCE_ITERATIONS,
    OPTION_ITER_TIME,
    OPTION_HASH,
    OPTION_CHECK,
    OPTION_SLEEP,
    OPTION_CLEAR,
    OPTION_GENERATE,
    OPTION_FORCE,
    OPTION_JSON,
    OPTION_COUNT,
};

/* Sets of options, for a verb's row. */
#define WITH(name) (UINT64_C(1) << OPTION_##name)
#define WITH_PLACE (WITH(HEADER) | WITH(PARTITION))
#define WITH_KEY (WITH(KEY_FILE) | WITH(KEY_SLOT))
#define WITH_PLAIN                                                                                 \
    (WITH(TYPE) | WITH(CIPHER) | WITH(KEY_SIZE) | WITH(SECTOR_SIZE) | WITH(OFFSET) | WITH(SKIP) |  \
     WITH(IV_LARGE_SECTORS))
#define WITH_VOLUME (WITH_PLACE | WITH_KEY | WITH_PLAIN)
#define WITH_SERVER (WITH(READONLY) | WITH(ALLOW_DISCARDS) | WITH(DIRECT) | WITH(ENGINE))
#define WITH_KDF                                                                                   \
    (WITH(PBKDF) | WITH(PBKDF_MEMORY) | WITH(PBKDF_PARALLEL) | WITH(PBKDF_FORCE_ITERATIONS) |      \
     WITH(ITER_TIME) | WITH(HASH))

#define OPTIONS_MAX_OPERANDS 2

/* Texts are borrowed. What was not given is null, zero or false, except key_slot. */
struct options {
    const char *operands[OPTIONS_MAX_OPERANDS];
    uint64_t given; /* a set, as above */

    uint64_t size_bytes;
    const char *filesystem;
    bool authenticated;
    const char *socket;
    const char *run;
    const char *from;
    const char *to;
    bool salvage;
    const char *route;
    const char *mount_options;
    const char *mount_point;
    bool has_owner; /* only a service's configuration names one */
    uid_t owner_uid;
    gid_t owner_gid;

    const char *key_file;
    const char *new_key_file;
    const char *key_command;
    const char *key_credential;
    int key_slot; /* LUKS_ANY_KEYSLOT unless given */

    bool readonly;
    bool allow_discards;
    bool direct;
    const char *engine;

    const char *header;
    uint32_t partition;
    const char *label;

    const char *type;
    const char *cipher;
    uint32_t key_bits;
    uint32_t sector_bytes;
    uint64_t offset_sectors; /* of 512 bytes, like skip_sectors */
    uint64_t skip_sectors;
    bool iv_large_sectors;

    struct kdf_request kdf;
    bool check;
    bool sleep;
    bool clear;
    const char *generate;
    bool force;
    bool json;
};

#define OPTIONS_NONE ((struct options){ .key_slot = LUKS_ANY_KEYSLOT })

/* An option's name without its dashes. */
const char *option_name(enum option_id id);
bool option_takes_value(enum option_id id);

/* Check a value and store it, as the command line does. An option without a value ignores it. */
int option_set(struct options *options, enum option_id id, const char *value, struct error *error);

/* Whether --type plain was given. */
bool options_mean_plain(const struct options *options);

/* Describe the options in the set, a line each. */
void options_print_help(FILE *stream, uint64_t set);
