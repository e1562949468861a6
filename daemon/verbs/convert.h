/* What encrypt, reencrypt and decrypt share: opening the image, and running a conversion. */
#pragma once

#include "base/progress.h"
#include "daemon/verbs/verb.h"
#include "volume/cipher_spec.h"
#include "volume/convert/convert.h"

struct convert_task {
    struct convert_job job;
    const struct options *options;
    enum conversion_mode mode;
    struct image *image;
    int lock_fd;
    struct progress_bar bar;
    struct convert_plan plan; /* as it was last reported */
};

/* A verb's run function, given the part that is its own. */
typedef int convert_part(struct convert_task *task, struct error *error);
int convert_main(const struct options *options, enum conversion_mode mode, convert_part *verb,
                 struct error *error);

/* Whether --header names a file that is yet to be made. */
bool convert_header_is_new(const struct convert_task *task);

/* Open the image, or open it again, and point the job at it. A header that is yet to be made is
 * left out. The second also reads the header. */
int convert_open(struct convert_task *task, struct error *error);
int convert_open_volume(struct convert_task *task, struct error *error);

/* After the image's stores or its header have been replaced. */
void convert_refresh(struct convert_task *task);

/* For a volume with no conversion: describe it, and refuse one that cannot have any. */
int convert_check_volume(struct convert_task *task, struct error *error);

/* --cipher and --key-size, for a volume that is to get them. */
int convert_choose_cipher(const struct options *options, const char *usual,
                          struct cipher_spec *cipher, size_t *key_bytes, struct error *error);

/* Refuse a sparse image whose disk could not hold that many bytes of it. */
int convert_check_space(const struct convert_task *task, uint64_t bytes, struct error *error);

/* Make the file that --header names, of that size, and open the image with it. fill gets its store.
 */
typedef int header_filler(struct convert_task *task, struct store *store, void *context,
                          struct error *error);
int convert_make_header(struct convert_task *task, uint64_t bytes, header_filler *fill,
                        void *context, struct error *error);

/* Before asking: warn if the header's file, or the name of the disk, will not last. */
void convert_warn(const struct convert_task *task);

/* Hint at the command that carries on, with paths that hold anywhere. */
int convert_hint_again(const struct convert_task *task, struct error *error);

/* For a header that has a conversion: check that it is this verb's, get the keys, and finish it. */
int convert_resume(struct convert_task *task, struct error *error);

/* Get the job's keys with one of the functions of the volume code. */
typedef int convert_opener(struct convert_job *job, const struct secret *passphrase,
                           uint32_t keyslots, struct error *error);
int convert_ask(struct convert_task *task, convert_opener *opener, struct error *error);

/* Ask before trusting a run of cryptsetup's that keeps no account of its progress. */
int convert_confirm_unguarded(const struct convert_task *task, struct error *error);

/* Run the job to its end, with a progress bar. */
int convert_finish(struct convert_task *task, struct error *error);

/* Put "cannot encrypt IMAGE" before a failure's message. */
int convert_blame(const struct convert_task *task, int result, struct error *error);
