#include "tests/auth/sim_store.h"

#include "tests/auth/rig.h"

#include <inttypes.h>

#define PAGE_BYTES 4096
#define MAX_UNFLUSHED 65536

struct unflushed {
    uint64_t offset;
    size_t bytes;
    uint8_t *data;
};

enum call {
    CALL_READ,
    CALL_WRITE,
    CALL_DISCARD,
    CALL_FLUSH,
};

/* Returns how much of its work the call does: all, or less and then *result is an error. */
static size_t begin_call(struct sim_store *sim, size_t bytes, enum call call, int *result)
{
    REQUIRE(call == CALL_READ || !sim->forbid_changes, "a read-only volume changed its store");
    *result = -EIO;
    if (sim->struck && sim->fault == FAULT_HALT)
        return 0;
    bool counts = sim->fault != FAULT_NONE && (call == CALL_FLUSH || !sim->only_flushes);
    if (counts && !sim->struck && sim->calls_to_fault-- == 0) {
        sim->struck = true;
        sim->lost_data = call == CALL_WRITE || call == CALL_FLUSH;
        return dice_one_in(sim->dice, 2) ? bytes : dice_below(sim->dice, (uint32_t)bytes + 1);
    }
    *result = 0;
    return bytes;
}

static void check_range(const struct sim_store *sim, uint64_t bytes, uint64_t offset)
{
    REQUIRE(offset <= sim->size_bytes && bytes <= sim->size_bytes - offset,
            "access beyond the store, at %" PRIu64, offset);
}

static int sim_read(struct store *store, void *buffer, size_t bytes, uint64_t offset)
{
    struct sim_store *sim = (struct sim_store *)store;
    check_range(sim, bytes, offset);
    REQUIRE(offset + bytes <= sim->read_limit, "recovery read outside the journal");
    if (sim->bad_offset && sim->bad_offset - offset < bytes)
        return -EIO;
    int result;
    const uint8_t *source = sim->evicted && sim->unflushed_count == 0 ? sim->disk : sim->cache;
    memcpy(buffer, source + offset, begin_call(sim, bytes, CALL_READ, &result));
    return result;
}

/* Note that the cache has changed. */
static void remember(struct sim_store *sim, size_t bytes, uint64_t offset)
{
    if (bytes == 0)
        return;
    uint8_t *data = malloc(bytes);
    REQUIRE(data && sim->unflushed_count < MAX_UNFLUSHED, "too many unflushed writes");
    memcpy(data, sim->cache + offset, bytes);
    sim->unflushed[sim->unflushed_count++] = (struct unflushed){ offset, bytes, data };
    for (size_t page = offset / PAGE_BYTES; page * PAGE_BYTES < offset + bytes; page++)
        sim->touched[page] = true;
}

static int sim_write(struct store *store, const void *buffer, size_t bytes, uint64_t offset)
{
    struct sim_store *sim = (struct sim_store *)store;
    check_range(sim, bytes, offset);
    int result;
    bytes = begin_call(sim, bytes, CALL_WRITE, &result);
    memcpy(sim->cache + offset, buffer, bytes);
    remember(sim, bytes, offset);
    sim->write_count++;
    return result;
}

static int sim_discard(struct store *store, uint64_t bytes, uint64_t offset)
{
    struct sim_store *sim = (struct sim_store *)store;
    check_range(sim, bytes, offset);
    int result;
    bytes = begin_call(sim, bytes, CALL_DISCARD, &result);
    dice_fill(sim->dice, sim->cache + offset, bytes);
    remember(sim, bytes, offset);
    return result;
}

static void tear(struct sim_store *sim, const struct unflushed *write)
{
    static const size_t units[] = { 16, 512, 512, 4096 };
    size_t unit = units[dice_below(sim->dice, COUNT_OF(units))];
    /* From nearly whole to shredded. */
    unsigned rarity = 1 + dice_below(sim->dice, dice_one_in(sim->dice, 2) ? 3 : 32);
    for (size_t done = 0, bytes; done < write->bytes; done += bytes) {
        bytes = MIN(write->bytes - done, unit - (write->offset + done) % unit);
        uint8_t *place = sim->disk + write->offset + done;
        if (!dice_one_in(sim->dice, rarity))
            memcpy(place, write->data + done, bytes);
        else if (dice_one_in(sim->dice, 2) && memcmp(place, write->data + done, bytes) != 0)
            dice_fill(sim->dice, place, bytes);
    }
}

