/* Kill a process with busy threads at whatever instruction it has reached, again and again.
 *
 *   kill-simulator SEED KILLS
 *
 * The store and the carryover outlive it. Each successor must find every acknowledged write,
 * flushed or not. */
#include "tests/auth/dice.h"
#include "tests/auth/hooks.h"
#include "tests/auth/rig.h"
#include "volume/auth/auth.h"

#include <inttypes.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#define SECTOR_BYTES 1024
#define WORKERS 4
#define WORKER_SECTORS 40
#define MAX_REQUEST_SECTORS 6

/* Each worker has sectors of its own, and so knows what they hold. */
struct ledger {
    atomic_uint acknowledged[WORKER_SECTORS], attempted[WORKER_SECTORS];
    atomic_uint version;
    atomic_uint requests;
};

static struct ledger *ledgers;
static struct volume *volume;
static uint8_t *disk;
static uint64_t disk_bytes;

static int disk_read(struct store *store, void *buffer, size_t bytes, uint64_t offset)
{
    (void)store;
    memcpy(buffer, disk + offset, bytes);
    return 0;
}

static int disk_write(struct store *store, const void *buffer, size_t bytes, uint64_t offset)
{
    (void)store;
    memcpy(disk + offset, buffer, bytes);
    return 0;
}

static int disk_flush(struct store *store)
{
    (void)store;
    return sched_yield();
}

static int disk_discard(struct store *store, uint64_t bytes, uint64_t offset)
{
    (void)store;
    memset(disk + offset, 0xdd, bytes);
    return 0;
}

static int64_t disk_size(struct store *store)
{
    (void)store;
    return (int64_t)disk_bytes;
}

static const struct store_ops disk_ops = {
    disk_read, disk_write, disk_flush, disk_discard, disk_size, .free = NULL,
};
static struct store store = { &disk_ops };

static void check(unsigned worker, size_t first, size_t count)
{
    struct ledger *ledger = &ledgers[worker];
    uint8_t data[WORKER_SECTORS][SECTOR_BYTES];
    size_t base = worker * WORKER_SECTORS + first;
    int result = volume_read(volume, data, count * SECTOR_BYTES, base * SECTOR_BYTES);
    REQUIRE(result == 0, "read: %s", strerror(-result));
    for (size_t i = 0; i < count; i++) {
        unsigned found = rig_version(data[i], SECTOR_BYTES, base + i);
        unsigned acknowledged = ledger->acknowledged[first + i];
        REQUIRE(found == acknowledged || found == ledger->attempted[first + i],
                "sector %zu holds version %u, not %u", base + i, found, acknowledged);
        ledger->acknowledged[first + i] = found;
        ledger->attempted[first + i] = found;
    }
}

/* Version 0 discards. */
static void change(unsigned worker, size_t first, size_t count, unsigned version, bool durable)
{
    struct ledger *ledger = &ledgers[worker];
    uint8_t data[MAX_REQUEST_SECTORS][SECTOR_BYTES];
    size_t base = worker * WORKER_SECTORS + first, bytes = count * SECTOR_BYTES;
    for (size_t i = 0; i < count; i++) {
        rig_content(data[i], SECTOR_BYTES, base + i, version);
        ledger->attempted[first + i] = version;
    }
    int result = version ? volume_write(volume, data, bytes, base * SECTOR_BYTES, durable)
                         : volume_discard(volume, bytes, base * SECTOR_BYTES, durable);
    REQUIRE(result == 0, "write: %s", strerror(-result));
    for (size_t i = 0; i < count; i++)
        ledger->acknowledged[first + i] = version;
}

struct worker {
    unsigned number;
    struct dice dice;
};

static void *work(void *argument)
{
    struct worker *worker = argument;
    struct dice *dice = &worker->dice;
    struct ledger *ledger = &ledgers[worker->number];
    check(worker->number, 0, WORKER_SECTORS);
    for (;; ledger->requests++) {
        size_t count = 1 + dice_below(dice, MAX_REQUEST_SECTORS);
        size_t first = dice_next(dice) % (WORKER_SECTORS - count + 1);
        unsigned version = dice_one_in(dice, 10) ? 0 : ++ledger->version;
        if (dice_one_in(dice, 3))
            check(worker->number, first, count);
        else
            change(worker->number, first, count, version, dice_one_in(dice, 20));
    }
    return NULL;
}

static void open_volume(const struct volume_spec *spec, const struct secret *key,
                        struct carryover *carryover)
{
    struct error error;
    REQUIRE(volume_open(&volume, &store, spec, key, carryover, &error) == 0, "%s", error.message);
}

static _Noreturn void serve(struct dice *dice)
{
    struct worker workers[WORKERS];
    for (unsigned i = 0; i < WORKERS; i++) {
        pthread_t thread;
        workers[i] = (struct worker){ i, { dice_next(dice) } };
        REQUIRE(pthread_create(&thread, NULL, work, &workers[i]) == 0, "cannot start a thread");
    }
    for (;;)
        pause();
}

static uint64_t count_requests(void)
{
    uint64_t requests = 0;
    for (unsigned i = 0; i < WORKERS; i++)
        requests += ledgers[i].requests;
    return requests;
}

/* Some die while they recover, and the others once they have served something. */
static void kill_soon(pid_t child, uint64_t requests_before, struct dice *dice)
{
    int status = 0;
    bool lets_serve = !dice_one_in(dice, 4);
    while (lets_serve && count_requests() == requests_before) {
        REQUIRE(waitpid(child, &status, WNOHANG) == 0, "the server failed");
        usleep(200);
    }
    usleep(dice_below(dice, 1500));
    kill(child, SIGKILL);
    REQUIRE(waitpid(child, &status, 0) == child && WIFSIGNALED(status) &&
                WTERMSIG(status) == SIGKILL,
            "the server failed");
}

int main(int argc, char **argv)
{
    strcpy(rig_context, "kill-simulator");
    REQUIRE(argc == 3, "usage: SEED KILLS");
    struct dice dice = { rig_number(argv[1]) };
    uint64_t kills = rig_number(argv[2]);

    const struct volume_spec spec = rig_spec(aead_at(0), SECTOR_BYTES, WORKERS * WORKER_SECTORS);
    auto_release(secret_free) struct secret *key = auth_key_new();
    struct carryover *carryover = rig_shared_memory(sizeof *carryover);
    ledgers = rig_shared_memory(WORKERS * sizeof *ledgers);
    disk_bytes = spec.offset_bytes + spec.area_bytes;
    disk = rig_shared_memory(disk_bytes);
    hook_tuning = (struct journal_tuning){ 24 * SECTOR_BYTES, 8, .background = true };
    struct error error;
    REQUIRE(auth_format(&store, &spec, key, NULL, &error) == 0, "%s", error.message);

    for (uint64_t i = 0; i < kills; i++) {
        uint64_t requests_before = count_requests();
        pid_t child = fork();
        REQUIRE(child >= 0, "cannot fork");
        if (child == 0) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            open_volume(&spec, key, carryover);
            serve(&dice);
        }
        kill_soon(child, requests_before, &dice);
    }

    /* After a clean close, the store alone has it all. */
    open_volume(&spec, key, carryover);
    REQUIRE(volume_finish(volume) == 0, "cannot finish");
    volume_free(volume);
    open_volume(&spec, key, NULL);
    for (unsigned i = 0; i < WORKERS; i++)
        check(i, 0, WORKER_SECTORS);
    volume_free(volume);
    printf("{\"kills\": %" PRIu64 ", \"requests\": %" PRIu64 "}\n", kills, count_requests());
    return 0;
}
