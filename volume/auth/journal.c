#include "volume/auth/journal.h"

#include "volume/auth/recovery.h"
#include "volume/auth/slot.h"

#include <assert.h>
#include <pthread.h>
#include <signal.h>
#include <time.h>

/* How long a write may wait in memory when nobody flushes. */
#define COMMIT_DELAY_SECONDS 5

/* The journal's part of the carryover. One batch fills while the other, if it has records, is on
 * its way to the store. Every change of state is one atomic store, so a process can die anywhere.
 * Its successor commits both again, the sealed one first: they are the newest writes there are, so
 * it does no harm if the store has some of them already. */
struct pending {
    atomic_uint filling;
    struct batch batches[2];
};
static_assert(sizeof(struct pending) <= CARRYOVER_JOURNAL_BYTES, "the batches fit");

/* Of the batch that is not filling. */
enum stage {
    STAGE_FREE,
    STAGE_SEALED,
    STAGE_COMMITTED, /* durable in its slot, but not yet written in place */
};

struct journal {
    const struct area *area;
    struct carryover *carryover;
    struct pending *pending;
    /* The last batch written in place, until a flush has succeeded. If its writeback fails, Linux
     * drops the pages, and the store has the sectors' previous content, which passes every check.
     * A successor needs no copy: it replays the slot. */
    struct batch *unflushed;
    struct journal_tuning tuning;
    struct recovery *unreplayed; /* only when read-only */
    pthread_t thread;
    bool has_thread;

    /* Guards the rest, and the batches; never held across the store's calls. */
    pthread_mutex_t lock;
    pthread_cond_t changed;
    enum stage stage;
    bool busy; /* some thread is taking the batch to its next stage */
    bool stopping;
    int failure;
    uint64_t sequence;        /* of the last batch committed */
    struct timespec deadline; /* for the filling batch */
    size_t used_bytes[2];     /* of each slot, by any batch since it was last erased */
};

static struct batch *filling_batch(const struct journal *journal)
{
    return &journal->pending->batches[journal->pending->filling & 1];
}

static struct batch *sealed_batch(const struct journal *journal)
{
    return &journal->pending->batches[~journal->pending->filling & 1];
}

/* The slot's last batch but one is safe to overwrite: the flush of the last made it durable in
 * place. This flush does the same for the last. */
static int commit(const struct area *area, struct batch *batch, uint64_t sequence)
{
    if (sequence > SLOT_MAX_SEQUENCE)
        return -EOVERFLOW;
    int result = slot_write(area, sequence % 2, sequence, batch);
    return result < 0 ? result : store_flush(area->store);
}

/* No crash needs the previous slot emptied. But if this one were damaged later, the previous one
 * would be replayed alone, and put old data over new. */
static int write_in_place(struct journal *journal, const struct batch *batch, uint64_t sequence)
{
    const struct area *area = journal->area;
    batch_copy(journal->unflushed, batch, area);
    int result = slot_write_empty(area, (sequence - 1) % 2, sequence - 1);
    return result < 0 ? result : batch_apply(batch, area);
}

static void fail(struct journal *journal, int result)
{
    journal->failure = result;
    atomic_compare_exchange_strong(&journal->carryover->flush_error, &(int){ 0 }, -result);
}

static void work_on_sealed_batch(struct journal *journal)
{
    struct batch *batch = sealed_batch(journal);
    bool committed = journal->stage == STAGE_COMMITTED;
    uint64_t sequence = journal->sequence;

    journal->busy = true;
    pthread_mutex_unlock(&journal->lock);
    int result = committed ? write_in_place(journal, batch, sequence)
                           : commit(journal->area, batch, sequence + 1);
    pthread_mutex_lock(&journal->lock);
    journal->busy = false;

    if (result < 0) {
        fail(journal, result);
    } else if (committed) {
        journal->unflushed->record_count = batch->record_count;
        batch->record_count = 0;
        journal->stage = STAGE_FREE;
    } else {
        journal->unflushed->record_count = 0;
        size_t *used_bytes = &journal->used_bytes[++journal->sequence % 2];
        *used_bytes = MAX(*used_bytes, slot_batch_bytes(batch, journal->area));
        journal->stage = STAGE_COMMITTED;
    }
}

