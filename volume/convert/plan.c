#include "volume/convert/plan.h"

#include "volume/luks/header.h"

uint32_t plan_unit_bytes(const struct conversion *conversion)
{
    return MAX(conversion->old.sector_bytes, conversion->new.sector_bytes);
}

unsigned plan_percent(const struct convert_plan *plan)
{
    return (unsigned)((double)plan->done_bytes / (double)plan->total_bytes * 100);
}

uint64_t plan_position(const struct convert_plan *plan, const struct conversion *conversion,
                       uint64_t bytes)
{
    return conversion->is_backward
               ? plan->total_bytes - plan->done_bytes - bytes
               : (conversion->moved.area_bytes + plan->done_bytes) % plan->total_bytes;
}

uint64_t plan_distance(const struct conversion *conversion, uint64_t position)
{
    uint64_t from = conversion_segment(conversion, SPAN_OLD, position, 0).offset_bytes;
    uint64_t to = conversion_segment(conversion, SPAN_NEW, position, 0).offset_bytes;
    return MAX(from, to) - MIN(from, to);
}

static void add_span(struct conversion *conversion, enum span_state state, uint64_t bytes)
{
    if (bytes)
        conversion->spans[conversion->span_count++] = (struct span){ state, bytes };
}

void plan_write(const struct convert_plan *plan, struct conversion *conversion)
{
    uint64_t waiting = plan->total_bytes - plan->done_bytes - plan->flight_bytes;
    uint64_t moved = MIN(conversion->moved.area_bytes, waiting);
    conversion->span_count = 0;
    add_span(conversion, SPAN_OLD, moved);
    if (conversion->is_backward || (conversion->moved.area_bytes && !waiting)) {
        add_span(conversion, SPAN_OLD, waiting - moved);
        add_span(conversion, SPAN_IN_FLIGHT, plan->flight_bytes);
        add_span(conversion, SPAN_NEW, plan->done_bytes);
    } else {
        add_span(conversion, SPAN_NEW, plan->done_bytes);
        add_span(conversion, SPAN_IN_FLIGHT, plan->flight_bytes);
        add_span(conversion, SPAN_OLD, waiting - moved);
    }
}

static int refuse_record(const char *fault, struct error *error)
{
    return error_set(error, EUCLEAN,
                     "the record of its conversion %s" HINT
                     "nothing was changed; check that the data and the header belong together, "
                     "and were copied whole",
                     fault);
}

static uint64_t bytes_from(uint64_t offset, uint64_t store_bytes)
{
    return store_bytes - MIN(offset, store_bytes);
}

/* cryptsetup leaves the last span "to the end". */
static uint64_t find_total(const struct conversion *conversion, uint64_t store_bytes)
{
    uint64_t fixed = 0;
    for (size_t i = 0; i < conversion->span_count; i++)
        fixed += conversion->spans[i].bytes;
    if (conversion->spans[conversion->span_count - 1].bytes)
        return fixed;
    if (conversion->old.area_bytes > fixed)
        return conversion->old.area_bytes;
    uint64_t offset = MAX(conversion->old.offset_bytes, conversion->new.offset_bytes);
    return MAX(fixed, round_down(bytes_from(offset, store_bytes), plan_unit_bytes(conversion)));
}

int plan_read(struct convert_plan *plan, const struct luks *luks, uint64_t store_bytes,
              struct error *error)
{
    const struct conversion *conversion = luks_conversion(luks);
    if (conversion->phase != PHASE_RUNNING) {
        const struct volume_spec *spec = &luks_summary(luks)->spec;
        uint64_t total = spec->area_bytes ?: bytes_from(spec->offset_bytes, store_bytes);
        *plan = (struct convert_plan){ total, conversion->phase == PHASE_TIDYING ? total : 0, 0 };
        return total ? 0 : refuse_record("describes no data", error);
    }

    struct conversion found = *conversion, expected = *conversion;
    *plan = (struct convert_plan){ .total_bytes = find_total(conversion, store_bytes) };
    found.span_count = 0;
    for (uint64_t i = 0, position = 0; i < conversion->span_count; i++) {
        const struct span *span = &conversion->spans[i];
        uint64_t bytes = span->bytes ?: plan->total_bytes - position;
        add_span(&found, span->state, bytes);
        plan->done_bytes += span->state == SPAN_NEW ? bytes : 0;
        plan->flight_bytes += span->state == SPAN_IN_FLIGHT ? bytes : 0;
        position += bytes;
    }
    plan_write(plan, &expected);
    bool is_usual = plan->total_bytes > 0 && found.span_count == expected.span_count;
    for (size_t i = 0; is_usual && i < found.span_count; i++)
        is_usual = found.spans[i].state == expected.spans[i].state &&
                   found.spans[i].bytes == expected.spans[i].bytes;
    return is_usual ? 0 : refuse_record("has its segments in an impossible order", error);
}

static bool lies_within(uint64_t offset, uint64_t bytes, uint64_t start, uint64_t end)
{
    return bytes == 0 || (offset >= start && bytes <= bytes_from(offset, end));
}

static bool has_safe_order(const struct convert_plan *plan, const struct conversion *conversion)
{
    uint64_t old = conversion->old.offset_bytes, new = conversion->new.offset_bytes;
    const struct volume_spec *moved = &conversion->moved;
    if (old != new && (conversion->is_backward != (new > old) ||
                       MAX(old, new) - MIN(old, new) < plan_unit_bytes(conversion)))
        return false;
    if (!moved->area_bytes)
        return true;
    /* It is converted as one step, and is out of the way of all others. */
    uint64_t left = plan->total_bytes - plan->done_bytes;
    bool is_whole = left == 0 || left - plan->flight_bytes >= moved->area_bytes ||
                    (left == moved->area_bytes && left == plan->flight_bytes);
    return is_whole && old != new &&
           (conversion->is_backward ? moved->offset_bytes >= new + plan->total_bytes
                                    : moved->offset_bytes == new);
}

int plan_check(const struct convert_plan *plan, const struct luks *luks, uint64_t store_bytes,
               bool is_attached, struct error *error)
{
    const struct conversion *conversion = luks_conversion(luks);
    uint64_t start = is_attached ? luks_header_bytes(luks) : 0;
    uint64_t total = plan->total_bytes, moved = conversion->moved.area_bytes;
    uint32_t unit = plan_unit_bytes(conversion);
    /* At its end, cryptsetup lets the header grow into what a shift has vacated. */
    uint64_t old_start = plan->done_bytes == total ? 0 : start;
    if (moved > total || !lies_within(conversion->new.offset_bytes, total, start, store_bytes) ||
        !lies_within(conversion->moved.offset_bytes, moved, start, store_bytes) ||
        !lies_within(conversion->old.offset_bytes + moved, total - moved, old_start, store_bytes))
        return refuse_record("has data beyond the disk's end, or within the header", error);
    if (total % unit || moved % unit || plan->done_bytes % unit || plan->flight_bytes % unit)
        return refuse_record("ends within a sector", error);
    if (conversion->mode == MODE_ENCRYPT && moved && total != conversion->old.area_bytes)
        return refuse_record("leaves out some of the data", error);
    return has_safe_order(plan, conversion)
               ? 0
               : refuse_record("would overwrite data before converting it", error);
}
