#include "io/ring.h"

#include "base/size.h"

#include <errno.h>
#include <liburing.h>
#include <pthread.h>
#include <stdlib.h>

#define RING_ENTRIES 16
#define CHUNK_BYTES (256 * KIB)

struct ring {
    struct io_uring uring;
    bool broken;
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

static void ring_free(void *pointer)
{
    struct ring *ring = pointer;
    if (ring == &no_ring)
        return;
    pthread_mutex_lock(&mapping_lock);
    io_uring_queue_exit(&ring->uring);
    pthread_mutex_unlock(&mapping_lock);
    free(ring);
}

static void create_key(void)
{
    have_key = pthread_key_create(&key, ring_free) == 0;
}

static struct ring *ring_new(void)
{
    struct ring *ring = calloc(1, sizeof *ring);
    pthread_mutex_lock(&mapping_lock);
    int result = ring ? io_uring_queue_init(RING_ENTRIES, &ring->uring, 0) : -ENOMEM;
    pthread_mutex_unlock(&mapping_lock);
    if (result < 0) {
        free(ring);
        return &no_ring;
    }
    /* The feature came with Linux 5.6, as did plain reads and writes. */
    if (!(ring->uring.features & IORING_FEAT_RW_CUR_POS)) {
        ring_free(ring);
        return &no_ring;
    }
    return ring;
}

struct ring *ring_of_thread(void)
{
    pthread_once(&key_once, create_key);
    if (!have_key)
        return NULL;
    struct ring *ring = pthread_getspecific(key);
    if (!ring) {
        ring = ring_new();
        if (pthread_setspecific(key, ring) != 0) {
            ring_free(ring);
            return NULL;
        }
    }
    /* A filter may allow making a ring and deny entering it. */
    return ring->broken ? NULL : ring;
}

/* Run the prepared entries, and return only when the kernel is done with every buffer. One that
 * could not be submitted gets -EAGAIN, and the thread goes on without its ring. */
static void run(struct ring *ring, int *results, unsigned count)
{
    for (unsigned i = 0; i < count; i++)
        results[i] = -EAGAIN;
    int submitted;
    do
        submitted = io_uring_submit_and_wait(&ring->uring, count);
    while (submitted == -EINTR);
    ring->broken = submitted != (int)count;

    while (submitted > 0) {
        struct io_uring_cqe *completion;
        if (io_uring_wait_cqe(&ring->uring, &completion) < 0)
            continue;
        results[io_uring_cqe_get_data64(completion)] = completion->res;
        io_uring_cqe_seen(&ring->uring, completion);
        submitted--;
    }
}

static ssize_t transfer(struct ring *ring, int operation, int fd, const char *buffer, size_t bytes,
                        uint64_t offset)
{
    int results[RING_ENTRIES];
    unsigned count = 0;
    for (size_t at = 0; at < bytes && count < RING_ENTRIES; at += CHUNK_BYTES) {
        struct io_uring_sqe *entry = io_uring_get_sqe(&ring->uring);
        io_uring_prep_rw(operation, entry, fd, buffer + at, MIN(bytes - at, CHUNK_BYTES),
                         offset + at);
        io_uring_sqe_set_data64(entry, count++);
    }
    run(ring, results, count);

    ssize_t done = 0;
    bool gap = false;
    for (unsigned i = 0; i < count; i++) {
        if (results[i] < 0 && results[i] != -EAGAIN && results[i] != -EINTR)
            return results[i];
        if (results[i] < 0 && i == 0)
            done = results[i];
        else if (results[i] > 0 && !gap)
            done += results[i];
        gap |= results[i] != CHUNK_BYTES;
    }
    return done;
}

ssize_t ring_read(struct ring *ring, int fd, void *buffer, size_t bytes, uint64_t offset)
{
    return transfer(ring, IORING_OP_READ, fd, buffer, bytes, offset);
}

ssize_t ring_write(struct ring *ring, int fd, const void *buffer, size_t bytes, uint64_t offset)
{
    return transfer(ring, IORING_OP_WRITE, fd, buffer, bytes, offset);
}

static void prepare_flush(struct ring *ring, int fd, unsigned index)
{
    struct io_uring_sqe *entry = io_uring_get_sqe(&ring->uring);
    io_uring_prep_fsync(entry, fd, IORING_FSYNC_DATASYNC);
    io_uring_sqe_set_data64(entry, index);
}

int ring_flush(struct ring *ring, int fd)
{
    int result;
    prepare_flush(ring, fd, 0);
    run(ring, &result, 1);
    return result;
}

ssize_t ring_write_and_flush(struct ring *ring, int fd, const void *buffer, size_t bytes,
                             uint64_t offset, int *flush_result)
{
    int results[2];
    struct io_uring_sqe *entry = io_uring_get_sqe(&ring->uring);
    io_uring_prep_write(entry, fd, buffer, bytes, offset);
    io_uring_sqe_set_data64(entry, 0);
    io_uring_sqe_set_flags(entry, IOSQE_IO_LINK);
    prepare_flush(ring, fd, 1);
    run(ring, results, 2);
    bool skipped = results[1] == -ECANCELED || results[1] == -EAGAIN || results[1] == -EINTR;
    *flush_result = skipped ? 0 : results[1];
    return skipped && results[0] == (int)bytes ? -EAGAIN : results[0];
}