/* Take the next step, or wait for the thread that is taking it. The caller holds the lock, which
 * may be dropped meanwhile, and knows that some batch has records. */
static void advance(struct journal *journal)
{
    if (journal->busy) {
        pthread_cond_wait(&journal->changed, &journal->lock);
        return;
    }
    if (journal->stage == STAGE_FREE) {
        journal->pending->filling ^= 1;
        journal->stage = STAGE_SEALED;
    } else {
        work_on_sealed_batch(journal);
    }
    pthread_cond_broadcast(&journal->changed);
}

static bool has_work(const struct journal *journal)
{
    return !journal->failure &&
           (journal->stage != STAGE_FREE || filling_batch(journal)->record_count > 0);
}

static bool has_passed(const struct timespec *deadline)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec >= deadline->tv_sec;
}

static void *work_ahead(void *argument)
{
    struct journal *journal = argument;
    pthread_mutex_lock(&journal->lock);
    while (!journal->stopping) {
        const struct timespec deadline = journal->deadline;
        if (!has_work(journal))
            pthread_cond_wait(&journal->changed, &journal->lock);
        else if (journal->stage != STAGE_FREE || has_passed(&deadline))
            advance(journal);
        else
            pthread_cond_clockwait(&journal->changed, &journal->lock, CLOCK_MONOTONIC, &deadline);
    }
    pthread_mutex_unlock(&journal->lock);
    return NULL;
}

/* Signals stay with the threads that expect them. */
static int start_thread(struct journal *journal)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int result = pthread_create(&journal->thread, NULL, work_ahead, journal);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    journal->has_thread = result == 0;
    return -result;
}

static int make_writable(struct journal *journal, struct error *error)
{
    int result = recovery_replay(journal->unreplayed);
    if (result < 0)
        return error_system(error, result,
                            "cannot replay the journal" HINT
                            "open it read-only, which takes no writing");
    journal->sequence = recovery_sequence(journal->unreplayed);
    recovery_free(TAKE(journal->unreplayed));
    for (unsigned slot = 0; slot < 2; slot++)
        journal->used_bytes[slot] = slot_find_used_bytes(journal->area, slot);

    journal->unflushed = aligned_alloc(alignof(struct batch), sizeof(struct batch));
    if (!journal->unflushed)
        return error_no_memory(error);
    journal->unflushed->record_count = 0;
    if (sealed_batch(journal)->record_count > 0)
        journal->stage = STAGE_SEALED;
    result = journal->tuning.background ? start_thread(journal) : 0;
    return result < 0 ? error_system(error, result, "cannot start the journal's thread") : 0;
}

int journal_open(struct journal **made, const struct area *area, const void *cipher,
                 struct carryover *carryover, bool readonly, struct volume_doubts *doubts,
                 const struct journal_tuning *tuning, struct error *error)
{
    auto_release(journal_free) struct journal *journal = malloc(sizeof *journal);
    if (!journal)
        return error_no_memory(error);
    *journal = (struct journal){
        .area = area,
        .carryover = carryover,
        .pending = (struct pending *)carryover->journal,
        .tuning = *tuning,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .changed = PTHREAD_COND_INITIALIZER,
    };
    if (!batch_is_sound(filling_batch(journal), area) ||
        !batch_is_sound(sealed_batch(journal), area))
        return error_set(error, EUCLEAN, "the last server's pending writes do not fit this volume");

    int result = recovery_load(&journal->unreplayed, area, cipher, readonly, doubts, error);
    if (result == 0 && !readonly)
        result = make_writable(journal, error);
    if (result < 0)
        return result;
    *made = TAKE(journal);
    return 0;
}

