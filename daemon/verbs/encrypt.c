#include "base/size.h"
#include "base/text.h"
#include "daemon/image/content.h"
#include "daemon/system/interrupt.h"
#include "daemon/system/report.h"
#include "daemon/system/terminal.h"
#include "daemon/verbs/convert.h"
#include "daemon/verbs/ext.h"
#include "daemon/verbs/shrink.h"
#include "volume/convert/stage.h"

#include <string.h>

#define ROOM_BYTES (2 * LUKS_DEFAULT_HEADER_BYTES) /* see volume/convert/stage.h */

/* What is going to be done, worked out before anything is touched. */
struct encrypt_plan {
    struct luks_format_request request;
    struct cipher_spec cipher;
    size_t key_bytes;
    struct contents contents;
    uint64_t own_bytes;   /* of the content; 0 if unknown */
    uint64_t found_bytes; /* of the file or disk, before any lengthening */
    uint64_t plain_bytes; /* that will be encrypted */
    bool needs_tools;     /* its ext filesystem is to be checked, and shrunk if need be */
    struct secret *passphrase;
};

static void plan_clear(struct encrypt_plan *plan)
{
    secret_free(plan->passphrase);
}

static int plan_start(struct encrypt_plan *plan, const struct options *options, struct error *error)
{
    int result = convert_choose_cipher(options, cipher_spec_name_at(0), &plan->cipher,
                                       &plan->key_bytes, error);
    if (result < 0)
        return result;
    plan->request = (struct luks_format_request){
        .spec = { .offset_bytes = options->image.header ? 0 : LUKS_DEFAULT_HEADER_BYTES,
                  .sector_bytes = VOLUME_MAX_SECTOR_BYTES,
                  .allow_discards = options->image.allow_discards },
        .label = options->label,
        .keyslot = options->key.keyslot,
        .kdf = options->kdf,
    };
    TEXT_COPY(plan->request.spec.cipher, plan->cipher.luks_name);
    return luks_format_check(&plan->request, error);
}

/* Only a disk that gets a header may end within a sector: what lies there is wiped. */
static int choose_sector(struct encrypt_plan *plan, const struct convert_task *task,
                         struct error *error)
{
    const struct place *data = &task->image->data;
    uint32_t wanted = task->options->image.encryption.sector_bytes;
    uint32_t bytes = wanted ?: content_best_sector(data, &plan->contents) ?: 512;
    bool must_divide = place_is_resizable(data) || task->options->image.header;
    while (!wanted && must_divide && !plan->contents.is_partitioned && bytes > 512 &&
           plan->found_bytes % bytes)
        bytes /= 2;
    plan->request.spec.sector_bytes = bytes;
    if (must_divide && !place_is_resizable(data) && plan->found_bytes % bytes)
        return error_set(error, EINVAL,
                         "it ends within a sector of %u bytes" HINT "give --sector-size 512",
                         bytes);
    return content_check_sector(data, &plan->contents, bytes, error);
}

/* On a disk or in a partition, the room has to come out of the content. */
static int find_room(struct encrypt_plan *plan, const struct place *data, struct error *error)
{
    const char *name = plan->contents.name;
    bool is_ext = content_is_ext(&plan->contents);
    bool fits = plan->own_bytes && plan->own_bytes <= plan->plain_bytes;
    if (plan->plain_bytes == 0)
        return error_set(error, ENOSPC,
                         "it has %s, and needs more than %s" HINT "use a larger disk"
                         ", " OR_HEADER,
                         size_text(data->bytes).text, size_text(ROOM_BYTES).text);
    if (plan->own_bytes > data->bytes)
        return error_set(error, EUCLEAN,
                         "it holds %s that reaches %s past its end" HINT
                         "check that it was copied whole",
                         name, size_text(plan->own_bytes - data->bytes).text);
    if (is_ext && !data->partition) {
        struct ext_state state = ext_inspect(data->path);
        plan->needs_tools = !fits || state.is_unclean || state.needs_replay;
        return plan->needs_tools ? shrink_check(data->path, plan->plain_bytes, error) : 0;
    }
    if (fits)
        return 0;
    if (!plan->own_bytes)
        return error_set(error, ENOSPC,
                         "it holds %s, and nothing shows that its last %s are free for the "
                         "header" HINT
                         "keep the header apart with --header FILE, which moves nothing",
                         name[0] ? name : "data of an unknown kind", size_text(ROOM_BYTES).text);
    return error_set(error, ENOSPC,
                     "it holds %s, which leaves no room for the header" HINT
                     "%sshrink that by %s, to at most %ju bytes"
                     ", " OR_HEADER,
                     name,
                     plan->contents.is_partitioned ? "name one of its partitions; or "
                     : is_ext ? "name the partition's own device, and it is done for you; or "
                              : "",
                     size_text(round_up(plan->own_bytes - plan->plain_bytes, MIB)).text,
                     (uintmax_t)plan->plain_bytes);
}

