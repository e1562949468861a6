/* A verb of the command. Each has a file in this folder and a row in main.c; the rows of
 * daemon/options/options.c say which options it takes. */
#pragma once

#include "daemon/options/options.h"

struct verb {
    const char *name;     /* "serve", or two words: "key add" */
    const char *operands; /* "IMAGE [NAME]": the words outside brackets are required */
    const char *summary;  /* a command to the reader, without a capital or a full stop */
    const char *details;  /* a short paragraph or an example for its own --help; may be null */
    /* Returns 0, a negative errno with error filled in, or an exit status of its own. */
    int (*run)(const struct options *options, struct error *error);
};

/* Open and describe the image that the options name. */
static inline int verb_open_image(struct image **image, const struct options *options,
                                  enum image_access access, struct error *error)
{
    int result = image_open(image, &options->image, access, error);
    return result ?: options_check_mode(options, error) ?: image_describe(*image, error);
}

/* Open it, and only read its header. */
static inline int verb_open_header(struct image **image, const struct options *options,
                                   enum image_access access, struct error *error)
{
    return image_open(image, &options->image, access, error) ?: image_read_header(*image, error);
}

extern const struct verb verb_format, verb_serve, verb_open, verb_mount, verb_close, verb_status,
    verb_info, verb_key_add, verb_key_change, verb_key_remove, verb_key_list, verb_key_test,
    verb_header_backup, verb_header_restore, verb_import, verb_export, verb_grow, verb_check,
    verb_verify, verb_encrypt, verb_reencrypt, verb_decrypt, verb_enable, verb_disable,
    verb_service, verb_benchmark, verb_key_erase, verb_ls, verb_extract;
