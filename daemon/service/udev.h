/* The answer to our udev rule, which hides a drive from the desktop's own passphrase prompt. */
#pragma once

#include <stdbool.h>

/* Whether a service or an fstab line opens, unasked, the drive that udev describes in the
 * environment. Goes by its names alone, and never touches it. */
bool udev_drive_is_ours(void);