void journal_free(struct journal *journal)
{
    if (!journal)
        return;
    if (journal->has_thread) {
        pthread_mutex_lock(&journal->lock);
        journal->stopping = true;
        pthread_cond_broadcast(&journal->changed);
        pthread_mutex_unlock(&journal->lock);
        pthread_join(journal->thread, NULL);
    }
    recovery_free(journal->unreplayed);
    free(journal->unflushed);
    pthread_cond_destroy(&journal->changed);
    pthread_mutex_destroy(&journal->lock);
    free(journal);
}

void journal_find(struct journal *journal, const struct sealed *sectors, bool *found)
{
    pthread_mutex_lock(&journal->lock);
    batch_find(filling_batch(journal), journal->area, sectors, found);
    batch_find(sealed_batch(journal), journal->area, sectors, found);
    if (journal->unflushed)
        batch_find(journal->unflushed, journal->area, sectors, found);
    pthread_mutex_unlock(&journal->lock);
    if (journal->unreplayed)
        recovery_find(journal->unreplayed, sectors, found);
}

/* How many sectors the filling batch's next record can take. */
static size_t room_for(const struct journal *journal, const struct sealed *sectors)
{
    const struct batch *batch = filling_batch(journal);
    size_t limit = journal->tuning.batch_bytes / journal->area->sector_bytes;
    size_t used = batch_sector_count(batch);
    if (batch->record_count >= journal->tuning.batch_records || used >= limit)
        return 0;
    return sectors->ciphertext ? MIN(limit - used, RECORD_MAX_SECTORS) : RECORD_MAX_SECTORS;
}

static void start_deadline(struct journal *journal)
{
    clock_gettime(CLOCK_MONOTONIC, &journal->deadline);
    journal->deadline.tv_sec += COMMIT_DELAY_SECONDS;
    journal->deadline.tv_nsec = 0;
    pthread_cond_broadcast(&journal->changed);
}

static int unlock_with_result(struct journal *journal)
{
    int result = journal->failure;
    pthread_mutex_unlock(&journal->lock);
    return result;
}

int journal_add(struct journal *journal, const struct sealed *sectors)
{
    struct sealed rest = *sectors;
    pthread_mutex_lock(&journal->lock);
    while (!journal->failure && rest.sector_count > 0) {
        struct sealed part = rest;
        part.sector_count = MIN(rest.sector_count, room_for(journal, sectors));
        if (part.sector_count == 0) {
            advance(journal);
            continue;
        }
        if (filling_batch(journal)->record_count == 0)
            start_deadline(journal);
        batch_add(filling_batch(journal), journal->area, &part);

        rest.first_sector += part.sector_count;
        rest.sector_count -= part.sector_count;
        if (rest.ciphertext) {
            rest.ciphertext += part.sector_count * journal->area->sector_bytes;
            rest.entries += part.sector_count;
        }
    }
    return unlock_with_result(journal);
}

int journal_flush(struct journal *journal)
{
    pthread_mutex_lock(&journal->lock);
    uint64_t wanted = journal->sequence + (journal->stage == STAGE_SEALED) +
                      (filling_batch(journal)->record_count > 0);
    while (!journal->failure && journal->sequence < wanted)
        advance(journal);
    return unlock_with_result(journal);
}

/* An emptied slot still has entries and ciphertexts. Copied to their places, they would pass their
 * checks, and take sectors back to an earlier content. */
static int erase_slots(const struct journal *journal)
{
    int result = 0;
    for (unsigned slot = 0; result == 0 && slot < 2; slot++)
        result = slot_erase(journal->area, slot, journal->used_bytes[slot]);
    return result < 0 ? result : store_flush(journal->area->store);
}

int journal_finish(struct journal *journal)
{
    pthread_mutex_lock(&journal->lock);
    while (has_work(journal))
        advance(journal);
    uint64_t sequence = journal->sequence;
    int result = unlock_with_result(journal);
    if (result < 0)
        return result;

    /* Even if we wrote nothing: slots that looked empty may have been so only in a cache. */
    result = recovery_settle(journal->area, (sequence - 1) % 2, sequence);
    if (result == 0)
        result = erase_slots(journal);
    pthread_mutex_lock(&journal->lock);
    if (result < 0)
        fail(journal, result);
    return unlock_with_result(journal);
}
