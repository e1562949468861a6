/* Suspending freezes nbdkit like any process, and a program that then waits for it cannot be
 * frozen. So the open volumes must be idle first. */
#pragma once

#include "base/error.h"

/* Pause the programs that use the caller's open volumes, and flush the volumes. The pause ends with
 * the calling process, which therefore stays alive through the sleep, even after a failure. Pausing
 * needs CAP_SYS_PTRACE. */
int sleep_prepare(struct error *error);
