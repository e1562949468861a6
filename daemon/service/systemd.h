/* systemd's names for volumes, devices and mount points; and asking it to do things. */
#pragma once

#include "base/error.h"

#include <stdbool.h>
#include <sys/types.h>

#define UNIT_NAME_BYTES 256
#define UNIT_STOP_MINUTES 15 /* as TimeoutStopSec= in nbdcrypt@.service */

/* Use as unit_of_volume(name).text, within one expression, or keep the structure. */
struct unit_name {
    char text[UNIT_NAME_BYTES];
};

/* name has passed record_name_check, and so needs no escaping. */
struct unit_name unit_of_volume(const char *name);

/* The target that is active while the volume is open. */
struct unit_name unit_of_open_volume(const char *name);

/* The unit of a volume opened by hand. An earlier one of that name may not have ended yet. */
struct unit_name unit_of_scope(const char *name, pid_t supervisor);

/* As "systemd-escape --path --suffix=type". The text is empty where systemd has no plain name:
 * for a very long path, or one with "..". */
struct unit_name unit_of_path(const char *path, const char *type);

/* Whether image is a tag such as UUID=, or a path under /dev; if so, its device unit. */
bool unit_of_device(const char *image, struct unit_name *unit);

/* Whether a running systemd reads our configuration files; not so in a chroot or a container. */
bool systemctl_is_available(void);

/* systemctl does the asking, because it also relays a service's password prompt. unit may be null.
 * systemctl's complaints go to standard error, unless quiet. */
int systemctl(const char *command, const char *unit, bool quiet, struct error *error);

/* Copy what the unit has logged since a time of the wall clock to standard error. */
void systemctl_show_log(const char *unit, long long since_seconds);
