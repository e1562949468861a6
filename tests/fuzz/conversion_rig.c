#include "tests/fuzz/conversion_rig.h"

#include "base/size.h"
#include "tests/fuzz/header_rig.h"
#include "volume/convert/convert.h"
#include "volume/luks/header.h"
#include "volume/sector_cipher.h"
#include "volume/volume.h"

#include <endian.h>
#include <sodium.h>

#define STEP_BYTES (64 * KIB)
#define MAX_STEPS 12 /* then it is paused: a record can ask for a thousand */

/* Any access beyond its end aborts. */
struct strict_store {
    struct store store;
    uint8_t data[HEADER_RIG_BYTES];
};

struct trial {
    struct convert_job job;
    unsigned step_count;
};

static uint8_t *range_of(struct store *store, size_t bytes, uint64_t offset)
{
    require(offset <= HEADER_RIG_BYTES && bytes <= HEADER_RIG_BYTES - offset);
    return ((struct strict_store *)store)->data + offset;
}

static int strict_read(struct store *store, void *buffer, size_t bytes, uint64_t offset)
{
    memcpy(buffer, range_of(store, bytes, offset), bytes);
    return 0;
}

static int strict_write(struct store *store, const void *buffer, size_t bytes, uint64_t offset)
{
    memcpy(range_of(store, bytes, offset), buffer, bytes);
    return 0;
}

static int strict_flush(__attribute__((unused)) struct store *store)
{
    return 0;
}

static int64_t strict_size(__attribute__((unused)) struct store *store)
{
    return HEADER_RIG_BYTES;
}

static const struct store_ops strict_ops = {
    .read = strict_read,
    .write = strict_write,
    .flush = strict_flush,
    .size = strict_size,
};
static struct strict_store disk, header_file;
static struct error error;

static bool is_same_plan(const struct convert_plan *a, const struct convert_plan *b)
{
    return a->total_bytes == b->total_bytes && a->done_bytes == b->done_bytes &&
           a->flight_bytes == b->flight_bytes;
}

static void check_plan(const struct luks *luks)
{
    struct convert_plan plan, again;
    int result = plan_read(&plan, luks, HEADER_RIG_BYTES, &error);
    if (result < 0) {
        require(error_exit_code(result) == 4);
        return;
    }
    require(plan.total_bytes > 0 && plan.done_bytes <= plan.total_bytes);
    require(plan.flight_bytes <= plan.total_bytes - plan.done_bytes && plan_percent(&plan) <= 100);
    if (luks_conversion(luks)->phase != PHASE_RUNNING)
        return;

    static struct luks rewritten;
    rewritten = *luks;
    plan_write(&plan, &rewritten.content.conversion);
    require(plan_read(&again, &rewritten, HEADER_RIG_BYTES, &error) == 0);
    require(is_same_plan(&plan, &again));

    int detached = plan_check(&plan, luks, HEADER_RIG_BYTES, false, &error);
    int attached = plan_check(&plan, luks, HEADER_RIG_BYTES, true, &error);
    require(attached == 0 ? detached == 0 : error_exit_code(attached) == 4);
    require(detached < 0 || plan.total_bytes <= HEADER_RIG_BYTES);
}

static int count_step(struct convert_job *job, const struct convert_plan *plan, struct error *pause)
{
    require(plan->done_bytes < plan->total_bytes);
    return ++((struct trial *)job)->step_count > MAX_STEPS ? error_set(pause, ECANCELED, "paused")
                                                           : 0;
}

static int lengthen_header(__attribute__((unused)) struct convert_job *job, uint64_t bytes,
                           struct error *failure)
{
    return bytes <= HEADER_RIG_BYTES ? 0 : error_set(failure, ENOSPC, "the store is full");
}

/* Each digest stands for a key of its own, or a reencryption would change nothing. */
static struct secret *key_for(const struct volume_spec *spec, int digest)
{
    struct cipher_spec cipher;
    if (!spec->cipher[0])
        return NULL;
    struct secret *key =
        secret_new(cipher_spec_parse(&cipher, spec->cipher, &error) == 0 ? cipher.key_bytes : 32);
    require(key);
    for (size_t i = 0; i < key->bytes; i++)
        key->data[i] = (uint8_t)(digest + i);
    return key;
}

static void trial_start(struct trial *trial, const uint8_t *image, bool is_attached)
{
    disk.store.ops = header_file.store.ops = &strict_ops;
    memcpy(disk.data, image, HEADER_RIG_BYTES);
    if (!is_attached)
        memcpy(header_file.data, image, HEADER_RIG_BYTES);
    struct convert_job *job = &trial->job;
    *job = (struct convert_job){
        .data = &disk.store,
        .header = is_attached ? &disk.store : &header_file.store,
        .max_step_bytes = STEP_BYTES,
        .report = count_step,
        .lengthen_header = lengthen_header,
    };
    require(luks_read(&job->luks, job->header, &error) == 0);
    const struct conversion *conversion = luks_conversion(job->luks);
    job->old_key = conversion->phase == PHASE_EXPORTED
                       ? key_for(&luks_summary(job->luks)->spec, 0)
                       : key_for(&conversion->old, conversion->old_digest);
    job->new_key = key_for(&conversion->new, conversion->new_digest);
}

static void trial_clear(struct trial *trial)
{
    convert_job_clear(&trial->job);
    luks_free(trial->job.luks);
}

