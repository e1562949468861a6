#include "base/text.h"
#include "daemon/attach/closing.h"
#include "daemon/options/settings.h"
#include "daemon/route/route.h"
#include "daemon/system/foreground.h"
#include "daemon/system/process.h"
#include "daemon/system/report.h"
#include "daemon/verbs/attach.h"
#include "daemon/verbs/verb.h"

#include <sys/wait.h>

/* error names the users. */
static int cut_off(struct record *record, struct error *error)
{
    struct error forced;
    int result = closing_run(record, true, &forced);
    if (result == -EBUSY && record->supervised) {
        kill((pid_t)record->pid, SIGTERM); /* which it never refuses */
        result = closing_run(record, true, &forced);
    }
    if (result < 0) {
        *error = forced;
        return result;
    }
    error_prefix(error, "%s was closed by force", record->name);
    return error_hint(error,
                      "when the command ends, nothing that it started may still use the mount");
}

/* The supervisor is our child, so its end tells how the volume fared, whoever closed it. */
static int close_after_command(struct record *record, struct error *error)
{
    pid_t supervisor = (pid_t)record->pid;
    int status = process_peek(supervisor, WEXITED);
    record->supervised = status < 0;
    int result = status == 0 ? 0 : closing_run(record, false, error);
    if (result == -EBUSY)
        return cut_off(record, error);
    if (result < 0 || process_wait(supervisor, -1) == 0)
        return result;
    return error_set(error, EIO, "%s failed while the command ran" HINT "run: %snbdcrypt check %s",
                     record->name, process_sudo(), record->words);
}

static int run_command(struct record *record, const char *command, struct error *error)
{
    auto_clear(foreground_clear) struct foreground foreground = FOREGROUND_NONE;
    auto_free char *variable = text_format("mountpoint=%s", record->mount_point);
    int result = variable ? foreground_begin(&foreground, error) : error_no_memory(error);
    if (result == 0)
        result = foreground_start(&foreground, command, (const char *[]){ variable, NULL }, error);
    if (result == 0)
        result = foreground_wait(&foreground, -1);
    struct error unclosed;
    int closed = close_after_command(record, &unclosed);
    if (closed < 0)
        *error = unclosed;
    return closed ?: result;
}

static int run(const struct options *given, struct error *error)
{
    struct options options = *given;
    struct record record;
    if (settings_are_meant(options.image.name))
        return error_set(error, ENOENT,
                         "%s is a configured volume, and no image" HINT
                         "run: sudo nbdcrypt open %s",
                         options.image.name, options.image.name);
    options.attach.mounting.point = options.operands[1];
    int result = attach_in_background(&record, options, options.image.name, error);
    if (result < 0)
        return result;
    if (options.run)
        return run_command(&record, options.run, error);
    report_note("mounted %s on %s by the %s route (%s)", record.name, record.mount_point,
                record.route, route_of(&record)->description);
    if (!route_of(&record)->makes_block_device && !record.readonly)
        report_note("this route keeps no journal: close the volume before the power goes off");
    return 0;
}

const struct verb verb_mount = {
    .name = "mount",
    .operands = "IMAGE DIRECTORY",
    .summary = "open a volume and mount its filesystem",
    .details = "DIRECTORY is made if it is missing. Without root, ext2, ext3 and ext4 are mounted\n"
               "through FUSE. `nbdcrypt close DIRECTORY` undoes it all.\n"
               "Example: nbdcrypt mount disk.img disk --run 'cp -r notes \"$mountpoint\"'",
    .run = run,
};
