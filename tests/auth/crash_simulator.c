/* Seeded histories of an authenticated volume on a disk that crashes.
 *
 *   crash-simulator FIRST_SEED COUNT [FUNCTION]
 *
 * Every flushed write must survive, every other sector must be old or new, and none may fail its
 * check. A failure names its seed and aborts. FUNCTION of volume/auth/ has its flushes left out. */
#include "tests/auth/hooks.h"
#include "tests/auth/oracle.h"
#include "tests/auth/rig.h"
#include "tests/auth/sim_store.h"
#include "volume/auth/auth.h"

#include <inttypes.h>
#include <sodium.h>
#include <stdio.h>
#include <sys/mman.h>

#define MAX_SESSIONS 8
#define MAX_REQUESTS 24

static struct {
    uint64_t requests, power_cuts, deaths, store_errors, clean_closes, readonly_opens;
    uint64_t faults_in_recovery, faults_in_grow, grows, bad_blocks, doubtful_salvages;
} tally;

static struct dice dice;
static struct sim_store disk;
static struct oracle oracle;
static struct carryover *carryover;
static uint8_t buffer[ORACLE_SECTORS * VOLUME_MAX_SECTOR_BYTES];

struct history {
    struct volume_spec spec;
    struct secret *key;
    size_t least_sectors;                /* the size that is certain */
    bool size_tried[ORACLE_SECTORS + 1]; /* and those that are possible */
    size_t hot_sector;                   /* most requests fall near it, to collide */
    uint32_t version;
    bool closed_cleanly;
    bool inherited; /* the carryover is a dead process's */
};

static size_t sectors_of(const struct history *history, const struct volume *volume)
{
    return volume_size_bytes(volume) / history->spec.sector_bytes;
}

/* A call may fail only because the store did, and never by a failed check. */
static bool succeeded(int result, const char *what)
{
    REQUIRE(result == 0 || (result == -EIO && disk.struck), "%s: %s", what, strerror(-result));
    return result == 0;
}

static bool check_sectors(const struct history *history, struct volume *volume, size_t first,
                          size_t count)
{
    size_t sector_bytes = history->spec.sector_bytes;
    if (!succeeded(volume_read(volume, buffer, count * sector_bytes, first * sector_bytes), "read"))
        return false;
    for (size_t i = 0; i < count; i++)
        oracle_check(&oracle, first + i, buffer + i * sector_bytes, sector_bytes);
    return true;
}

static bool write_halves(struct history *history, struct volume *volume, size_t first, size_t count,
                         bool durable)
{
    size_t half_bytes = history->spec.sector_bytes / 2;
    uint32_t version = ++history->version;
    for (size_t i = 0; i < count; i++)
        rig_content(buffer + i * half_bytes, half_bytes, first + i, version);
    bool done = succeeded(
        volume_write(volume, buffer, count * half_bytes, first * half_bytes, durable), "write");
    oracle_write(&oracle, first, count, version, done);
    return done;
}

static bool request(struct history *history, struct volume *volume)
{
    size_t sectors = sectors_of(history, volume), sector_bytes = history->spec.sector_bytes;
    size_t first = dice_one_in(&dice, 6) ? dice_next(&dice) % sectors
                                         : (history->hot_sector + dice_below(&dice, 8)) % sectors;
    size_t count = 1 + dice_below(&dice, dice_one_in(&dice, 16) ? 40 : 4);
    count = MIN(count, sectors - first);
    bool durable = dice_one_in(&dice, 8), done;
    tally.requests++;

    switch (dice_below(&dice, 10)) {
    case 0:
    case 1:
        return check_sectors(history, volume, first, count);
    case 2:
    case 3:
        first = 0;
        count = ORACLE_SECTORS;
        durable = true;
        done = succeeded(volume_flush(volume), "flush");
        break;
    case 4:
        done = succeeded(
            volume_discard(volume, count * sector_bytes, first * sector_bytes, durable), "discard");
        oracle_write(&oracle, 2 * first, 2 * count, 0, done);
        break;
    case 5:
        done =
            write_halves(history, volume, 2 * first + dice_below(&dice, 2), 2 * count - 1, durable);
        break;
    default:
        done = write_halves(history, volume, 2 * first, 2 * count, durable);
    }
    if (done && durable)
        oracle_flush(&oracle, first, count);
    return done;
}

