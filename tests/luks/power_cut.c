/* Cuts the power, or fails the call, at every storage call of every header operation.
 *
 *   header-power-cut IMAGE SEED STEPS TEARS
 *
 * IMAGE is a small volume whose keyslot 0 opens with "key 1". Each step picks an operation, and
 * interrupts it at each call in turn, TEARS times where the call changes the store. What is left
 * must be exactly the state before it or the state after. The next step starts from one of those
 * outcomes, so that operations also meet the torn and stale copies that earlier ones left.
 *
 * LUKS1 changes one keyslot at a time, so there the states between count too: see is_midway. */
#include "base/fd.h"
#include "tests/auth/rig.h"
#include "tests/auth/sim_store.h"
#include "volume/luks/backup.h"
#include "volume/luks/change.h"

#include <fcntl.h>
#include <stdio.h>

#define SLOT_COUNT 8
#define LUKS2_SLOT_COUNT 3
#define STRADDLING_SLOT 6 /* of LUKS1: its entry lies in two sectors */
#define MAX_IMAGE_BYTES (4 * MIB)

enum operation {
    ADD,
    CHANGE,
    BACK_UP,
    REMOVE,
    RESIZE,
    RESTORE,
    FORMAT,
    ERASE,
    OPERATION_COUNT
};
static const char *const names[] = { "add",    "change",  "backup", "remove",
                                     "resize", "restore", "format", "erase" };

struct state {
    unsigned keys[SLOT_COUNT]; /* the number in each keyslot's passphrase, or 0 */
    uint64_t area_bytes;
};

/* Which of a step's outcomes the next step should start from. */
enum sequel {
    ANY,
    FINISHED,
    FIRST_COPY_BAD,
    SECOND_COPY_BAD,
    SEQUEL_COUNT
};

struct step {
    enum operation operation;
    enum sequel sequel;
    int slot;
    struct state before, after;
};

/* Every run starts so. The second ADD takes the place that the backup has its keyslot in. */
static const struct scene {
    enum operation operation;
    enum sequel sequel;
} opening[] = {
    { ADD, FINISHED },          { CHANGE, FINISHED },        { ADD, FINISHED },
    { RESIZE, FIRST_COPY_BAD }, { REMOVE, SECOND_COPY_BAD }, { RESTORE, SECOND_COPY_BAD },
    { BACK_UP, FINISHED },
};

static const struct scene luks1_opening[] = {
    { ADD, FINISHED }, { CHANGE, FINISHED }, { REMOVE, FINISHED }, { ADD, FINISHED }
};

static struct kdf_request quick_kdf = { .iterations = 4, .memory_kib = 32, .lanes = 1 };
static bool is_luks1;
static struct dice dice;
static struct sim_store disk, backup;
static struct secret *volume_key;
static struct error error;
static size_t image_bytes;
static unsigned long cuts[OPERATION_COUNT], ended_before, ended_after, ended_midway, damaged_starts;

static struct secret *passphrase(unsigned number)
{
    char text[24];
    return secret_copy(text, snprintf(text, sizeof text, "key %u", number));
}

static void load(struct sim_store *sim, const uint8_t *image, uint64_t store_bytes)
{
    sim_store_reset(sim, &dice, store_bytes);
    REQUIRE(store_write(&sim->store, image, image_bytes, 0) == 0 && store_flush(&sim->store) == 0,
            "cannot load the image");
}

static bool is_in_state(const struct state *state)
{
    auto_release(luks_free) struct luks *luks = NULL;
    if (luks_read(&luks, &disk.store, &error) < 0 ||
        luks_summary(luks)->spec.area_bytes != state->area_bytes)
        return false;
    for (int slot = 0; slot < SLOT_COUNT; slot++) {
        if (!luks_keyslot(luks, slot) != !state->keys[slot])
            return false;
    }
    for (int slot = 0; slot < SLOT_COUNT; slot++) {
        auto_release(secret_free) struct secret *typed = passphrase(state->keys[slot]);
        auto_release(secret_free) struct secret *key = NULL;
        if (state->keys[slot] &&
            (luks_unlock(luks, &disk.store, typed, luks_keyslot_set(slot), &key, &error) < 0 ||
             memcmp(key->data, volume_key->data, key->bytes) != 0))
            return false;
    }
    return true;
}