static int survey(struct encrypt_plan *plan, const struct convert_task *task, struct error *error)
{
    const struct place *data = &task->image->data;
    bool is_detached = task->options->image.header;
    int result = content_survey(data, &plan->contents, error);
    if (result < 0)
        return result;
    if (plan->contents.is_mixed && !is_detached && !place_is_resizable(data))
        return error_set(error, EUCLEAN,
                         "it holds %s, but also the signature of something else" HINT
                         "wipefs lists both; erase the one that is a leftover, " OR_HEADER,
                         plan->contents.name);
    plan->own_bytes = content_own_bytes(data, &plan->contents);
    plan->plain_bytes = stage_plain_bytes(data->store, LUKS_DEFAULT_HEADER_BYTES);
    bool was_lengthened = place_is_resizable(data) && !is_detached && stage_has_mark(data->store) &&
                          plan->own_bytes <= plan->plain_bytes;
    plan->found_bytes = was_lengthened ? plan->plain_bytes : data->bytes;
    if (plan->found_bytes == 0)
        return error_set(error, EINVAL,
                         "it is empty" HINT "make a new volume with nbdcrypt format");
    if ((result = choose_sector(plan, task, error)) < 0)
        return result;
    if (!place_is_resizable(data) && !is_detached)
        return find_room(plan, data, error);
    plan->plain_bytes = round_up(plan->found_bytes, plan->request.spec.sector_bytes);
    return 0;
}

static int confirm(const struct encrypt_plan *plan, const struct convert_task *task,
                   struct error *error)
{
    const struct place *data = &task->image->data;
    const char *header = task->options->image.header;
    uint32_t sector_bytes = plan->request.spec.sector_bytes;
    char how[sizeof error->message / 2];
    if (header) {
        snprintf(
            how, sizeof how,
            "only %.256s will open it, and until the end pieces of plaintext pass through that "
            "file",
            header);
    } else if (place_is_resizable(data)) {
        snprintf(
            how, sizeof how, "the file grows by %s%s", size_text(LUKS_DEFAULT_HEADER_BYTES).text,
            plan->plain_bytes > plan->found_bytes ? ", and zeroes fill up its last sector" : "");
    } else if (plan->own_bytes > plan->plain_bytes) {
        snprintf(how, sizeof how,
                 "first resize2fs shrinks the filesystem by %s, and that step alone should not be "
                 "interrupted",
                 size_text(plan->own_bytes - plan->plain_bytes).text);
    } else {
        snprintf(how, sizeof how, "its unused last %s are overwritten", size_text(ROOM_BYTES).text);
    }
    convert_warn(task);
    if (!plan->contents.name[0])
        report_warning(
            "what %s holds is not recognised; if it is the data of a detached header, or "
            "half decrypted, it must not be encrypted again",
            data->name);
    if (!place_is_resizable(data) && data->bytes % sector_bytes)
        report_warning("%s does not end on a whole sector, so cryptsetup before 2.7 will not open "
                       "it unless it has --sector-size 512, which is slower",
                       data->name);
    return terminal_confirm(task->options->force, error,
                            "all %s of %s%s%s%s will be encrypted in place, with %s and %u-byte "
                            "sectors; %s",
                            size_text(plan->plain_bytes).text, data->name,
                            plan->contents.name[0] ? ", which holds " : "", plan->contents.name,
                            plan->contents.name[0] ? "," : "", plan->cipher.name, sector_bytes,
                            how);
}