static void arm(unsigned call_limit)
{
    disk.only_flushes = dice_one_in(&dice, 2);
    sim_store_arm(&disk, dice_one_in(&dice, 4) ? FAULT_ERROR : FAULT_HALT,
                  dice_below(&dice, disk.only_flushes ? call_limit / 4 : call_limit));
}

static void lose_carryover(struct history *history)
{
    REQUIRE(madvise(carryover, sizeof *carryover, MADV_REMOVE) == 0, "cannot clear the carryover");
    history->inherited = false;
    oracle_forget(&oracle);
}

/* The process is gone. So, perhaps, is its parent, or the power. */
static void crash(struct history *history)
{
    bool store_error = disk.struck && disk.fault == FAULT_ERROR;
    tally.store_errors += store_error;
    history->closed_cleanly = false;
    if (dice_one_in(&dice, 2)) {
        tally.power_cuts++;
        sim_store_cut_power(&disk);
        lose_carryover(history);
    } else if (store_error || dice_one_in(&dice, 3)) {
        lose_carryover(history);
    } else {
        /* A halted store fails every call, which the process would not have lived to note. */
        tally.deaths++;
        carryover->flush_error = 0;
        history->inherited = true;
    }
    sim_store_arm(&disk, FAULT_NONE, 0);
}

/* Open the volume and check all of it; or, if the store fails first, return NULL. */
static struct volume *open_and_check(struct history *history, bool readonly)
{
    struct volume *volume = NULL;
    struct error error;
    uint64_t writes_before = disk.write_count;
    history->spec.readonly = disk.forbid_changes = readonly;
    disk.read_limit = history->spec.offset_bytes + FRONT_BYTES;
    int result = volume_open(&volume, &disk.store, &history->spec, history->key, carryover, &error);
    disk.read_limit = UINT64_MAX;
    if (result < 0) {
        succeeded(result, error.message);
        return NULL;
    }
    REQUIRE(!history->closed_cleanly || disk.struck || disk.write_count == writes_before,
            "a clean close left something to replay");

    size_t sectors = sectors_of(history, volume);
    REQUIRE(disk.struck || (sectors >= history->least_sectors && history->size_tried[sectors]),
            "the volume has %zu sectors", sectors);
    if (disk.struck || !check_sectors(history, volume, 0, sectors)) {
        volume_free(volume);
        return NULL;
    }
    /* What recovery has shown, it must keep. */
    if (!readonly)
        history->least_sectors = sectors;
    if (!readonly && !history->inherited)
        oracle_flush(&oracle, 0, ORACLE_SECTORS);
    return volume;
}

static void look_without_writing(struct history *history)
{
    tally.readonly_opens++;
    struct volume *volume = open_and_check(history, true);
    REQUIRE(volume_flush(volume) == 0 && volume_finish(volume) == 0, "read-only flush failed");
    volume_free(volume);
    disk.forbid_changes = false;
}