static int perform(const struct step *step, struct luks *luks)
{
    auto_release(secret_free) struct secret *typed = passphrase(step->after.keys[step->slot]);
    auto_release(luks_free) struct luks *saved = NULL;
    const struct luks_new_key key = { volume_key, typed, quick_kdf, false };
    const struct luks_format_request request = {
        .spec = { .cipher = "adiantum", .sector_bytes = 4096 },
        .kdf = quick_kdf,
    };
    switch (step->operation) {
    case ADD:
        return luks_key_add(luks, &disk.store, step->slot, &key, &error);
    case CHANGE:
        return luks_key_change(luks, &disk.store, step->slot, &key, &error);
    case BACK_UP:
        sim_store_reset(&backup, &dice, luks_backup_bytes(luks));
        return luks_backup((struct luks_image){ luks, &disk.store }, &backup.store, &error);
    case REMOVE:
        return luks_key_remove(luks, &disk.store, step->slot, &error);
    case RESIZE:
        return luks_set_area_bytes(luks, &disk.store, step->after.area_bytes, &error);
    case ERASE:
        return luks_erase(luks, &disk.store, &error);
    case RESTORE:
        REQUIRE(luks_read(&saved, &backup.store, &error) == 0, "backup: %s", error.message);
        return luks_restore((struct luks_image){ saved, &backup.store }, luks, &disk.store, &error);
    default:
        return luks_format(&disk.store, &request, volume_key, typed, &error);
    }
}

/* Formatting gives up the old keys first, so in between there may be no volume at all. */
static bool is_unformatted(void)
{
    auto_release(luks_free) struct luks *luks = NULL;
    return luks_read(&luks, &disk.store, &error) < 0;
}

/* Whether LUKS1 was left in one of the states between, which *state becomes. In a change the new
 * key has a spare keyslot, and its own has the old key, none, or the new. */
static bool is_midway(const struct step *step, struct state *state)
{
    *state = step->before;
    for (int slot = 0; step->operation == ERASE && slot < SLOT_COUNT; slot++) {
        state->keys[slot] = 0;
        if (is_in_state(state))
            return true;
    }
    if (step->operation != CHANGE)
        return false;
    int spare = 0;
    while (state->keys[spare])
        spare++;
    state->keys[spare] = step->after.keys[step->slot];
    const unsigned stages[] = { step->before.keys[step->slot], 0, state->keys[spare] };
    for (size_t i = 0; i < COUNT_OF(stages); i++) {
        state->keys[step->slot] = stages[i];
        if (is_in_state(state))
            return true;
    }
    return false;
}

/* Returns the state that the attempt ended in; *finished if it made fewer calls than that. */
static struct state attempt(const struct step *step, const uint8_t *image, unsigned call,
                            bool *finished, bool *struck_change)
{
    auto_release(luks_free) struct luks *luks = NULL;
    load(&disk, image, step->operation == FORMAT ? LUKS_DEFAULT_HEADER_BYTES : image_bytes);
    REQUIRE(luks_read(&luks, &disk.store, &error) == 0, "%s", error.message);
    damaged_starts += luks_damage(luks) != NULL;
    disk.forbid_changes = step->operation == BACK_UP;
    sim_store_arm(&disk, dice_one_in(&dice, 4) ? FAULT_ERROR : FAULT_HALT, call);
    int result = perform(step, luks);
    *finished = !disk.struck;
    *struck_change = disk.lost_data;
    const char *name = names[step->operation];
    REQUIRE(result >= 0 || disk.struck, "%s failed: %s", name, error.message);
    REQUIRE(result < 0 || !disk.lost_data, "%s swallowed the failure of call %u", name, call);

    sim_store_cut_power(&disk);
    sim_store_arm(&disk, FAULT_NONE, 0);
    cuts[step->operation]++;
    if (is_in_state(&step->after)) {
        ended_after++;
        return step->after;
    }
    REQUIRE(result < 0, "%s succeeded, but did not last", name);
    struct state midway;
    if (is_luks1 && !is_in_state(&step->before) && is_midway(step, &midway)) {
        ended_midway++;
        return midway;
    }
    REQUIRE(is_in_state(&step->before) || (step->operation == FORMAT && is_unformatted()),
            "%s cut at call %u left neither the old keys nor the new: %s", name, call,
            error.message);
    ended_before++;
    return step->before;
}

static bool suits(enum sequel sequel, bool finished)
{
    auto_release(luks_free) struct luks *luks = NULL;
    if (sequel == ANY || sequel == FINISHED)
        return sequel == ANY || finished;
    return luks_read(&luks, &disk.store, &error) == 0 && luks_damage(luks) &&
           strstr(luks_damage(luks), sequel == FIRST_COPY_BAD ? "first" : "second");
}

/* Replaces image with one of the outcomes, and returns its state. */
static struct state cut_everywhere(const struct step *step, uint8_t *image, unsigned tears)
{
    static uint8_t chosen[MAX_IMAGE_BYTES];
    struct state state = step->before;
    unsigned candidates = 0;
    bool finished = false;
    /* With one copy bad from the start, a single unlucky write can be fatal; look harder. */
    load(&disk, image, image_bytes);
    if (suits(FIRST_COPY_BAD, false) || suits(SECOND_COPY_BAD, false))
        tears *= 5;
    for (unsigned call = 0; !finished; call++) {
        bool struck_change = true;
        for (unsigned tear = 0; tear < tears && struck_change; tear++) {
            struct state outcome = attempt(step, image, call, &finished, &struck_change);
            bool suitable = (struck_change || finished) && suits(step->sequel, finished);
            candidates += suitable;
            if (suitable ? dice_one_in(&dice, candidates) : finished && candidates == 0) {
                memcpy(chosen, disk.disk, image_bytes);
                state = outcome;
            }
        }
    }
    memcpy(image, chosen, image_bytes);
    return state;
}

