/* engine-bench FILE SECONDS: one thread's requests through pread, through io_uring as the store
 * uses it, and through a ring with its buffer and file registered. FILE is created and removed. */
#include "base/size.h"
#include "io/file_store.h"

#include <fcntl.h>
#include <liburing.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#define FILE_BYTES (256 * MIB)
#define BUFFER_BYTES (4 * MIB)
#define ROUNDS 10

enum way {
    WAY_PREAD,
    WAY_RING,
    WAY_REGISTERED,
    WAY_COUNT,
};

struct job {
    bool direct;
    bool writing;
    bool durable;
    size_t bytes;
};

struct rig {
    struct store *stores[WAY_REGISTERED];
    struct io_uring registered;
    char *buffer;
};

static void check(bool ok, const char *what)
{
    if (ok)
        return;
    fprintf(stderr, "engine-bench: cannot %s\n", what);
    exit(1);
}

static double now_s(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static int run_registered(struct rig *rig, const struct job *job, uint64_t offset)
{
    struct io_uring_sqe *entry = io_uring_get_sqe(&rig->registered);
    struct io_uring_cqe *completion;
    io_uring_prep_rw(job->writing ? IORING_OP_WRITE_FIXED : IORING_OP_READ_FIXED, entry, 0,
                     rig->buffer, job->bytes, offset);
    entry->flags = IOSQE_FIXED_FILE;
    entry->rw_flags = job->durable ? RWF_DSYNC : 0;
    io_uring_submit_and_wait(&rig->registered, 1);
    if (io_uring_wait_cqe(&rig->registered, &completion) < 0)
        return -1;
    int count = completion->res;
    io_uring_cqe_seen(&rig->registered, completion);
    return count == (int)job->bytes ? 0 : -1;
}

static int run_one(struct rig *rig, const struct job *job, enum way way)
{
    uint64_t offset = (uint64_t)random() % (FILE_BYTES / job->bytes) * job->bytes;
    if (way == WAY_REGISTERED)
        return run_registered(rig, job, offset);
    struct store *store = rig->stores[way];
    return job->writing ? store_write(store, rig->buffer, job->bytes, offset)
                              ?: job->durable ? store_flush(store)
                                              : 0
                        : store_read(store, rig->buffer, job->bytes, offset);
}

static void measure(struct rig *rig, const struct job *job, double seconds)
{
    double spent_s[WAY_COUNT] = { 0 }, count[WAY_COUNT] = { 0 }, micros[WAY_COUNT];
    for (int turn = 0; turn < ROUNDS * WAY_COUNT; turn++) {
        enum way way = turn % WAY_COUNT;
        double start = now_s(), elapsed;
        do {
            check(run_one(rig, job, way) == 0, "transfer");
            count[way]++;
        } while ((elapsed = now_s() - start) < seconds / (ROUNDS * WAY_COUNT));
        spent_s[way] += elapsed;
        micros[way] = spent_s[way] / count[way] * 1e6;
    }
    printf("| %s %s %s%s | %.1f | %.1f | %.2f | %.2f |\n", job->direct ? "Direct" : "Cached",
           size_text(job->bytes).text, job->writing ? "write" : "read",
           job->durable ? " and flush" : "", micros[WAY_PREAD], micros[WAY_RING],
           micros[WAY_PREAD] / micros[WAY_RING], micros[WAY_PREAD] / micros[WAY_REGISTERED]);
    fflush(stdout);
}

static void measure_all(int fd, char *buffer, bool direct, double seconds)
{
    struct rig rig = { .buffer = buffer };
    struct error error;
    for (int way = 0; way < WAY_REGISTERED; way++) {
        enum io_engine engine = way == WAY_RING ? IO_ENGINE_URING : IO_ENGINE_PREAD;
        struct file_store_settings settings = { engine, direct };
        check(file_store_new(&rig.stores[way], fd, &settings, &error) == 0 &&
                  settings.engine == engine && settings.direct == direct,
              "use io_uring and direct I/O here");
    }
    auto_close int own = file_reopen(fd, O_RDWR | (direct ? O_DIRECT : 0));
    check(io_uring_queue_init(2, &rig.registered, 0) == 0 &&
              io_uring_register_files(&rig.registered, &own, 1) == 0 &&
              io_uring_register_buffers(&rig.registered, &(struct iovec){ buffer, BUFFER_BYTES },
                                        1) == 0,
          "register 4 MiB; raise ulimit -l");

    static const size_t sizes[] = { 4 * KIB, 128 * KIB, 1 * MIB, BUFFER_BYTES };
    for (size_t i = 0; i < 2 * (direct ? COUNT_OF(sizes) : 2); i++)
        measure(&rig, &(struct job){ direct, i % 2, false, sizes[i / 2] }, seconds);
    check(fdatasync(fd) == 0, "flush");
    measure(&rig, &(struct job){ direct, true, true, sizes[0] }, seconds);

    io_uring_unregister_buffers(&rig.registered);
    io_uring_queue_exit(&rig.registered);
    for (int way = 0; way < WAY_REGISTERED; way++)
        store_free(rig.stores[way]);
}

int main(int argc, char **argv)
{
    check(argc == 3, "run without FILE and SECONDS");
    auto_close int fd = open(argv[1], O_RDWR | O_CREAT | O_EXCL, 0600);
    auto_free char *buffer = aligned_alloc(STORE_ALIGNMENT, BUFFER_BYTES);
    check(fd >= 0 && unlink(argv[1]) == 0 && buffer, "create the file");
    memset(buffer, 1, BUFFER_BYTES);
    for (uint64_t done = 0; done < FILE_BYTES; done += 128 * KIB)
        check(write(fd, buffer, 128 * KIB) == 128 * KIB, "fill the file");

    puts("| Request | pread, µs | io_uring, µs | io_uring's speed | With registration |");
    puts("|---|---|---|---|---|");
    measure_all(fd, buffer, false, strtod(argv[2], NULL));
    measure_all(fd, buffer, true, strtod(argv[2], NULL));
    return 0;
}
