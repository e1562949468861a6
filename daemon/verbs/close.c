#include "daemon/attach/closing.h"
#include "daemon/attach/registry.h"
#include "daemon/system/report.h"
#include "daemon/verbs/verb.h"

#include <sys/stat.h>

/* Its socket was made when it was opened. */
static double opening_time(const struct record *record)
{
    struct stat status = { 0 };
    stat(record_path(record, RECORD_CONTROL).text, &status);
    return (double)status.st_mtim.tv_sec + (double)status.st_mtim.tv_nsec / 1e9;
}

static int later_first(const void *one, const void *other)
{
    double times[] = { opening_time(one), opening_time(other) };
    return (times[0] < times[1]) - (times[0] > times[1]);
}

/* A volume can only lie in one that was opened before it. */
static int close_all(bool force, struct error *error)
{
    auto_clear(registry_clear) struct registry registry = { 0 };
    int result = registry_read(&registry, error);
    if (result < 0)
        return result;
    if (registry.count > 0)
        qsort(registry.records, registry.count, sizeof *registry.records, later_first);
    for (size_t i = 0; i < registry.count; i++) {
        struct error failure = { 0 };
        if (closing_run(&registry.records[i], force, &failure) == 0)
            continue;
        if (result < 0)
            report_error(error);
        /* Lost data counts for more than a volume that is busy. */
        result = result == 0 || result == -EBUSY ? failure.result : result;
        *error = failure;
    }
    if (registry_hides_volumes())
        report_warning("the volumes that were opened with sudo stay open");
    return result;
}

static int run(const struct options *options, struct error *error)
{
    const char *name = options->operands[0];
    if (options->all == !!name)
        return error_set(error, EINVAL,
                         "close needs either NAME|IMAGE|DIRECTORY or --all" HINT
                         "nbdcrypt status lists the open volumes");
    return name ? closing_run_named(name, options->force, error) : close_all(options->force, error);
}

const struct verb verb_close = {
    .name = "close",
    .operands = "[NAME|IMAGE|DIRECTORY]",
    .summary = "unmount, flush and detach a volume, and wipe its key",
    .details = "When it returns, the drive can be unplugged. A volume that is in use stays open,\n"
               "unless --force cuts its users off; that also gets rid of an unplugged drive.",
    .run = run,
};
