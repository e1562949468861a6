/* Carrying out whatever conversion a fuzzer's header records. */
#pragma once

#include "volume/luks/luks.h"

/* luks was read from image, which has HEADER_RIG_BYTES, and has a conversion. Abort if its plan
 * breaks a promise of plan.h. With thorough, also run and abandon it on copies of the image, with
 * the header attached and detached. The record's digest is not checked, so this is what a holder
 * of the keys could bring about. */
void conversion_rig_exercise(const struct luks *luks, const uint8_t *image, bool thorough);