/* The tools want the disk to themselves. What they leave is judged afresh. */
static int shrink(struct encrypt_plan *plan, struct convert_task *task, struct error *error)
{
    auto_free char *device = strdup(task->image->data.path);
    image_free(TAKE(task->image));
    int result = device ? shrink_run(device, plan->plain_bytes, error) : error_no_memory(error);
    if (result < 0)
        return error_prefix(error, "cannot encrypt %s", task->options->image.name);
    if ((result = convert_open(task, error)) < 0 ||
        (result = convert_blame(task, survey(plan, task, error), error)) < 0)
        return result;
    if (plan->own_bytes && plan->own_bytes <= plan->plain_bytes)
        return 0;
    error_set(error, EIO, "its filesystem still fills it" HINT "run the same command again");
    return convert_blame(task, -EIO, error);
}

static int fill_header(struct convert_task *task, struct store *store, void *context,
                       struct error *error)
{
    const struct encrypt_plan *plan = context;
    struct place *data = &task->image->data;
    int result =
        plan->plain_bytes > data->bytes ? place_resize(data, plan->plain_bytes, true, error) : 0;
    if (result < 0)
        return result;
    auto_release(luks_free) struct luks *luks = NULL;
    task->job.data = data->store;
    task->job.header = store;
    return convert_begin_encrypt(&task->job, &luks, &plan->request, plan->passphrase, error);
}

/* One write gives the file both its new length and the mark that explains it. */
static int lengthen(struct place *data, uint64_t plain_bytes, struct error *error)
{
    uint8_t mark[STAGE_MARK_BYTES];
    stage_fill_mark(mark);
    errno = ENOSPC;
    if (pwrite(data->fd, mark, sizeof mark, (off_t)(plain_bytes + ROOM_BYTES)) != sizeof mark ||
        fsync(data->fd) < 0)
        return error_system(error, errno,
                            "cannot lengthen it by %s" HINT
                            "free some space, or keep the header apart with --header FILE",
                            size_text(ROOM_BYTES).text);
    return place_measure(data, error);
}

static int stage(const struct encrypt_plan *plan, struct convert_task *task, struct error *error)
{
    struct image *image = task->image;
    bool is_file = place_is_resizable(&image->data);
    interrupt_hold();
    int result = is_file ? lengthen(&image->data, plan->plain_bytes, error) : 0;
    luks_free(TAKE(image->luks));
    convert_refresh(task);
    if (result == 0)
        result = stage_prepare(&task->job, &image->luks, &plan->request, plan->passphrase, error)
                     ?: interrupt_check(error);
    if (result == 0)
        return 0;
    if (is_file && ftruncate(image->data.fd, (off_t)plan->found_bytes) < 0)
        report_warning("%s keeps the room that was added to it", image->data.name);
    return convert_blame(task, result, error);
}

static int install(struct convert_task *task, struct error *error)
{
    interrupt_hold();
    luks_set_words(task->job.luks, task->image->words);
    int result = convert_blame(task, stage_install(&task->job, error), error);
    return result < 0 ? convert_hint_again(task, error) : 0;
}

static int begin(struct encrypt_plan *plan, struct convert_task *task, struct error *error)
{
    const struct options *options = task->options;
    uint64_t room_bytes = options->image.header ? 0 : ROOM_BYTES;
    int result = convert_blame(task, survey(plan, task, error), error)
                     ?: convert_check_space(task, plan->plain_bytes + room_bytes, error)
                     ?: confirm(plan, task, error)
                     ?: key_read_new(&options->key, task->image->data.name, &plan->passphrase, error);
    if (result < 0 || (plan->needs_tools && (result = shrink(plan, task, error)) < 0))
        return result;
    if (!(task->job.new_key = secret_random(plan->key_bytes)))
        return error_no_memory(error);
    if (options->image.header)
        return convert_make_header(task, LUKS_DEFAULT_HEADER_BYTES, fill_header, plan, error);
    return stage(plan, task, error) ?: install(task, error);
}

