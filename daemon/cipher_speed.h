/* Timing ciphers on one core, through the calls that a served volume makes. */
#pragma once

#include "volume/cipher_spec.h"

struct cipher_speed {
    struct cipher_spec cipher; /* set by the caller */
    const char *simd_kernel;
    double encrypt_mb_s;
    double decrypt_mb_s;
};

/* The ciphers take turns, so that a slow spell of the machine hits them alike. Each rate is all
 * the bytes over all the time. */
int cipher_speed_measure(struct cipher_speed *speeds, size_t count, uint32_t sector_bytes,
                         struct error *error);
