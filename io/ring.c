#include "io/ring.h"

#include <errno.h>
#include <liburing.h>
#include <pthread.h>
#include <stdlib.h>

struct ring {
    struct io_uring uring;
    unsigned queued;
    unsigned running;
    bool broken; /* it refused an entry, which must now never be started */
};

static pthread_once_t key_once = PTHREAD_ONCE_INIT;
static pthread_key_t key;
static bool have_key;
/* The key's value in a thread that could not make a ring. Not a thread-local flag: glibc allocates
 * those of a loaded module on demand and frees them from another thread, under a lock that
 * ThreadSanitizer cannot see. */
static struct ring no_ring = { .broken = true };
/* A new ring often gets the addresses of one that has ended. liburing maps them without libc, so
 * only this lock shows ThreadSanitizer that the two never overlap in time. */
static pthread_mutex_t mapping_lock = PTHREAD_MUTEX_INITIALIZER;

struct ring *ring_new(void)
{
    struct ring *ring = calloc(1, sizeof *ring);
    pthread_mutex_lock(&mapping_lock);
    int result = ring ? io_uring_queue_init(RING_ENTRIES, &ring->uring, 0) : -ENOMEM;
    pthread_mutex_unlock(&mapping_lock);
    if (result < 0) {
        free(ring);
        return NULL;
    }
    /* The feature came with Linux 5.6, as did plain reads and writes. And a filter may allow making
     * a ring, but deny entering it. */
    if ((ring->uring.features & IORING_FEAT_RW_CUR_POS) && io_uring_get_events(&ring->uring) == 0)
        return ring;
    ring_free(ring);
    return NULL;
}

void ring_free(struct ring *ring)
{
    if (!ring || ring == &no_ring)
        return;
    ring_await(ring);
    pthread_mutex_lock(&mapping_lock);
    io_uring_queue_exit(&ring->uring);
    pthread_mutex_unlock(&mapping_lock);
    free(ring);
}

static void end_with_thread(void *ring)
{
    ring_free(ring);
}

static void create_key(void)
{
    have_key = pthread_key_create(&key, end_with_thread) == 0;
}

struct ring *ring_of_thread(void)
{
    pthread_once(&key_once, create_key);
    if (!have_key)
        return NULL;
    struct ring *ring = pthread_getspecific(key);
    if (!ring) {
        ring = ring_new() ?: &no_ring;
        if (pthread_setspecific(key, ring) != 0) {
            ring_free(ring);
            return NULL;
        }
    }
    return ring->broken ? NULL : ring;
}

void ring_queue(struct ring *ring, int fd, struct ring_transfer *transfer)
{
    transfer->result = -EAGAIN;
    if (ring->broken)
        return;
    struct io_uring_sqe *entry = io_uring_get_sqe(&ring->uring);
    io_uring_prep_rw(transfer->writing ? IORING_OP_WRITE : IORING_OP_READ, entry, fd,
                     transfer->buffer, transfer->bytes, transfer->offset);
    io_uring_sqe_set_data(entry, &transfer->result);
    ring->queued++;
}

static void submit(struct ring *ring, unsigned awaited)
{
    if (ring->queued == 0)
        return;
    int taken;
    do
        taken = io_uring_submit_and_wait(&ring->uring, awaited);
    while (taken == -EINTR);
    ring->broken = taken != (int)ring->queued;
    ring->running += taken > 0 ? (unsigned)taken : 0;
    ring->queued = 0;
}

void ring_start(struct ring *ring)
{
    submit(ring, 0);
}

/* A transfer is cancelled, for one, when Linux may not start a thread for it. */
static bool is_rings_fault(int result)
{
    return result == -ECANCELED || result == -EINTR || result == -ENOMEM || result == -EOPNOTSUPP;
}

void ring_await(struct ring *ring)
{
    submit(ring, ring->running + ring->queued);
    while (ring->running > 0) {
        struct io_uring_cqe *completion;
        if (io_uring_wait_cqe_nr(&ring->uring, &completion, ring->running) < 0)
            continue;
        int *result = io_uring_cqe_get_data(completion);
        *result = is_rings_fault(completion->res) ? -EAGAIN : completion->res;
        io_uring_cqe_seen(&ring->uring, completion);
        ring->running--;
    }
}
