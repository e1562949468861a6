/* The steps of a conversion. Each has one of two forms, where "record" flushes first:
 *
 *   in place   old bytes to the journal; record it as in flight; new bytes; record it as done
 *   shifting   new bytes, over what earlier steps have left behind; record it as done
 *
 * The last step is recorded as done by taking the record away. cryptsetup would read a record with
 * all done as one with nothing done, and convert everything again. */
#include "volume/convert/checksum.h"
#include "volume/convert/record.h"
#include "volume/convert/tidy.h"
#include "volume/convert/torn.h"
#include "volume/luks/key_area.h"

#include <string.h>

/* It has the superblock of any filesystem. */
#define COMPARED_BYTES (128 * KIB)

struct run {
    struct convert_job *job;
    struct conversion conversion;
    struct convert_plan plan;
    struct sector_cipher *old, *new;
    struct load loads[2];
};

static void run_clear(struct run *run)
{
    load_clear(&run->loads[0]);
    load_clear(&run->loads[1]);
    sector_cipher_free(run->old);
    sector_cipher_free(run->new);
}

static int prepare(struct run *run, struct error *error)
{
    const struct convert_job *job = run->job;
    const struct volume_spec *old = &run->conversion.old, *new = &run->conversion.new;
    int result = old->cipher[0] ? sector_cipher_new(&run->old, old, job->old_key, error) : 0;
    if (result == 0 && new->cipher[0])
        result = sector_cipher_new(&run->new, new, job->new_key, error);
    for (size_t i = 0; result == 0 && i < COUNT_OF(run->loads); i++) {
        run->loads[i] = (struct load){ .old = run->old,
                                       .new = run->new,
                                       .old_sector_bytes = old->sector_bytes,
                                       .new_sector_bytes = new->sector_bytes };
        result = load_init(&run->loads[i], job, error);
    }
    return result;
}

static struct site site_of(const struct run *run, enum span_state state, uint64_t position)
{
    return (struct site){ run->job->data,
                          conversion_segment(&run->conversion, state, position, 0).offset_bytes };
}

static struct site journal_of(const struct run *run)
{
    return (struct site){ run->job->header, run->conversion.area_offset_bytes };
}

static struct load *aim(struct load *load, struct site source, uint64_t position)
{
    load->source = source;
    load->position = position;
    return load;
}

static int report(const struct run *run, struct error *error)
{
    return run->job->report ? run->job->report(run->job, &run->plan, error) : 0;
}

static int record_in_flight(struct run *run, uint64_t bytes, struct error *error)
{
    run->plan.flight_bytes = bytes;
    return record_commit_plan(run->job, &run->plan, error);
}

static int record_done(struct run *run, uint64_t bytes, struct error *error)
{
    run->plan.flight_bytes = 0;
    run->plan.done_bytes += bytes;
    return (run->plan.done_bytes < run->plan.total_bytes ? record_commit_plan
                                                         : tidy_begin)(run->job, &run->plan, error);
}

/* Make the step that is in flight again, from the journal. */
static int replay(struct run *run, struct error *error)
{
    uint64_t bytes = run->plan.flight_bytes;
    uint64_t position = plan_position(&run->plan, &run->conversion, bytes);
    if (bytes > run->conversion.area_bytes)
        return error_set(error, EUCLEAN,
                         "its journal is smaller than the step that was interrupted");
    return load_carry(aim(run->loads, journal_of(run), position), LOAD_READ | LOAD_CONVERT, bytes,
                      site_of(run, SPAN_NEW, position), error)
               ?: record_done(run, bytes, error);
}

static int recover(struct run *run, struct error *error)
{
    uint64_t bytes = run->plan.flight_bytes;
    uint64_t position = plan_position(&run->plan, &run->conversion, bytes);
    if (bytes == 0 || plan_distance(&run->conversion, position) > 0) {
        run->plan.flight_bytes = 0;
        return 0;
    }
    if (run->conversion.guard == GUARD_JOURNAL)
        return replay(run, error);
    if (run->conversion.guard == GUARD_NONE)
        return error_set(error, EUCLEAN,
                         "a step of %s was interrupted, and nothing says which part of it is done",
                         size_text(bytes).text);
    return checksum_recover(aim(run->loads, site_of(run, SPAN_OLD, position), position),
                            &run->conversion, bytes, error)
               ?: record_done(run, bytes, error);
}

/* Where cryptsetup chose another guard for steps in place, go on with a journal. */
static int ensure_journal(struct run *run, struct error *error)
{
    struct conversion *conversion = &run->conversion;
    uint64_t needed = conversion->moved.area_bytes ?: LUKS2_AREA_ALIGNMENT;
    if (run->plan.done_bytes == run->plan.total_bytes || plan_distance(conversion, 0) > 0 ||
        (conversion->guard == GUARD_JOURNAL && conversion->area_bytes >= needed))
        return 0;
    if (!conversion->moved.area_bytes)
        conversion->shift_bytes = 0;
    struct luks_content room = run->job->luks->content;
    room.keyslot_set &= ~bit(conversion->keyslot);
    auto_clear(draft_clear) struct draft draft = draft_from(run->job->luks);
    auto_release(luks_free) struct luks *next = NULL;
    return record_place_journal(run->job, &draft, &room, conversion, needed, error)
               ?: record_finish_draft(run->job, &draft, conversion, &run->plan, &next, error)
               ?: record_commit(run->job, next, error);
}

/* Start to read the step that follows so much, and to convert it unless the journal needs it first.
 * It has no bytes if only a moved piece is left. */