/* With a bad block in a slot, a sector is right, or an error, or declared doubtful. */
static void salvage(struct history *history)
{
    struct volume_spec spec = history->spec;
    spec.readonly = spec.salvage = disk.forbid_changes = true;
    disk.bad_offset = spec.offset_bytes + slot_offset(dice_below(&dice, 2)) +
                      dice_below(&dice, 3 * AUTH_BLOCK_BYTES);
    tally.bad_blocks++;
    struct error error;
    auto_release(volume_free) struct volume *volume = NULL;
    REQUIRE(volume_open(&volume, &disk.store, &spec, history->key, carryover, &error) == 0, "%s",
            error.message);
    bool doubtful = volume_doubts(volume).journal;
    tally.doubtful_salvages += doubtful;

    size_t damaged = 0;
    for (size_t i = 0; (!doubtful || history->closed_cleanly) && i < sectors_of(history, volume);
         i++) {
        /* A batch that is torn just where it cannot be read is seen only this once, so what other
         * opens have shown neither binds this one nor is bound by it. */
        const struct sector_history before = oracle.sectors[i];
        oracle.sectors[i].visible = 0;
        if (volume_read(volume, buffer, spec.sector_bytes, i * spec.sector_bytes) == 0)
            oracle_check(&oracle, i, buffer, spec.sector_bytes);
        else
            damaged++;
        oracle.sectors[i] = before;
    }
    REQUIRE(damaged <= !history->closed_cleanly, "a bad block cost %zu sectors", damaged);

    /* No writer may empty a journal that it could not read. */
    spec.readonly = disk.forbid_changes = false;
    volume_free(TAKE(volume));
    REQUIRE((!doubtful && !damaged) ||
                volume_open(&volume, &disk.store, &spec, history->key, carryover, &error) == -EIO,
            "an unreadable journal was opened for writing");
    disk.bad_offset = 0;
}

static void grow(struct history *history)
{
    struct volume_spec *spec = &history->spec;
    size_t sectors = auth_usable_bytes(spec->area_bytes, spec->sector_bytes) / spec->sector_bytes;
    sectors += dice_below(&dice, dice_one_in(&dice, 4) ? 140 : 8);
    sectors = MIN(sectors, ORACLE_SECTORS);
    spec->area_bytes = auth_area_bytes(sectors * spec->sector_bytes, spec->sector_bytes);
    spec->readonly = false;
    disk.size_bytes = spec->offset_bytes + spec->area_bytes;
    history->size_tried[sectors] = true;
    tally.grows++;

    struct error error;
    arm(18);
    if (succeeded(auth_grow(&disk.store, spec, history->key, NULL, &error), "grow"))
        history->least_sectors = sectors;
    tally.faults_in_grow += disk.struck;
    crash(history);
}

/* Wherever this history's batches can have put an entry, and then some. */
static void check_slots_are_erased(const struct history *history)
{
    static const uint8_t zeroes[32 * KIB];
    for (unsigned slot = 0; slot < 2; slot++) {
        uint64_t offset = history->spec.offset_bytes + slot_offset(slot) + AUTH_BLOCK_BYTES;
        REQUIRE(memcmp(disk.disk + offset, zeroes, sizeof zeroes) == 0,
                "a clean close left sectors in slot %u", slot);
    }
}

static void run_session(struct history *history)
{
    if (dice_one_in(&dice, 2))
        arm(dice_one_in(&dice, 2) ? 16 : 32);
    auto_release(volume_free) struct volume *volume = open_and_check(history, false);
    if (!volume) {
        tally.faults_in_recovery++;
        crash(history);
        return;
    }
    history->closed_cleanly = false;
    if (!disk.struck)
        arm(dice_one_in(&dice, 2) ? 16 : 80);

    bool well = true;
    for (unsigned left = dice_below(&dice, MAX_REQUESTS); well && left > 0; left--)
        well = request(history, volume);
    if (disk.fault == FAULT_ERROR && disk.lost_data) {
        REQUIRE(volume_flush(volume) < 0, "a flush succeeded after the store had failed");
        disk.evicted = dice_one_in(&dice, 2);
        check_sectors(history, volume, 0, sectors_of(history, volume));
        disk.evicted = false;
    }

    bool finished = well && dice_one_in(&dice, 3) && succeeded(volume_finish(volume), "finish");
    volume_free(TAKE(volume));
    if (finished)
        oracle_flush(&oracle, 0, ORACLE_SECTORS);
    tally.clean_closes += finished;
    /* A close cannot be blamed for what an earlier failed flush hid from it. */
    bool clean = finished && !disk.cache_misleads;
    if (clean)
        check_slots_are_erased(history);
    crash(history);
    history->closed_cleanly = clean;
}

