#include "daemon/verbs/fsck.h"

#include "base/size.h"
#include "base/text.h"
#include "daemon/image/probe.h"
#include "daemon/mount/inside.h"
#include "daemon/route/route.h"
#include "daemon/verbs/ext.h"

#include <string.h>

/* The bits of an exit status by which every fsck tells of errors, and not of its own trouble. */
#define FOUND_ERRORS 7

int fsck_identify(const struct record *record, struct fsck_report *report, struct error *error)
{
    struct identity found;
    int result = probe_identify(record->device, &found);
    if (result < 0)
        return error_system(error, result == -EBADMSG ? -EIO : result, "cannot tell what it holds");
    /* libblkid passes over a superblock whose checksum is wrong. A backup may be all that is left
     * of a filesystem that something else has replaced. */
    enum ext_superblock ext = ext_inspect(record->device).superblock;
    bool is_hidden = ext == EXT_TORN || (ext == EXT_LOST && !found.is_partitioned);
    TEXT_COPY(report->type, !found.type[0] && is_hidden ? "ext4" : found.type);
    if ((report->kind = filesystem_named(report->type)))
        return 0;
    bool is_known = report->type[0] || found.is_partitioned;
    if (inside_name(record, error))
        return error_set(error, is_known ? ENOTSUP : EMEDIUMTYPE,
                         "what it holds is not a filesystem: %s" HINT
                         "run: nbdcrypt open %s; then follow its hint to the filesystem, if there "
                         "is one, and use that one's own fsck",
                         error->message, record->words);
    if (is_known)
        return error_set(error, ENOTSUP,
                         "it holds %s, for which nbdcrypt knows no tools" HINT
                         "run: nbdcrypt open %s; then use its own on the path that it prints",
                         report->type[0] ? report->type : "a partition table", record->words);
    return error_set(error, EMEDIUMTYPE,
                     "it holds no filesystem that can be recognised" HINT
                     "if it had one, run: nbdcrypt open %s; then try that filesystem's fsck on the "
                     "path that it prints",
                     record->words);
}

static int conclude(struct fsck_report *report, enum verdict verdict, const char *detail)
{
    struct finding *finding = &report->finding;
    finding->verdict = verdict;
    finding->about.result = verdict == VERDICT_DAMAGED ? -EUCLEAN : 0;
    snprintf(finding->about.message, sizeof finding->about.message, "%s%s", report->type, detail);
    return 0;
}

/* An fsck that may not replay the journal sees half-made changes, and takes them for damage. */
static int await_replay(struct fsck_report *report)
{
    report->output.text[0] = '\0';
    return conclude(report, VERDICT_UNCLEAN,
                    " has a journal to replay, which is no damage; it cannot be checked until a "
                    "mount has done that");
}

int fsck_examine_device(const struct record *record, struct fsck_report *report,
                        struct error *error)
{
    const struct filesystem *kind = report->kind;
    int result = process_require(kind->examine[0], kind->package, error);
    if (result < 0)
        return result;
    struct ext_state ext = kind->is_ext ? ext_inspect(record->device) : (struct ext_state){ 0 };
    if (ext.superblock == EXT_TORN)
        return conclude(report, VERDICT_DAMAGED, " has a torn superblock");
    if (ext.superblock == EXT_LOST)
        return conclude(report, VERDICT_DAMAGED, " has lost its superblock, but has a backup");
    if (ext.needs_replay && ext.has_errors)
        return conclude(report, VERDICT_DAMAGED, " is marked as having errors");
    if (ext.needs_replay)
        return await_replay(report);

    const char *said = report->output.text;
    int status = filesystem_run_tool(kind->examine, record->device, (struct tool_manner){ 0 },
                                     &report->output, error);
    if (status < 0)
        return status;
    if (kind->replay_sign && strstr(said, kind->replay_sign))
        return await_replay(report);
    if (status == 0 && ext.is_unclean)
        return conclude(report, VERDICT_UNCLEAN, " has no errors, but is not marked as clean");
    if (status == 0)
        return conclude(report, VERDICT_SOUND, "");
    if ((status & FOUND_ERRORS) && !strstr(said, "Get a newer version of e2fsck"))
        return conclude(report, VERDICT_DAMAGED, " has errors");
    result = process_blame(kind->examine[0], status, report->output, error);
    if (kind->is_ext || route_of(record)->makes_block_device)
        return result;
    return error_hint(error, "it may need a block device: use sudo");
}

static int examine(void *report, const struct record *record, struct error *error)
{
    return fsck_identify(record, report, error) ?: fsck_examine_device(record, report, error);
}

void fsck_examine(const struct image *image, struct fsck_report *report)
{
    struct error error = { 0 };
    *report = (struct fsck_report){ 0 };
    if (filesystem_attach(image, IMAGE_READONLY, "check", examine, report, &error) < 0)
        report->finding = (struct finding){ VERDICT_NOT_CHECKED, error };
}

bool fsck_can_repair(const struct fsck_report *report)
{
    enum verdict verdict = report->finding.verdict;
    /* Only the kernel replays the journals of the others. */
    return (verdict == VERDICT_DAMAGED && report->kind->repair[0]) ||
           (verdict == VERDICT_UNCLEAN && report->kind->is_ext);
}

struct repair_task {
    const struct filesystem *kind;
    struct helper_output *output;
};

static int repair(void *context, const struct record *record, struct error *error)
{
    const struct repair_task *task = context;
    int result = task->kind->is_ext ? ext_prepare_repair(record->device, error) : 0;
    if (result == 0)
        result = filesystem_run_tool(task->kind->repair, record->device, (struct tool_manner){ 0 },
                                     task->output, error);
    return MIN(result, 0);
}

int fsck_repair(const struct image *image, const struct filesystem *kind,
                struct helper_output *output, struct error *error)
{
    struct repair_task task = { kind, output };
    return filesystem_attach(image, IMAGE_AS_DESCRIBED, "check", repair, &task, error);
}
