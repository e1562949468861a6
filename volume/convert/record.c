#include "volume/convert/record.h"

#include "volume/luks/copies.h"
#include "volume/luks/key_area.h"
#include "volume/luks/keyslot.h"

void convert_job_clear(struct convert_job *job)
{
    secret_free(TAKE(job->old_key));
    secret_free(TAKE(job->new_key));
}

int64_t record_store_bytes(const struct convert_job *job, struct error *error)
{
    int64_t bytes = store_size(job->data);
    return bytes < 0 ? error_system(error, (int)bytes, "cannot find the size") : bytes;
}

int record_read_plan(const struct convert_job *job, struct convert_plan *plan, struct error *error)
{
    int64_t bytes = record_store_bytes(job, error);
    if (bytes < 0)
        return (int)bytes;
    return plan_read(plan, job->luks, bytes, error)
               ?: plan_check(plan, job->luks, bytes, job->header == job->data, error);
}

int record_take_number(uint32_t *set, const char *what, struct error *error)
{
    if (*set == UINT32_MAX)
        return error_set(error, ENOSPC,
                         "the header has too few free %s for a conversion" HINT
                         "remove some keys or tokens first",
                         what);
    int number = __builtin_ctz(~*set);
    *set |= bit(number);
    return number;
}

int record_place_journal(struct convert_job *job, struct draft *draft,
                         const struct luks_content *room, struct conversion *conversion,
                         uint64_t needed_bytes, struct error *error)
{
    int64_t end = key_area_end(room, job->header, error);
    if (end < 0)
        return (int)end;
    conversion->guard = GUARD_JOURNAL;
    conversion->area_bytes = 0;
    for (uint64_t at = 2 * job->luks->copy_bytes, bytes;
         (bytes = key_area_next_gap(room, &at, end)); at += bytes) {
        if (round_down(bytes, LUKS2_AREA_ALIGNMENT) > conversion->area_bytes) {
            conversion->area_offset_bytes = at;
            conversion->area_bytes = round_down(bytes, LUKS2_AREA_ALIGNMENT);
        }
    }
    if (conversion->area_bytes >= needed_bytes)
        return 0;

    if (!conversion->moved.area_bytes || job->header == job->data || !job->lengthen_header)
        return error_set(error, ENOSPC,
                         "the header's keyslot area has no room for a journal" HINT
                         "remove a key first, or copy the data into a new volume");
    conversion->area_offset_bytes = room->header_bytes;
    conversion->area_bytes = round_up(needed_bytes, LUKS2_AREA_ALIGNMENT);
    uint64_t header_bytes = conversion->area_offset_bytes + conversion->area_bytes;
    draft_set_header_bytes(draft, job->luks->copy_bytes, header_bytes);
    return job->lengthen_header(job, header_bytes, error);
}

/* Later steps need more segments, and must not find the header full. */
static int check_room_for_spans(const struct luks *luks, const struct convert_plan *plan,
                                struct error *error)
{
    struct conversion widest = *luks_conversion(luks);
    for (widest.span_count = 0; widest.span_count < CONVERSION_MAX_SPANS; widest.span_count++)
        widest.spans[widest.span_count] = (struct span){ SPAN_OLD, plan->total_bytes };
    auto_release(luks_free) struct luks *next = NULL;
    struct draft draft = draft_from(luks);
    draft_set_spans(&draft, &widest);
    return draft_finish(&draft, luks, &next, error);
}

int record_finish_draft(const struct convert_job *job, struct draft *draft,
                        struct conversion *conversion, const struct convert_plan *plan,
                        struct luks **next, struct error *error)
{
    auto_release(secret_free) struct secret *witness =
        conversion_witness(conversion, job->old_key, job->new_key);
    struct luks_digest digest;
    int result = witness ? digest_new(&digest, "sha256", witness, error) : error_no_memory(error);
    if (result < 0)
        return result;
    plan_write(plan, conversion);
    draft_set_record(draft, conversion, &digest);
    draft_set_spans(draft, conversion);
    if ((result = draft_finish(draft, job->luks, next, error)) < 0)
        return result;
    if (!luks_conversion(*next))
        return error_set(error, ENOTSUP, "%s is not supported", (*next)->content.unsupported);
    uint32_t tokens = (*next)->content.token_set;
    return MIN(record_take_number(&tokens, "tokens", error), 0)
               ?: check_room_for_spans(*next, plan, error);
}

int record_flush_data(const struct convert_job *job, struct error *error)
{
    int result = store_flush(job->data);
    return result < 0 ? error_system(error, result, "cannot flush the data") : 0;
}

int record_commit(struct convert_job *job, struct luks *next, struct error *error)
{
    /* With one store, the commit's own first flush would do; but nobody should wait for the
     * header's lock while a whole step is written out. */
    int result = record_flush_data(job, error);
    if (result < 0 || (job->lock_header && (result = job->lock_header(job, true, error)) < 0))
        return result;
    result = luks2_commit(job->luks, next, job->header, error);
    if (job->lock_header)
        job->lock_header(job, false, error);
    return result;
}

int record_commit_draft(struct convert_job *job, struct draft *draft, struct error *error)
{
    auto_release(luks_free) struct luks *next = NULL;
    return draft_finish(draft, job->luks, &next, error) ?: record_commit(job, next, error);
}

int record_commit_plan(struct convert_job *job, const struct convert_plan *plan,
                       struct error *error)
{
    struct conversion conversion = *luks_conversion(job->luks);
    plan_write(plan, &conversion);
    struct draft draft = draft_from(job->luks);
    draft_set_spans(&draft, &conversion);
    return record_commit_draft(job, &draft, error);
}