/* For the test that the seeds get anywhere. */
static int trace(const struct convert_job *job, const char *what, int result)
{
    if (getenv("FUZZ_TRACE"))
        printf("%s %s: %s\n", what, job->header == job->data ? "attached" : "detached",
               result < 0 ? error.message : "done");
    return result;
}

/* Whatever the outcome there is still a header, and a success leaves no conversion in it. */
static void check_header(const struct convert_job *job, int result)
{
    auto_release(luks_free) struct luks *again = NULL;
    require(luks_read(&again, job->header, &error) == 0);
    require(result < 0 ? luks_conversion(again) != NULL : !luks_damage(again));
    require(result < 0 || !luks_conversion(again) ||
            luks_conversion(again)->phase != PHASE_RUNNING); /* there may have been two tokens */
}

/* Returns whether the spec's cipher can be had. */
static bool read_plaintext(uint8_t *plaintext, struct volume_spec spec, const struct secret *key)
{
    auto_release(sector_cipher_free) struct sector_cipher *cipher = NULL;
    strict_read(&disk.store, plaintext, spec.area_bytes, spec.offset_bytes);
    return !spec.cipher[0] || (sector_cipher_new(&cipher, &spec, key, &error) == 0 &&
                               sector_cipher_decrypt(cipher, plaintext, plaintext, 0,
                                                     spec.area_bytes / spec.sector_bytes) == 0);
}

/* Returns the size of what a running conversion holds, or 0 if that is uncertain. */
static uint64_t read_spans(uint8_t *plaintext, const struct convert_job *job)
{
    struct conversion conversion = *luks_conversion(job->luks);
    struct convert_plan plan;
    if (conversion.phase != PHASE_RUNNING ||
        plan_read(&plan, job->luks, HEADER_RIG_BYTES, &error) < 0 || plan.flight_bytes ||
        plan_check(&plan, job->luks, HEADER_RIG_BYTES, job->header == job->data, &error) < 0)
        return 0;
    plan_write(&plan, &conversion);
    for (uint64_t i = 0, position = 0; i < conversion.span_count; i++) {
        const struct span *span = &conversion.spans[i];
        if (!read_plaintext(plaintext + position,
                            conversion_segment(&conversion, span->state, position, span->bytes),
                            span->state == SPAN_OLD ? job->old_key : job->new_key))
            return 0;
        position += span->bytes;
    }
    return plan.total_bytes;
}

/* Like a checksum, it is repaired to get past it. */
static void repair_data_hash(const struct convert_job *job)
{
    struct volume_spec spec = luks_summary(job->luks)->spec;
    uint64_t words[4];
    if (volume_spec_resolve(&spec, job->data, &error) < 0)
        return;
    crypto_generichash((uint8_t *)words, sizeof words, disk.data + spec.offset_bytes,
                       spec.area_bytes, NULL, 0);
    job->luks->content.conversion.data_hash = be64toh(words[0]);
}

static void try_running(const uint8_t *image, bool is_attached)
{
    static uint8_t before[HEADER_RIG_BYTES], after[HEADER_RIG_BYTES];
    auto_clear(trial_clear) struct trial trial = { 0 };
    struct convert_job *job = &trial.job;
    trial_start(&trial, image, is_attached);
    if (luks_conversion(job->luks)->phase == PHASE_EXPORTED) {
        /* As it is once the first piece has taken the place of the volume's own header. */
        if (!is_attached)
            memset(disk.data, 0, HEADER_RIG_BYTES / 4);
        repair_data_hash(job);
        int result = trace(job, "begin", convert_begin_decrypt(job, &error));
        if (result < 0) {
            check_header(job, result);
            return;
        }
    }

    struct volume_spec final = luks_conversion(job->luks)->new;
    final.area_bytes = read_spans(before, job);
    int result = trace(job, "run", convert_run(job, &error));
    check_header(job, result);
    if (!final.area_bytes)
        return;
    const struct conversion *left = luks_conversion(job->luks);
    if (!left || left->phase != PHASE_RUNNING)
        require(read_plaintext(after, final, job->new_key));
    else if (!read_spans(after, job))
        return;
    require(memcmp(before, after, final.area_bytes) == 0);
}

static void try_abandoning(const uint8_t *image, bool is_attached)
{
    auto_clear(trial_clear) struct trial trial = { 0 };
    struct convert_job *job = &trial.job;
    trial_start(&trial, image, is_attached);
    if (convert_check_abandon(job, &error) < 0)
        return;
    uint64_t offset = is_attached ? MIN(luks_header_bytes(job->luks), HEADER_RIG_BYTES) : 0;
    check_header(job, trace(job, "abandon", convert_abandon(job, &error)));
    require(memcmp(disk.data + offset, image + offset, HEADER_RIG_BYTES - offset) == 0);
}

void conversion_rig_exercise(const struct luks *luks, const uint8_t *image, bool thorough)
{
    for (int is_attached = 0; is_attached < 2; is_attached++) {
        struct volume_spec spec;
        int result = luks_volume_spec(luks, !is_attached, &spec, &error);
        require(result < 0 && error_exit_code(result) == 4);
    }
    check_plan(luks);
    for (int is_attached = 0; thorough && is_attached < 2; is_attached++) {
        try_running(image, is_attached);
        try_abandoning(image, is_attached);
    }
}