/* Returns 0 if it has no header, or only the second copy of one that something has replaced. */
static int refuse_volume(const struct convert_task *task, int read_result, struct error *error)
{
    const struct image *image = task->image;
    if (image->is_detached)
        return error_set(error, EEXIST,
                         image->luks ? "%s is the header of a volume that is already encrypted" HINT
                                       "to encrypt something else, name a new file"
                                     : "%s exists, and records no encryption" HINT
                                       "name a new file",
                         image->header->name);
    struct contents contents = content_at(&image->data, 0);
    bool is_replaced =
        contents.name[0] && !contents.is_luks &&
        (read_result == -EUCLEAN || (image->luks && luks_start_is_foreign(image->luks)));
    if (read_result == -EMEDIUMTYPE ||
        (is_replaced && !(image->luks && luks_conversion(image->luks))))
        return 0;
    if (is_replaced)
        error_set(error, EUCLEAN,
                  "it holds %s, but also the record of an unfinished conversion" HINT
                  "wipefs lists both; erase the one that is a leftover",
                  contents.name);
    else if (read_result == 0)
        error_set(error, EEXIST,
                  "it is already a LUKS%u volume" HINT
                  "for another key or cipher, run: nbdcrypt reencrypt %s",
                  luks_summary(image->luks)->version, image->words);
    return convert_blame(task, error->result, error);
}

static int resume_staged(struct convert_task *task, struct error *error)
{
    report_note("carrying on with the encryption of %s", task->image->data.name);
    luks_set_words(task->job.luks, task->image->words);
    return convert_ask(task, stage_unlock, error) ?: install(task, error) ?: convert_finish(task, error);
}

static int convert(struct convert_task *task, struct error *error)
{
    auto_clear(plan_clear) struct encrypt_plan plan = { 0 };
    int result = plan_start(&plan, task->options, error) ?: convert_open(task, error);
    if (result < 0)
        return result;
    struct image *image = task->image;
    if (!image->is_detached &&
        stage_find(&image->luks, image->data.store, LUKS_DEFAULT_HEADER_BYTES, error) < 0)
        return convert_blame(task, error->result, error);
    bool is_staged = image->luks;
    result = is_staged ? 0 : image_try_header(image, error);
    convert_refresh(task);

    const struct conversion *conversion = result == 0 ? luks_conversion(image->luks) : NULL;
    if (conversion && convert_header_is_new(task))
        return convert_blame(task, conversion_refuse(conversion->mode, image->words, error), error);
    if (is_staged)
        return resume_staged(task, error);
    if (conversion && (image->is_detached || !luks_start_is_foreign(image->luks) ||
                       content_at(&image->data, 0).is_luks))
        return convert_resume(task, error);
    return refuse_volume(task, result, error) ?: begin(&plan, task, error) ?: convert_finish(task, error);
}

static int convert_and_tell(struct convert_task *task, struct error *error)
{
    int result = convert(task, error);
    if (result < 0)
        return result;
    const struct image *image = task->image;
    const struct volume_spec *spec = &luks_summary(image->luks)->spec;
    struct cipher_spec cipher;
    if ((result = cipher_spec_parse(&cipher, spec->cipher, error)) < 0)
        return result;
    report_done("Encrypted %s: %s usable, %s, UUID %s", image->data.name,
                size_text(image_usable_bytes(image, spec)).text, cipher.name,
                luks_uuid(image->luks));
    if (!cipher.in_dm_crypt)
        report_note("cryptsetup and dm-crypt cannot open a volume that uses %s", cipher.name);
    report_hint("without its header the data is lost; save it with: nbdcrypt header backup %s FILE",
                image->words);
    return 0;
}

static int encrypt_image(const struct options *options, struct error *error)
{
    return convert_main(options, MODE_ENCRYPT, convert_and_tell, error);
}

const struct verb verb_encrypt = {
    .name = "encrypt",
    .operands = "IMAGE",
    .summary = "turn a plain filesystem or disk image into a volume",
    .details = "A file grows by 16 MiB. A disk needs 32 MiB free at its end, and ext2, ext3 and\n"
               "ext4 are first shrunk for that, which should not be interrupted; with --header\n"
               "nothing moves. The sector size suits the content unless it is given. After Ctrl-C\n"
               "or a power cut, the same command carries on.",
    .run = encrypt_image,
};