/* Fill in the step's state after; false if the operation does not apply now. */
static bool plan(struct step *step, const struct state *saved)
{
    static unsigned last_key = 1;
    unsigned key_count = 0;
    for (int slot = 0; slot < SLOT_COUNT; slot++)
        key_count += step->before.keys[slot] != 0;
    step->after = step->before;
    unsigned *key = &step->after.keys[step->slot];
    bool in_use = *key;
    switch (step->operation) {
    case ADD:
    case CHANGE:
        *key = ++last_key;
        return in_use == (step->operation == CHANGE) && key_count < SLOT_COUNT;
    case REMOVE:
        *key = 0;
        return in_use && key_count > 1;
    case RESIZE:
        step->after.area_bytes += 4096;
        return true;
    case RESTORE:
        step->after = *saved;
        return true;
    default:
        return true;
    }
}

static void open_image(const char *path, uint8_t *image)
{
    auto_close int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t bytes = fd_read_all(fd, image, MAX_IMAGE_BYTES);
    REQUIRE(bytes > 0, "cannot read %s", path);
    image_bytes = bytes;
    load(&disk, image, image_bytes);
    auto_release(luks_free) struct luks *luks = NULL;
    auto_release(secret_free) struct secret *typed = passphrase(1);
    REQUIRE(luks_read(&luks, &disk.store, &error) == 0 &&
                luks_unlock(luks, &disk.store, typed, luks_keyslot_set(0), &volume_key, &error) ==
                    0 &&
                perform(&(struct step){ .operation = BACK_UP }, luks) == 0,
            "%s", error.message);
    is_luks1 = luks_summary(luks)->version == 1;
    if (is_luks1)
        quick_kdf = (struct kdf_request){ .iterations = KDF_MIN_PBKDF2_ITERATIONS };
}

/* LUKS1 records no size, and restoring it is not proof against a cut. */
static void choose(struct step *step, uint64_t index)
{
    const struct scene *script = is_luks1 ? luks1_opening : opening;
    if (index < (is_luks1 ? COUNT_OF(luks1_opening) : COUNT_OF(opening))) {
        step->operation = script[index].operation;
        step->sequel = script[index].sequel;
    } else {
        step->operation = dice_below(&dice, is_luks1 ? RESIZE : FORMAT);
        step->sequel = dice_below(&dice, is_luks1 ? FIRST_COPY_BAD : SEQUEL_COUNT);
    }
    step->slot = (int)dice_below(&dice, is_luks1 ? SLOT_COUNT : LUKS2_SLOT_COUNT);
    if (is_luks1 && index < COUNT_OF(luks1_opening))
        step->slot = STRADDLING_SLOT;
}

int main(int argc, char **argv)
{
    static uint8_t image[MAX_IMAGE_BYTES], doomed[MAX_IMAGE_BYTES];
    REQUIRE(argc == 5, "usage: header-power-cut IMAGE SEED STEPS TEARS");
    dice.state = rig_number(argv[2]);
    uint64_t steps = rig_number(argv[3]), tears = rig_number(argv[4]);
    open_image(argv[1], image);

    struct state state = { .keys = { 1 } }, saved = state;
    for (uint64_t i = 0; i < steps; i++) {
        struct step step = { .before = state };
        do
            choose(&step, i);
        while (!plan(&step, &saved));
        state = cut_everywhere(&step, image, tears);
        if (step.operation == BACK_UP)
            saved = state;
    }
    memcpy(doomed, image, image_bytes);
    cut_everywhere(&(struct step){ ERASE, FINISHED, 0, state, { .area_bytes = state.area_bytes } },
                   doomed, tears);
    if (!is_luks1) {
        /* Formatting would bring a stale copy back for a moment, so first make both current. */
        state = cut_everywhere(&(struct step){ RESIZE, FINISHED, 0, state, state }, image, 1);
        cut_everywhere(&(struct step){ FORMAT, FINISHED, 0, state, { .keys = { UINT32_MAX } } },
                       image, tears);
    }

    for (int operation = 0; operation < OPERATION_COUNT; operation++)
        printf("%s %lu\n", names[operation], cuts[operation]);
    printf("old %lu\nnew %lu\nmidway %lu\ndamaged %lu\n", ended_before, ended_after, ended_midway,
           damaged_starts);
    secret_free(volume_key);
    return 0;
}
