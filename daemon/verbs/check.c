/* Each part is examined without writing. A repair comes after that, and is examined the same way.
 */
#include "base/size.h"
#include "base/text.h"
#include "daemon/image/copy.h"
#include "daemon/key/unlock.h"
#include "daemon/system/report.h"
#include "daemon/system/terminal.h"
#include "daemon/verbs/fsck.h"
#include "daemon/verbs/verb.h"
#include "volume/luks/backup.h"
#include "volume/luks/change.h"

#include <string.h>

#define MAX_REPAIRS 3 /* what one run of an fsck mends can uncover more */
#define MAX_QUOTED_LINES 16

static const struct {
    const char *json, *text;
} verdict_names[] = {
    [VERDICT_NOT_CHECKED] = { "not_checked", "not checked" },
    [VERDICT_SOUND] = { "sound", "sound" },
    [VERDICT_REPAIRED] = { "repaired", "repaired" },
    [VERDICT_UNCLEAN] = { "unclean", "not closed properly" },
    [VERDICT_DAMAGED] = { "damaged", "damaged" },
};

struct check_task {
    const struct options *options;
    struct image *image;
    struct finding header, sectors;
    struct damage damage;
    struct fsck_report filesystem;
    struct helper_output repairs; /* what the repairing fsck said */
};

static struct finding harmless(enum verdict verdict, const char *detail)
{
    struct finding finding = { .verdict = verdict };
    TEXT_COPY(finding.about.message, detail);
    return finding;
}

static struct finding examine_header(const struct image *image)
{
    if (!image->luks)
        return harmless(VERDICT_NOT_CHECKED, "plain mode has none");
    struct finding finding = { .verdict = VERDICT_DAMAGED };
    const char *damage = luks_damage(image->luks);
    uint32_t erased =
        luks_survey_keys((struct luks_image){ image->luks, image->header->store }).erased;
    if (erased)
        error_set(&finding.about, EUCLEAN,
                  "%s%spart of %s has been erased" HINT
                  "restore a backup of the header, or run: nbdcrypt key remove %s --key-slot %d",
                  damage ?: "", damage ? "; " : "", luks_keyslots_text(erased).text, image->words,
                  __builtin_ctz(erased));
    else if (damage)
        error_set(&finding.about, EUCLEAN, "%s", damage);
    else
        finding.verdict = VERDICT_SOUND;
    return finding;
}

static struct finding examine_sectors(const struct image *image, struct damage *damage)
{
    struct finding finding = { .verdict = VERDICT_NOT_CHECKED };
    /* Opening it also tells whether a header that denies authentication is lying. */
    auto_release(volume_free) struct volume *volume = NULL;
    if (image_open_volume(image, IMAGE_SALVAGE, &volume, &finding.about) < 0)
        return finding;
    if (!volume_spec_is_authenticated(&image->spec))
        return harmless(VERDICT_NOT_CHECKED, "the volume is not authenticated");
    if (copy_out(volume, image->spec.sector_bytes, -1, NULL, damage, &finding.about) < 0)
        return finding;
    if (!damage_found(damage))
        return harmless(VERDICT_SOUND, "");
    finding.verdict = VERDICT_DAMAGED;
    if (damage->bytes == 0)
        error_set(&finding.about, EBADMSG, "all passed, but part of the image is unreadable");
    else
        error_set(&finding.about, EBADMSG, "%s failed", size_text(damage->bytes).text);
    error_hint(&finding.about,
               "no filesystem is repaired over damaged sectors, since fsck would discard whatever "
               "it cannot read; nbdcrypt export --salvage copies out the rest, and writing a "
               "damaged sector whole heals it");
    return finding;
}

static void print_finding(const struct check_task *task, const char *part,
                          const struct finding *finding)
{
    const char *detail = finding->about.message;
    if (!task->options->json)
        report_field(part, "%s%s%s", verdict_names[finding->verdict].text, detail[0] ? ": " : "",
                     detail);
}

static void quote(const struct check_task *task, struct helper_output output, size_t max_lines)
{
    char *rest = task->options->json ? NULL : output.text;
    bool is_cut = strlen(output.text) == sizeof output.text - 1;
    for (const char *line; max_lines > 0 && (line = strsep(&rest, "\n"));)
        if (line[0]) {
            report_to(stdout, "    ", "%s", line);
            max_lines--;
        }
    if (!task->options->json && (is_cut || (rest && rest[strspn(rest, "\n")])))
        report_line("    ...");
}

