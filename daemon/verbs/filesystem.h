/* The filesystems that we can make and look after, and running their tools on a volume. */
#pragma once

#include "daemon/attach/record.h"
#include "daemon/image/image.h"
#include "daemon/system/process.h"

enum ownership {
    OWNER_BY_MKFS,  /* mke2fs, which also works on the fuse route's file */
    OWNER_BY_CHOWN, /* in a mount made for the purpose */
    OWNER_BY_MOUNT, /* the filesystem stores none */
};

/* A program and its options, ending in NULL. All NULL where there is none that we trust. */
typedef const char *tool_words[5];

struct filesystem {
    const char *type;
    const char *package;
    bool is_ext;
    enum ownership ownership;
    const char *label_flag;
    size_t label_bytes;
    tool_words make;
    tool_words examine; /* writes nothing */
    tool_words repair;
    tool_words enlarge;      /* takes the device for ext, and a mount point for the others */
    const char *replay_sign; /* what examine prints of a journal that it has to ignore */
    const char *by_hand;     /* the way to do what it has no tool for */
};

/* NULL for a type that is not in the table. */
const struct filesystem *filesystem_named(const char *type);

/* Whether an ext filesystem in that image should have its inode tables zeroed. */
bool filesystem_wants_zeroed_inodes(const struct image *image);

typedef int filesystem_job(void *context, const struct record *record, struct error *error);

/* Attach an unlocked image, call job on another thread, and detach. Meanwhile the volume is named
 * after the verb. Returns 0 only if the job did, the device worked throughout, and all is on the
 * disk. Call it with no other threads running. */
int filesystem_attach(const struct image *image, enum image_use use, const char *verb,
                      filesystem_job *job, void *context, struct error *error);

/* For a job: mount the filesystem privately, on RECORD_SCRATCH_MOUNT. Detaching unmounts it. */
int filesystem_mount(const struct filesystem *kind, const struct record *record,
                     struct error *error);

struct tool_manner {
    const char *setting; /* "NAME=value" for its environment; may be null */
    bool must_finish;    /* Ctrl-C and a shutdown's signals do not reach it */
};

/* Run a tool on a path, in English, and answer no to what it asks. Returns its exit status, or a
 * failure if it did not run to its end. output gets the start of what it printed. */
int filesystem_run_tool(const tool_words words, const char *path, struct tool_manner manner,
                        struct helper_output *output, struct error *error);

/* The check of an ext filesystem that resize2fs insists on. It also replays a journal, which may
 * bring damage to light: -EUCLEAN. */
int filesystem_preen(const char *device, struct error *error);
