/* Shell commands for a hint, each of which needs the one before. */
#pragma once

#include "daemon/image/probe.h"

struct steps {
    char text[sizeof((struct error){ 0 }).hint];
};
void steps_add(struct steps *steps, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Put a loop device on a file or device, or on a part of it unless that is null. Returns the word
 * for that device. */
const char *steps_add_loop(struct steps *steps, const char *path, const struct partition *part,
                           bool readonly);

/* If contents are an LVM physical volume or a RAID member, make the devices in them appear, and
 * return what to call the one that is wanted; or else NULL. device is a word of the shell. */
const char *steps_add_assembly(struct steps *steps, const struct contents *contents,
                               const char *device);

/* Whether that would add anything. */
bool steps_can_assemble(const struct contents *contents);
