#include "base/memory.h"

#include "base/fd.h"
#include "base/size.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#define TEXT_BYTES 8192

struct cgroup_version {
    const char *marker; /* in /proc/self/cgroup, before the group's path */
    const char *root;
    const char *limit;
    const char *usage;
    const char *cache[2]; /* in memory.stat: counted as used, but given up on demand */
};

static const struct cgroup_version cgroup_versions[] = {
    { "0::", "/sys/fs/cgroup", "memory.max", "memory.current", { "active_file", "inactive_file" } },
    { ":memory:",
      "/sys/fs/cgroup/memory",
      "memory.limit_in_bytes",
      "memory.usage_in_bytes",
      { "total_active_file", "total_inactive_file" } },
};

static void bound_by(struct memory_room *room, uint64_t limit, uint64_t used, const char *bound)
{
    uint64_t left = limit - MIN(used, limit);
    if (left < room->bytes)
        *room = (struct memory_room){ left, bound };
}

/* The number on the line that starts with name, or fallback. */
static uint64_t field(const char *text, const char *name, uint64_t fallback)
{
    size_t length = strlen(name);
    for (const char *at = text; (at = strstr(at, name)); at += length)
        if ((at == text || at[-1] == '\n') && (at[length] == ':' || at[length] == ' '))
            return strtoull(at + length + 1, NULL, 10);
    return fallback;
}

static bool read_number(uint64_t *value, const char *root, const char *group, const char *file)
{
    char text[32];
    return file_read_text(text, sizeof text, "%s%s/%s", root, group, file) > 0 &&
           number_parse(text, UINT64_MAX, value) == 0;
}

static void bound_by_group(struct memory_room *room, const struct cgroup_version *version,
                           const char *group)
{
    uint64_t limit, used, cache = 0;
    char stat[TEXT_BYTES];
    if (!read_number(&limit, version->root, group, version->limit) ||
        !read_number(&used, version->root, group, version->usage))
        return;
    if (file_read_text(stat, sizeof stat, "%s%s/memory.stat", version->root, group) > 0)
        cache = field(stat, version->cache[0], 0) + field(stat, version->cache[1], 0);
    bound_by(room, limit, used - MIN(cache, used), "the control group's memory limit");
}

/* Every ancestor's limit applies. In a container only the last few of them are mounted, at the
 * root, which the walk also reaches. */
static void bound_by_cgroups(struct memory_room *room, const struct cgroup_version *version)
{
    char text[TEXT_BYTES];
    if (file_read_text(text, sizeof text, "/proc/self/cgroup") <= 0)
        return;
    char *group = strstr(text, version->marker);
    if (!group)
        return;
    group += strlen(version->marker);
    for (char *end = strchrnul(group, '\n'); end; end = strrchr(group, '/')) {
        *end = '\0';
        bound_by_group(room, version, group);
    }
}

static void bound_by_rlimit(struct memory_room *room, int resource, const char *usage,
                            const char *bound)
{
    struct rlimit limit;
    char status[TEXT_BYTES];
    if (getrlimit(resource, &limit) < 0 || limit.rlim_cur == RLIM_INFINITY)
        return;
    bool known = file_read_text(status, sizeof status, "/proc/self/status") > 0;
    bound_by(room, limit.rlim_cur, known ? field(status, usage, 0) * KIB : 0, bound);
}

struct memory_room memory_room(void)
{
    struct memory_room room = { SIZE_MAX / 2, "the address space" };
    char text[TEXT_BYTES];
    if (file_read_text(text, sizeof text, "/proc/meminfo") > 0)
        bound_by(&room, field(text, "MemAvailable", UINT64_MAX / KIB) * KIB, 0, "this machine");
    for (size_t i = 0; i < COUNT_OF(cgroup_versions); i++)
        bound_by_cgroups(&room, &cgroup_versions[i]);
    bound_by_rlimit(&room, RLIMIT_AS, "VmSize", "the memory limit (ulimit -v)");
    bound_by_rlimit(&room, RLIMIT_DATA, "VmData", "the memory limit (ulimit -d)");
    return room;
}

void memory_lock_if_flusher(void)
{
    const struct rlimit unlimited = { RLIM_INFINITY, RLIM_INFINITY };
    if (prctl(PR_GET_IO_FLUSHER, 0, 0, 0, 0) == 1 && setrlimit(RLIMIT_MEMLOCK, &unlimited) == 0)
        mlockall(MCL_CURRENT | MCL_FUTURE | MCL_ONFAULT);
}
