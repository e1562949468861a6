#include "volume/convert/tidy.h"

#include "volume/convert/record.h"
#include "volume/luks/key_area.h"

int tidy_key_area(const struct luks *luks, struct store *store, uint64_t start, uint64_t end,
                  struct error *error)
{
    int result = 0;
    for (uint64_t bytes; result == 0 && (bytes = key_area_next_gap(&luks->content, &start, end));
         start += bytes)
        result = key_area_scramble(store, start, bytes, error);
    return result;
}

/* Where old data lies that no step has overwritten. */
static void find_vacated(const struct conversion *was, uint64_t total_bytes,
                         struct conversion *tidying)
{
    uint64_t start = !was->is_backward       ? was->new.offset_bytes + total_bytes
                     : was->moved.area_bytes ? was->moved.offset_bytes
                                             : was->old.offset_bytes;
    uint64_t end = MIN(start + plan_distance(was, total_bytes), tidying->store_bytes);
    if (end > start && tidying->store_bytes - end < STORE_ALIGNMENT)
        end = tidying->store_bytes;
    tidying->vacated_offset_bytes = start;
    tidying->vacated_bytes = end - start;
}

int tidy_begin(struct convert_job *job, const struct convert_plan *plan, struct error *error)
{
    const struct conversion *was = luks_conversion(job->luks);
    uint32_t tokens = job->luks->content.token_set;
    int64_t store_bytes = record_store_bytes(job, error);
    int token = store_bytes < 0 ? (int)store_bytes : record_take_number(&tokens, "tokens", error);
    if (token < 0)
        return token;
    struct conversion tidying = {
        .mode = was->mode,
        .token = token,
        .store_bytes = store_bytes,
        .becomes_dynamic = was->mode != MODE_REENCRYPT || !was->old.area_bytes,
    };
    find_vacated(was, plan->total_bytes, &tidying);

    /* Meanwhile the size is fixed, so that cryptsetup keeps out of what is to be wiped. */
    struct volume_spec spec = was->new;
    spec.area_bytes = plan->total_bytes;
    struct draft draft = draft_from(job->luks);
    draft_end_record(&draft, job->luks, &spec, was->new_digest);
    draft_set_token(&draft, &tidying);
    return record_commit_draft(job, &draft, error);
}

/* No key vouches for the token, so with a detached header it gets no say over the data's store. */
static int wipe(struct convert_job *job, const struct conversion *tidying,
                const struct volume_spec *spec, uint64_t store_bytes, struct error *error)
{
    bool is_attached = job->header == job->data;
    int64_t header_end = is_attached && tidying->mode == MODE_ENCRYPT
                             ? (int64_t)spec->offset_bytes
                             : key_area_end(&job->luks->content, job->header, error);
    if (header_end < 0)
        return (int)header_end;
    uint64_t start = tidying->vacated_offset_bytes;
    uint64_t end = MIN(start + tidying->vacated_bytes, store_bytes);
    bool is_unused = start >= luks_header_bytes(job->luks) &&
                     (end <= spec->offset_bytes ||
                      (spec->area_bytes && start >= spec->offset_bytes + spec->area_bytes));
    int result =
        tidy_key_area(job->luks, job->header, 2 * job->luks->copy_bytes, header_end, error);
    if (result == 0 && is_attached && is_unused && start < end)
        result = key_area_scramble(job->data, start, end - start, error);
    return result;
}

/* The noise must be on the disk before the filesystem takes those blocks back. */
static int shorten(struct convert_job *job, const struct conversion *tidying, uint64_t data_end,
                   uint64_t store_bytes, struct error *error)
{
    if (!job->shorten_data || !tidying->vacated_bytes ||
        tidying->vacated_offset_bytes != data_end || store_bytes == data_end ||
        store_bytes - data_end > tidying->vacated_bytes + STORE_ALIGNMENT)
        return 0;
    return record_flush_data(job, error) ?: job->shorten_data(job, data_end, error);
}

int tidy_run(struct convert_job *job, struct error *error)
{
    const struct conversion tidying = *luks_conversion(job->luks);
    const struct volume_spec spec = luks_summary(job->luks)->spec;
    uint64_t data_end = spec.offset_bytes + spec.area_bytes;
    int64_t store_bytes = record_store_bytes(job, error);
    if (store_bytes < 0)
        return (int)store_bytes;
    bool is_attached = job->header == job->data;
    if ((uint64_t)store_bytes < data_end ||
        (is_attached && spec.offset_bytes < luks_header_bytes(job->luks)) ||
        (!is_attached && (uint64_t)store_bytes != tidying.store_bytes &&
         (uint64_t)store_bytes != data_end))
        return error_set(error, EUCLEAN,
                         "the header was converting something of another size" HINT
                         "check that the data and the header belong together");
    int result = wipe(job, &tidying, &spec, store_bytes, error)
                     ?: shorten(job, &tidying, data_end, store_bytes, error);
    if (result < 0 || (store_bytes = record_store_bytes(job, error)) < 0)
        return result ?: (int)store_bytes;

    struct draft draft = draft_from(job->luks);
    draft_remove_token(&draft, tidying.token);
    /* dm-crypt cannot reach to the end of a disk that ends inside a sector. */
    uint64_t room = store_bytes - spec.offset_bytes, rest = room % (spec.sector_bytes ?: 1);
    if (tidying.becomes_dynamic)
        draft_set_area_bytes(&draft, rest ? room - rest : 0);
    return record_commit_draft(job, &draft, error);
}

int convert_check_abandon(const struct convert_job *job, struct error *error)
{
    const struct conversion *conversion = luks_conversion(job->luks);
    const char *verb = conversion_verb(conversion->mode);
    struct convert_plan plan;
    int64_t store_bytes = record_store_bytes(job, error);
    int result =
        store_bytes < 0 ? (int)store_bytes : plan_read(&plan, job->luks, store_bytes, error);
    if (result < 0)
        return result;
    if (plan.done_bytes || plan.flight_bytes)
        error_set(error, ENOTSUP, "its %sion cannot be abandoned: %s of it may be converted", verb,
                  size_text(plan.done_bytes + plan.flight_bytes).text);
    else if (conversion->phase != PHASE_RUNNING || conversion->moved.area_bytes)
        error_set(error, ENOTSUP, "its %sion cannot be abandoned: it began by moving data", verb);
    else if (conversion->mode == MODE_ENCRYPT)
        return error_set(error, ENOTSUP,
                         "nothing is encrypted yet, so there is no volume to go back to" HINT
                         "the data is as it was: remove the header's file");
    else
        return 0;
    return error_hint(error, "to finish it, run: nbdcrypt %s %s", verb, job->luks->words);
}

/* As with any keyslot that is removed, the header forgets it before it is wiped. */
int convert_abandon(struct convert_job *job, struct error *error)
{
    const struct conversion *conversion = luks_conversion(job->luks);
    struct draft draft = draft_from(job->luks);
    draft_end_record(&draft, job->luks, &conversion->old, conversion->old_digest);
    int result = record_commit_draft(job, &draft, error);
    int64_t end = result ?: key_area_end(&job->luks->content, job->header, error);
    if (end < 0)
        return (int)end;
    return tidy_key_area(job->luks, job->header, 2 * job->luks->copy_bytes, end, error)
               ?: key_area_flush(job->header, error);
}
