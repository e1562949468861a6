#include "daemon/verbs/resize.h"

#include "base/size.h"
#include "daemon/route/route.h"
#include "daemon/verbs/fsck.h"

struct resize_task {
    const struct filesystem *kind;
    bool zero_inodes;
};

static int refuse_damage(const struct record *record, struct error *error)
{
    return error_set(error, EUCLEAN,
                     "its filesystem is damaged" HINT "first run: nbdcrypt check %s --repair",
                     record->words);
}

static int prepare(void *context, const struct record *record, struct error *error)
{
    struct fsck_report *found = context;
    int result = fsck_identify(record, found, error);
    if (result < 0)
        return error_hint(error, "leave out --resize-filesystem to grow only the volume");
    const struct filesystem *kind = found->kind;
    if (!kind->enlarge[0])
        return error_set(error, ENOTSUP,
                         "nbdcrypt cannot enlarge %s" HINT "leave out --resize-filesystem; %s",
                         kind->type, kind->by_hand);
    if ((result = process_require(kind->enlarge[0], kind->package, error)) < 0)
        return result;
    if (!kind->is_ext && !route_of(record)->makes_block_device)
        return error_set(error, EPERM,
                         "%s grows only while it is mounted, and that takes root" HINT "use sudo",
                         kind->type);
    if ((result = fsck_examine_device(record, found, error)) < 0)
        return result;
    if (found->finding.verdict == VERDICT_DAMAGED)
        return refuse_damage(record, error);
    if (kind->is_ext) {
        result = filesystem_preen(record->device, error);
        return result == -EUCLEAN ? refuse_damage(record, error) : result;
    }
    if (filesystem_mount(kind, record, error) < 0)
        return error_hint(error, "run: nbdcrypt check %s", record->words);
    return 0;
}

int resize_prepare(const struct image *image, const struct filesystem **kind, struct error *error)
{
    struct fsck_report found = { 0 };
    int result = filesystem_attach(image, IMAGE_AS_DESCRIBED, "grow", prepare, &found, error);
    *kind = found.kind;
    return result;
}

static int enlarge(void *context, const struct record *record, struct error *error)
{
    const struct resize_task *task = context;
    const struct filesystem *kind = task->kind;
    int status = kind->is_ext ? 0 : filesystem_mount(kind, record, error);
    if (status < 0)
        return status;
    struct record_path root = record_path(record, RECORD_SCRATCH_MOUNT);
    /* resize2fs moves blocks without a journal. */
    struct tool_manner manner = {
        .setting = task->zero_inodes ? "RESIZE2FS_FORCE_ITABLE_INIT=1"
                                     : "RESIZE2FS_FORCE_LAZY_ITABLE_INIT=1",
        .must_finish = true,
    };
    struct helper_output output;
    status = filesystem_run_tool(kind->enlarge, kind->is_ext ? record->device : root.text, manner,
                                 &output, error);
    return status <= 0 ? status : process_blame(kind->enlarge[0], status, output, error);
}

int resize_run(const struct image *image, const struct filesystem *kind, struct error *error)
{
    struct resize_task task = { kind, filesystem_wants_zeroed_inodes(image) };
    return filesystem_attach(image, IMAGE_AS_DESCRIBED, "grow", enlarge, &task, error);
}
