#include "daemon/attach/closing.h"
#include "daemon/attach/registry.h"
#include "daemon/verb.h"

static int run(const struct options *options, struct error *error)
{
    auto_registry struct registry registry = { 0 };
    struct record *record;
    int result = registry_read(&registry, error);
    if (result < 0 ||
        (result = registry_select(&registry, options->operands[0], &record, error)) < 0)
        return result;
    return closing_run(record, options->force, error);
}

const struct verb verb_close = {
    .name = "close",
    .operands = "NAME|IMAGE|DIRECTORY",
    .summary = "Unmount, flush and detach a volume, and wipe its key",
    .details = "When it returns, the drive can be unplugged. A volume that is in use stays open,\n"
               "unless --force cuts its users off; that also gets rid of an unplugged drive.",
    .options = WITH(FORCE),
    .run = run,
};
