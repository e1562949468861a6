/* Cuts the power just after every write of a conversion, and again while it recovers.
 *
 *   convert-power-cut SCENE SEED cuts TEARS      each TEARS times; the data must come back whole
 *   convert-power-cut SCENE SEED flushes TRIES   leave out each in turn; some cut must then fail
 *
 * At a cut each unflushed write is lost, kept or torn, in any order. Some interruptions are kills,
 * which leave those writes for a later cut. Each flush also fails, once for three tears. */
#include "tests/auth/rig.h"
#include "tests/convert/scenes.h"

#include <stdio.h>

#define MAX_TRIES 1000
#define MAX_INTERRUPTIONS 3

static unsigned long cuts, later_cuts, kills, lost_copies, uses;

static void cut_power(const struct scene *scene)
{
    void (*cut)(struct sim_store *) =
        dice_one_in(&grid.dice, 3) ? sim_store_cut_narrowly : sim_store_cut_power;
    cut(&grid.data.sim);
    cut(&grid.header.sim);
    grid.is_off = grid.data.ignores_flushes = grid.header.ignores_flushes = false;
    if (dice_one_in(&grid.dice, 3))
        lost_copies += scene_lose_header_copy(scene, (int)dice_below(&grid.dice, 2));
    if (dice_one_in(&grid.dice, 2))
        uses += scene_use_plaintext(scene);
}

/* Returns what is wrong, or NULL. */
static const char *live_through(const struct scene *scene, unsigned last_write,
                                unsigned ignored_flush, unsigned interruptions)
{
    scene_reset(scene);
    grid.ignored_flush = ignored_flush;
    const char *fault = NULL;
    for (unsigned i = 0; !fault && i < interruptions; i++) {
        grid.last_write = i == 0 ? last_write : grid.writes + 1 + dice_below(&grid.dice, 8);
        fault = scene_command(scene);
        grid.ignored_flush = 0;
        if (i + 1 < interruptions && dice_one_in(&grid.dice, 2)) {
            kills++;
            grid.is_off = false;
        } else {
            *(i == 0 ? &cuts : &later_cuts) += 1;
            cut_power(scene);
        }
    }
    grid.last_write = 0;
    return fault ?: scene_command(scene) ?: scene_check(scene);
}

/* The cache goes on showing what the disk did not take, until the machine restarts. */
static const char *fail_flush(const struct scene *scene, unsigned flush)
{
    scene_reset(scene);
    grid.failing_flush = flush;
    const char *fault = scene_command(scene);
    grid.failing_flush = grid.is_off = 0;
    fault = fault ?: scene_command(scene);
    sim_store_cut_power(&grid.data.sim);
    sim_store_cut_power(&grid.header.sim);
    return fault ?: scene_command(scene) ?: scene_check(scene);
}

static void cut_everywhere(const struct scene *scene, unsigned writes, unsigned flushes,
                           unsigned tears)
{
    for (unsigned i = 0; i < flushes * tears; i += 3) {
        const char *fault = fail_flush(scene, 1 + i / tears);
        REQUIRE(!fault, "after flush %u of %u failed: %s", 1 + i / tears, flushes, fault);
    }
    for (unsigned write = 1; write <= writes; write++) {
        for (unsigned tear = 0; tear < tears; tear++) {
            const char *fault = live_through(scene, write, 0, 1 + tear % MAX_INTERRUPTIONS);
            REQUIRE(!fault, "after write %u of %u: %s", write, writes, fault);
        }
    }
    printf("{\"writes\": %u, \"cuts\": %lu, \"later cuts\": %lu, \"kills\": %lu, "
           "\"lost copies\": %lu, \"uses\": %lu}\n",
           writes, cuts, later_cuts, kills, lost_copies, uses);
}

static const char *seek_fault(const struct scene *scene, unsigned flush, unsigned tries)
{
    const char *fault = live_through(scene, 0, flush, 1);
    unsigned next_write = grid.writes_at_ignored + 1;
    for (unsigned try = 0; !fault && try < tries; try++)
        fault =
            live_through(scene, next_write + (try % 3 ? 0 : dice_below(&grid.dice, 6)), flush, 1);
    return fault;
}

/* Harm to the volume is sought first. Some flushes only make good what a success promises. */
static void ignore_each_flush(const struct scene *scene, unsigned flushes, unsigned tries)
{
    for (unsigned flush = 1; flush <= flushes; flush++) {
        grid.trusts_success = true;
        const char *fault = seek_fault(scene, flush, tries);
        grid.trusts_success = false;
        fault = fault ?: seek_fault(scene, flush, MAX_TRIES);
        REQUIRE(fault, "flush %u of %u can be left out", flush, flushes);
        printf("%u: %s\n", flush, fault);
    }
}

int main(int argc, char **argv)
{
    REQUIRE(argc == 5, "usage: convert-power-cut SCENE SEED cuts|flushes COUNT");
    const struct scene *scene = scene_named(argv[1]);
    snprintf(rig_context, sizeof rig_context, "%s, seed %s", argv[1], argv[2]);
    grid.dice.state = rig_number(argv[2]);

    scene_reset(scene);
    const char *fault = scene_command(scene) ?: scene_check(scene);
    REQUIRE(!fault, "without a cut: %s", fault);
    if (strcmp(argv[3], "flushes") == 0)
        ignore_each_flush(scene, grid.flushes, rig_number(argv[4]));
    else
        cut_everywhere(scene, grid.writes, grid.flushes, rig_number(argv[4]));
    return 0;
}
