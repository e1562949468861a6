#include "daemon/attach/closing.h"
#include "daemon/verbs/verb.h"

static int run(const struct options *options, struct error *error)
{
    return closing_run_named(options->operands[0], options->force, error);
}

const struct verb verb_close = {
    .name = "close",
    .operands = "NAME|IMAGE|DIRECTORY",
    .summary = "unmount, flush and detach a volume, and wipe its key",
    .details = "When it returns, the drive can be unplugged. A volume that is in use stays open,\n"
               "unless --force cuts its users off; that also gets rid of an unplugged drive.",
    .run = run,
};
