/* Encrypting, reencrypting and decrypting a closed volume in place.
 *
 * A conversion is begun, and then run. After a failure or a power cut at any moment of either, the
 * stores hold the volume as it was, or say how to go on. Whatever succeeds is durable. Messages do
 * not name the stores. */
#pragma once

#include "volume/convert/plan.h"

struct convert_job {
    struct luks *luks;           /* borrowed, and kept up to date */
    struct store *data, *header; /* one and the same, unless the header is detached */
    struct secret *old_key, *new_key;
    unsigned thread_count; /* beside the caller's */
    size_t max_step_bytes; /* a multiple of 4096; two steps are in memory at a time */

    /* Each may be null. The last two may replace the job's stores. */
    int (*report)(struct convert_job *job, const struct convert_plan *plan,
                  struct error *error); /* before each step; a failure pauses the run */
    int (*lock_header)(struct convert_job *job, bool locked, struct error *error);
    int (*shorten_data)(struct convert_job *job, uint64_t bytes, struct error *error);
    int (*lengthen_header)(struct convert_job *job, uint64_t bytes, struct error *error);
};

/* Wipes the keys. */
void convert_job_clear(struct convert_job *job);

/* Takes the new key, and a blank store for a detached header; stage.h is for the other kind. Makes
 * *luks, which the job borrows. */
int convert_begin_encrypt(struct convert_job *job, struct luks **luks,
                          const struct luks_format_request *request,
                          const struct secret *passphrase, struct error *error);

/* The keyslots that are to open the new key. */
struct convert_heirs {
    const struct secret *passphrases[LUKS_MAX_KEYSLOTS]; /* null for one that is to go */
    struct kdf_request kdf; /* unless it has a type, the old keyslots fill it in */
};

/* Takes both keys. Of spec only the cipher and the sector size count. */
int convert_begin_reencrypt(struct convert_job *job, const struct volume_spec *spec,
                            const struct convert_heirs *heirs, struct error *error);

/* The data will take the header's place. So first copy the header into a blank store of
 * luks_backup_bytes, which then becomes the job's header. */
int convert_export_header(struct convert_job *job, struct store *copy, struct error *error);

/* Takes the old key, and a header that is detached or exported. */
int convert_begin_decrypt(struct convert_job *job, struct error *error);

/* For a conversion that is exported or running: set the job's keys from one passphrase, and check
 * any record's digest. keyslots is as for luks_unlock. */
int convert_unlock(struct convert_job *job, const struct secret *passphrase, uint32_t keyslots,
                   struct error *error);

/* After that: whether the data's start is in flight under a detached header, and is not as the run
 * can have left it. Then this is another disk, or it has been mounted since. Or a failure. */
int convert_has_other_start(struct convert_job *job, struct error *error);

/* Carry on to the end, from PHASE_RUNNING with the keys, or from PHASE_TIDYING without. */
int convert_run(struct convert_job *job, struct error *error);

/* Returns 0 if a conversion has changed nothing but the header. */
int convert_check_abandon(const struct convert_job *job, struct error *error);

/* As convert_unlock, but does without a new key that we have no means to open. */
int convert_unlock_old(struct convert_job *job, const struct secret *passphrase, uint32_t keyslots,
                       struct error *error);

/* After both of those: make it the volume that it was. */
int convert_abandon(struct convert_job *job, struct error *error);
