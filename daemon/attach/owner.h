/* Who a new filesystem belongs to, and the files of one that stores no owners. */
#pragma once

#include "daemon/options.h"

#include <sys/types.h>

struct owner {
    uid_t uid;
    gid_t gid;
};

/* The one in a service's configuration, or else the user behind sudo, or else the caller. */
struct owner owner_choose(const struct options *options);