static void write_back(struct sim_store *sim, bool orderly)
{
    for (size_t i = 0; i < sim->unflushed_count; i++) {
        size_t pick = orderly ? i : i + dice_below(sim->dice, (uint32_t)(sim->unflushed_count - i));
        struct unflushed write = sim->unflushed[pick];
        sim->unflushed[pick] = sim->unflushed[i];
        unsigned fate = orderly ? 0 : dice_below(sim->dice, 3);
        if (fate == 0)
            memcpy(sim->disk + write.offset, write.data, write.bytes);
        else if (fate == 1)
            tear(sim, &write);
        free(write.data);
    }
    sim->unflushed_count = 0;
}

static int sim_flush(struct store *store)
{
    struct sim_store *sim = (struct sim_store *)store;
    int result;
    size_t done = begin_call(sim, 1, CALL_FLUSH, &result);
    if (done || sim->fault == FAULT_ERROR)
        write_back(sim, done);
    sim->cache_misleads |= !done && sim->fault == FAULT_ERROR;
    return result;
}

static int64_t sim_size(struct store *store)
{
    return (int64_t)((struct sim_store *)store)->size_bytes;
}

static const struct store_ops sim_ops = {
    .read = sim_read,
    .write = sim_write,
    .flush = sim_flush,
    .discard = sim_discard,
    .size = sim_size,
};

void sim_store_reset(struct sim_store *sim, struct dice *dice, uint64_t size_bytes)
{
    if (!sim->cache) {
        sim->store.ops = &sim_ops;
        sim->cache = calloc(1, SIM_STORE_BYTES);
        sim->disk = calloc(1, SIM_STORE_BYTES);
        sim->unflushed = calloc(MAX_UNFLUSHED, sizeof *sim->unflushed);
    }
    REQUIRE(sim->cache && sim->disk && sim->unflushed && size_bytes <= SIM_STORE_BYTES,
            "out of memory");
    write_back(sim, true);
    for (size_t page = 0; page < COUNT_OF(sim->touched); page++)
        if (sim->touched[page]) {
            memset(sim->cache + page * PAGE_BYTES, 0, PAGE_BYTES);
            memset(sim->disk + page * PAGE_BYTES, 0, PAGE_BYTES);
            sim->touched[page] = false;
        }
    sim->dice = dice;
    sim->size_bytes = size_bytes;
    sim->read_limit = UINT64_MAX;
    sim->forbid_changes = sim->cache_misleads = false;
    sim_store_arm(sim, FAULT_NONE, 0);
}

void sim_store_arm(struct sim_store *sim, enum fault fault, unsigned calls_to_fault)
{
    sim->fault = fault;
    sim->calls_to_fault = calls_to_fault;
    sim->struck = sim->lost_data = false;
}

void sim_store_cut_power(struct sim_store *sim)
{
    write_back(sim, false);
    sim->cache_misleads = false;
    for (size_t page = 0; page < COUNT_OF(sim->touched); page++)
        if (sim->touched[page])
            memcpy(sim->cache + page * PAGE_BYTES, sim->disk + page * PAGE_BYTES, PAGE_BYTES);
}

void sim_store_cut_narrowly(struct sim_store *sim)
{
    if (sim->unflushed_count > 0) {
        struct unflushed *write = &sim->unflushed[dice_below(sim->dice, sim->unflushed_count)];
        size_t bytes = MIN(write->bytes, PAGE_BYTES), cut = dice_below(sim->dice, bytes);
        unsigned fate = dice_below(sim->dice, 4);
        if (fate == 0)
            memset(write->data, dice_one_in(sim->dice, 2) ? 0 : 0xff, bytes);
        else if (fate == 1)
            memcpy(write->data + cut, sim->disk + write->offset + cut, bytes - cut);
        else
            dice_fill(sim->dice, write->data, MIN(bytes, 512));
    }
    write_back(sim, true);
    sim_store_cut_power(sim);
}

void sim_store_fail_flush(struct sim_store *sim)
{
    write_back(sim, false);
    sim->cache_misleads = true;
}
