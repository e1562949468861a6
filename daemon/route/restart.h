/* What every route does once nbdkit has exited. */
#pragma once

#include "daemon/route/route.h"

/* Start the next nbdkit, and count that; or return -ENOTRECOVERABLE. */
int restart_server(struct link *link, struct error *error);
