/* A failure, described where its cause is known and reported once by the caller at the top. */
#pragma once

#include <errno.h>

/* The errno of a failure also chooses the command's exit code:
 *
 *   1  EINVAL                              wrong usage
 *   2  EKEYREJECTED, EACCES, EPERM, EROFS  wrong key, or no permission
 *   3  ENOMEM                              out of memory
 *   5  EBUSY                               busy
 *   6  EBADMSG                             data failed its authentication
 *   4  any other; EMEDIUMTYPE for what is no volume, EUCLEAN for a damaged header and
 *      ENOTSUP for a feature that we refuse
 *
 * Both texts are one line without a full stop. They may hold users' text as it came: whoever
 * prints them escapes it. The structure also crosses sockets, to and from the processes of an
 * earlier release, so its layout is fixed. */
struct error {
    int result; /* the negative errno, of the last failure even if it was overcome */
    char message[1024];
    char hint[1024];
};
_Static_assert(sizeof(struct error) == 2052, "the layout is fixed");

/* In a format, ends the message and begins the hint, which names the next step. */
#define HINT "\n"

/* All of these return error->result, so that they can end a function, and never 0. Their arguments
 * may point into error. */

int error_set(struct error *error, int errnum, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* For a failed system or store call: the message gets ": " and the text of errnum, which may have
 * either sign. The system's EINVAL, and a zero, become EIO: they are not the user's mistake. */
int error_system(struct error *error, int errnum, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

int error_no_memory(struct error *error);

/* For a caller that knows more: replace the hint, put "prefix: " before the message, or count the
 * failure as another kind. */
int error_hint(struct error *error, const char *format, ...) __attribute__((format(printf, 2, 3)));
int error_prefix(struct error *error, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
int error_as(struct error *error, int errnum);

/* The exit code for a negative errno. */
int error_exit_code(int result);