static void fetch(const struct run *run, struct load *load, uint64_t done_bytes)
{
    const struct conversion *conversion = &run->conversion;
    const struct convert_plan plan = { run->plan.total_bytes, done_bytes, 0 };
    uint64_t moved = conversion->moved.area_bytes, left = plan.total_bytes - done_bytes;
    uint64_t distance = plan_distance(conversion, moved);
    uint64_t limit = MIN(distance ?: conversion->area_bytes, run->job->max_step_bytes);
    limit = round_down(limit, limit > MIB ? MIB : plan_unit_bytes(conversion));
    load->bytes = MIN(left - MIN(left, moved), limit);
    /* Writing part of a page rewrites all of it, and nothing guards the rest. */
    if (conversion->is_backward && load->bytes == limit && limit > STORE_ALIGNMENT)
        load->bytes -= round_up(left - limit, STORE_ALIGNMENT) - (left - limit);
    uint64_t position = plan_position(&plan, conversion, load->bytes);
    load_start(aim(load, site_of(run, SPAN_OLD, position), position),
               LOAD_READ | (distance ? LOAD_CONVERT : 0));
}

/* The ciphers work while the journal is flushed. */
static int guard(struct run *run, struct load *load, struct error *error)
{
    int result = load_write(load, 0, load->bytes, journal_of(run), error);
    if (result < 0)
        return result;
    load_start(load, LOAD_CONVERT);
    return record_in_flight(run, load->bytes, error) ?: load_wait(load, error);
}

/* While one load is written, the next is fetched. No step writes where a later one reads. */
static int convert_body(struct run *run, struct error *error)
{
    struct load *load = &run->loads[0], *next = &run->loads[1];
    for (fetch(run, load, run->plan.done_bytes); load->bytes > 0;) {
        int result = report(run, error) ?: load_wait(load, error);
        if (result < 0 || (!(load->work & LOAD_CONVERT) && (result = guard(run, load, error)) < 0))
            return result;
        fetch(run, next, run->plan.done_bytes + load->bytes);
        result = load_write(load, 0, load->bytes, site_of(run, SPAN_NEW, load->position), error)
                     ?: record_done(run, load->bytes, error);
        if (result < 0)
            return result;
        struct load *written = load;
        load = next;
        next = written;
    }
    return 0;
}

/* It must be one step for cryptsetup's sake, and may be larger than a load. */
static int convert_moved(struct run *run, struct error *error)
{
    const struct conversion *conversion = &run->conversion;
    uint64_t bytes = run->plan.total_bytes - run->plan.done_bytes;
    struct load *load = aim(run->loads, site_of(run, SPAN_OLD, 0), 0);
    int result = bytes ? report(run, error) : 0;
    if (bytes == 0 || result < 0)
        return result;
    if (plan_distance(conversion, 0) > 0)
        return load_carry(load, LOAD_READ | LOAD_CONVERT, bytes, site_of(run, SPAN_NEW, 0), error)
                   ?: record_done(run, bytes, error);
    /* The end that a decryption has vacated is wiped now: once this piece is plain, the filesystem
     * can be mounted, and could be grown into it. */
    return key_area_scramble(run->job->data, conversion->new.offset_bytes + run->plan.total_bytes,
                             plan_distance(conversion, bytes), error)
               ?: load_carry(load, LOAD_READ, bytes, journal_of(run), error)
               ?: record_in_flight(run, bytes, error) ?: replay(run, error);
}

static int convert_data(struct convert_job *job, struct error *error)
{
    auto_clear(run_clear) struct run run = { .job = job,
                                             .conversion = *luks_conversion(job->luks) };
    int result = record_read_plan(job, &run.plan, error);
    if (result < 0)
        return result;
    if (run.plan.done_bytes == run.plan.total_bytes)
        return tidy_begin(job, &run.plan, error);
    if ((result = prepare(&run, error) ?: recover(&run, error) ?: ensure_journal(&run, error)) < 0)
        return result;
    return convert_body(&run, error) ?: convert_moved(&run, error);
}

/* What a killed process wrote may not be durable yet, and may be in only one copy. */
static int settle(struct convert_job *job, struct error *error)
{
    if (!luks_damage(job->luks))
        return key_area_flush(job->header, error);
    struct draft draft = draft_from(job->luks);
    return record_commit_draft(job, &draft, error);
}

int convert_run(struct convert_job *job, struct error *error)
{
    int result = settle(job, error);
    if (result == 0 && luks_conversion(job->luks)->phase == PHASE_RUNNING)
        result = convert_data(job, error);
    return result ?: tidy_run(job, error);
}

int convert_has_other_start(struct convert_job *job, struct error *error)
{
    auto_clear(run_clear) struct run run = { .job = job,
                                             .conversion = *luks_conversion(job->luks) };
    if (job->header == job->data || run.conversion.guard != GUARD_JOURNAL ||
        run.conversion.spans[0].state != SPAN_IN_FLIGHT)
        return false;
    int result = record_read_plan(job, &run.plan, error) ?: prepare(&run, error);
    if (result < 0)
        return result;
    struct load *old = aim(&run.loads[0], journal_of(&run), 0);
    struct load *found = aim(&run.loads[1], site_of(&run, SPAN_NEW, 0), 0);
    size_t bytes = MIN(MIN(run.plan.flight_bytes, run.conversion.area_bytes), COMPARED_BYTES);
    old->bytes = found->bytes = bytes =
        round_down(MIN(bytes, job->max_step_bytes / 2), plan_unit_bytes(&run.conversion));
    load_start(old, LOAD_READ);
    load_start(found, LOAD_READ);
    if ((result = load_wait(old, error) ?: load_wait(found, error)) < 0)
        return result;
    memcpy(old->buffer + bytes, old->buffer, bytes);
    return load_convert(old, 0, bytes) == 0 &&
           torn_examine(found->buffer, old->buffer + bytes, old->buffer, bytes).of_edit;
}
