/* A key that another program prints. */
#pragma once

#include "base/clock.h"
#include "base/error.h"
#include "base/secret.h"

#define KEY_PROGRAM_PATIENT_SECONDS 90 /* at boot the network or the TPM may not be there yet */

struct key_program {
    const char *const *argv;
    const char *what;  /* names it in messages */
    const char *input; /* no secret; may be null */
    bool is_quoted;    /* its complaints become the message, and do not reach the terminal raw */
};

/* Take its standard output byte for byte. Returns -ENOKEY if it fails or prints nothing, and
 * -ETIMEDOUT at the deadline, when it is killed with its children. */
int key_program_run(const struct key_program *program, const struct deadline *deadline,
                    struct secret **key, struct error *error);

/* How many seconds to wait after so many failed runs; or 0 if that leaves no time for another. */
unsigned key_program_pause(unsigned runs, const struct deadline *deadline);