static const struct aead *pick_cipher(void)
{
    size_t count = 1;
    while (aead_at(count))
        count++;
    return aead_at(dice_one_in(&dice, 4) ? dice_next(&dice) % count : 0);
}

static void run_history(uint64_t seed)
{
    snprintf(rig_context, sizeof rig_context, "seed %" PRIu64, seed);
    dice.state = seed;
    dice.state = dice_next(&dice);

    uint32_t sector_bytes = 512u << dice_below(&dice, 4);
    size_t sectors =
        dice_one_in(&dice, 3) ? 120 + dice_below(&dice, 24) : 1 + dice_below(&dice, 24);
    struct history history = { .least_sectors = sectors, .hot_sector = sectors > 124 ? 124 : 0 };
    history.size_tried[sectors] = true;
    history.spec = rig_spec(pick_cipher(), sector_bytes, sectors);
    history.key = auth_key_new();
    hook_tuning.batch_bytes =
        (1 + dice_below(&dice, dice_one_in(&dice, 8) ? 200 : 12)) * sector_bytes;
    hook_tuning.batch_records = 1 + dice_below(&dice, 12);
    sim_store_reset(&disk, &dice, history.spec.offset_bytes + history.spec.area_bytes);
    oracle_reset(&oracle);
    lose_carryover(&history);

    struct error error;
    REQUIRE(auth_format(&disk.store, &history.spec, history.key, NULL, &error) == 0, "%s",
            error.message);
    sim_store_cut_power(&disk);
    history.closed_cleanly = true;

    for (unsigned left = 1 + dice_below(&dice, MAX_SESSIONS); left > 0; left--) {
        run_session(&history);
        if (dice_one_in(&dice, 4))
            look_without_writing(&history);
        if (dice_one_in(&dice, 6))
            salvage(&history);
        if (dice_one_in(&dice, 6))
            grow(&history);
    }
    volume_free(open_and_check(&history, false));
    secret_free(history.key);
}

static void seeded_bytes(void *bytes, size_t count)
{
    dice_fill(&dice, bytes, count);
}

int main(int argc, char **argv)
{
    strcpy(rig_context, "crash-simulator");
    REQUIRE(argc == 3 || argc == 4, "usage: FIRST_SEED COUNT [FUNCTION]");
    uint64_t first_seed = rig_number(argv[1]), count = rig_number(argv[2]);
    if (argc == 4)
        hook_unflushing_function = argv[3];

    /* Keys and nonces follow the seed too, so that a failure repeats to the byte. */
    static randombytes_implementation seeded = { .buf = seeded_bytes };
    randombytes_set_implementation(&seeded);
    REQUIRE(sodium_init() >= 0, "libsodium does not start");
    carryover = rig_shared_memory(sizeof *carryover);

    for (uint64_t i = 0; i < count; i++)
        run_history(first_seed + i);
    printf("{\"histories\": %" PRIu64 ", \"requests\": %" PRIu64 ", \"power_cuts\": %" PRIu64
           ", \"deaths\": %" PRIu64 ", \"store_errors\": %" PRIu64 ", \"clean_closes\": %" PRIu64
           ", \"readonly_opens\": %" PRIu64 ", \"faults_in_recovery\": %" PRIu64
           ", \"grows\": %" PRIu64 ", \"faults_in_grow\": %" PRIu64 ", \"bad_blocks\": %" PRIu64
           ", \"doubtful_salvages\": %" PRIu64 "}\n",
           count, tally.requests, tally.power_cuts, tally.deaths, tally.store_errors,
           tally.clean_closes, tally.readonly_opens, tally.faults_in_recovery, tally.grows,
           tally.faults_in_grow, tally.bad_blocks, tally.doubtful_salvages);
    return 0;
}