static void print_filesystem(const struct check_task *task)
{
    print_finding(task, "filesystem", &task->filesystem.finding);
    if (task->filesystem.finding.verdict == VERDICT_DAMAGED)
        quote(task, task->filesystem.output, MAX_QUOTED_LINES);
}

static void examine(struct check_task *task)
{
    task->header = examine_header(task->image);
    print_finding(task, "header", &task->header);
    task->sectors = examine_sectors(task->image, &task->damage);
    print_finding(task, "sectors", &task->sectors);
    if (!task->options->json)
        damage_print(&task->damage, stdout, "    ");
    fsck_examine(task->image, &task->filesystem);
    print_filesystem(task);
}

static bool can_repair_header(const struct check_task *task)
{
    return task->image->luks && luks_damage(task->image->luks);
}

static bool can_repair_filesystem(const struct check_task *task)
{
    return task->sectors.about.result == 0 && fsck_can_repair(&task->filesystem);
}

/* Any change writes both copies, the sound one last; this one changes nothing else. A detached
 * header is opened for writing only now, since it may well be a read-only backup. */
static int rewrite_header(struct image *image, struct error *error)
{
    auto_release(image_free) struct image *reopened = NULL;
    auto_release(luks_free) struct luks *before = NULL;
    struct image_request request = { .name = image->request.header };
    int result = image->is_detached ? image_open(&reopened, &request, IMAGE_HEADER, error)
                                          ?: image_read_header(reopened, error)
                                    : image_lock_header(image, &before, error);
    if (result < 0)
        return result;
    struct image *writer = reopened ?: image;
    if (!luks_same_volume(before ?: image->luks, writer->luks))
        return error_set(error, EBUSY, "it has been replaced meanwhile" HINT "check it again");
    return luks_set_area_bytes(writer->luks, writer->header->store,
                               luks_summary(writer->luks)->spec.area_bytes, error);
}

static int repair_header(struct check_task *task, struct error *error)
{
    struct image *image = task->image;
    int result = rewrite_header(image, error) ?: image_read_header(image, error);
    image_unlock_header(image);
    if (result < 0)
        return error_prefix(error, "cannot repair the header of %s", image->data.name);
    task->header = examine_header(image);
    if (task->header.verdict == VERDICT_SOUND)
        task->header.verdict = VERDICT_REPAIRED;
    print_finding(task, "header", &task->header);
    return 0;
}

static int repair_filesystem(struct check_task *task, struct error *error)
{
    struct fsck_report *report = &task->filesystem;
    for (int round = 0; round < MAX_REPAIRS && fsck_can_repair(report); round++) {
        struct helper_output output = { "" };
        int result = fsck_repair(task->image, report->kind, &output, error);
        quote(task, output, SIZE_MAX);
        text_append(task->repairs.text, sizeof task->repairs.text, "%s", output.text);
        if (result < 0) {
            report->finding = harmless(VERDICT_NOT_CHECKED, "its repair did not finish");
            error_hint(error, "%sto go on, run: nbdcrypt check %s --repair",
                       result == -ENOSPC ? "free some space; then, " : "", task->image->words);
            return error_prefix(error, "cannot repair the filesystem in %s",
                                task->image->data.name);
        }
        fsck_examine(task->image, report);
    }
    if (report->finding.verdict == VERDICT_SOUND)
        report->finding.verdict = VERDICT_REPAIRED;
    if (report->finding.verdict == VERDICT_DAMAGED)
        error_hint(&report->finding.about,
                   "%s cannot mend it unaided; mount it with --readonly and copy the files out",
                   report->kind->repair[0]);
    print_filesystem(task);
    return 0;
}

static int repair(struct check_task *task, struct error *error)
{
    bool header = can_repair_header(task), filesystem = can_repair_filesystem(task);
    if (!header && !filesystem)
        return 0;
    int result = terminal_confirm(
        task->options->force, error, "repairing %s would %s%s%s", task->image->data.name,
        header ? "rewrite its header from the sound copy" : "",
        header && filesystem ? ", and " : "",
        filesystem ? "let fsck change its filesystem, and remove what is beyond repair" : "");
    if (result == 0 && header)
        result = repair_header(task, error);
    return result == 0 && filesystem ? repair_filesystem(task, error) : result;
}

