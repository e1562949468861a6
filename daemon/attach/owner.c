#include "daemon/attach/owner.h"

#include "base/size.h"

struct owner owner_choose(const struct options *options)
{
    if (options->has_owner)
        return (struct owner){ options->owner_uid, options->owner_gid };
    const char *user = getenv("SUDO_UID"), *group = getenv("SUDO_GID");
    uint64_t uid, gid;
    if (geteuid() == 0 && user && group && number_parse(user, UINT32_MAX - 1, &uid) == 0 &&
        number_parse(group, UINT32_MAX - 1, &gid) == 0)
        return (struct owner){ uid, gid };
    return (struct owner){ geteuid(), getegid() };
}
