/* A unit of its own for a volume that root opens by hand. systemd freezes a login session before
 * the kernel syncs for sleep, gives it 90 seconds at shutdown, and may end it at logout. */
#pragma once

#include "daemon/image/image.h"

/* Move the calling process, and so the children that it starts later, into nbdcrypt-NAME-PID.scope.
 * Stopping that unit sends SIGTERM to this process alone. Does nothing without root or without
 * systemd, and warns if systemd refuses. */
void scope_enter(const char *name, const struct image *image);

/* Whether systemd runs the caller to mount something. Nobody is then at a terminal, and that unit
 * serves in place of a scope. */
bool scope_is_mount_unit(void);