static struct json_object *add_finding(struct json_object *report, const char *part,
                                       const struct finding *finding)
{
    struct json_object *object = json_add_object(report, part);
    json_add_text(object, "state", verdict_names[finding->verdict].json);
    json_add_text(object, "detail", finding->about.message[0] ? finding->about.message : NULL);
    return object;
}

static int print_json(const struct check_task *task, struct error *error)
{
    const struct fsck_report *found = &task->filesystem;
    auto_release(json_object_put) struct json_object *report = json_object_new_object();
    add_finding(report, "header", &task->header);
    damage_add_json(&task->damage, add_finding(report, "sectors", &task->sectors));
    struct json_object *filesystem = add_finding(report, "filesystem", &found->finding);
    json_add_text(filesystem, "type", found->type[0] ? found->type : NULL);
    json_add_text(filesystem, "output", found->output.text);
    json_add_text(filesystem, "repair_output", task->repairs.text);
    return report_json(report, error);
}

/* Name every part that is at fault. The first gives the exit code and the next step. */
static int judge(const struct check_task *task, struct error *error)
{
    const struct {
        const char *name, *verb;
        const struct finding *finding;
    } parts[] = {
        { "sectors", "are", &task->sectors },
        { "header", "is", &task->header },
        { "filesystem", "is", &task->filesystem.finding },
    };
    const struct error *first = NULL;
    char faults[256] = "";
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        const struct finding *finding = parts[i].finding;
        if (finding->about.result == 0)
            continue;
        text_append(faults, sizeof faults, "%sits %s %s %s", first ? ", and " : "", parts[i].name,
                    parts[i].verb, verdict_names[finding->verdict].text);
        first = first ?: &finding->about;
    }
    if (!first)
        return 0;
    error_set(error, -first->result, "%s: %s", task->image->data.name, faults);
    if (first->hint[0])
        return error_hint(error, "%s", first->hint);
    if (!task->options->repair && (can_repair_header(task) || can_repair_filesystem(task)))
        return error_hint(error, "to mend it, run: nbdcrypt check %s --repair", task->image->words);
    if (task->filesystem.finding.verdict == VERDICT_DAMAGED && !task->filesystem.kind->repair[0])
        return error_hint(error, "%s", task->filesystem.kind->by_hand);
    return error->result;
}

static int unlock(struct check_task *task, struct error *error)
{
    const struct options *options = task->options;
    int result = image_describe_quietly(task->image, error);
    if (result == 0 && options->repair && task->image->spec.readonly)
        return error_set(error, EROFS, "%s can only be read" HINT "leave out --repair",
                         task->image->data.name);
    return result ?: key_unlock(task->image, &options->key, NULL, error);
}

static int check(const struct options *options, struct error *error)
{
    auto_release(image_free) struct image *image = NULL;
    auto_free struct check_task *task = calloc(1, sizeof *task);
    if (!task)
        return error_no_memory(error);
    int result =
        image_open(&image, &options->image, options->repair ? IMAGE_WRITE : IMAGE_READ, error);
    if (options->repair && (result == -EROFS || result == -EACCES))
        return error_hint(error, "use sudo, or leave out --repair");
    if (result < 0 || (result = options_check_mode(options, error)) < 0)
        return result;
    task->options = options;
    task->image = image;

    if ((result = unlock(task, error)) == 0) {
        examine(task);
        result = options->repair ? repair(task, error) : 0;
    } else if (result == -EUCLEAN) {
        task->header = (struct finding){ VERDICT_DAMAGED, *error };
    } else {
        return result;
    }
    struct error unprinted;
    if (options->json && print_json(task, result < 0 ? &unprinted : error) < 0 && result == 0)
        return error->result;
    return result ?: judge(task, error);
}

const struct verb verb_check = {
    .name = "check",
    .operands = "IMAGE",
    .summary = "check the header, the sectors and the filesystem",
    .details =
        "The volume must be closed. Without --repair, nothing is written. Exits with 4 if a\n"
        "part is damaged or cannot be checked, and with 6 for damaged sectors.",
    .run = check,
};
