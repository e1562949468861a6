/* A preloaded library that makes one storage call or one allocation fail.
 *
 * $FAULT_PLAN names a file that holds a struct plan. Every process maps it, so the test can arm it
 * while a server runs, and read back how many calls there were. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <liburing.h>
#include <link.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define EXPORT __attribute__((visibility("default")))
#define NEXT(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))

enum {
    SHORT = -1,          /* transfer half */
    ALLOCATION = -2,     /* count and fail our own allocations, not storage calls */
    HALF_SUBMITTED = -3, /* a ring takes only half of its entries */
    BAD_BLOCK = -4,      /* count and fail only the reads that cover bad_offset */
    HELD = -5,           /* writes wait until the fault is changed */
};

struct plan {
    atomic_int calls;
    int failing_call; /* counted from 1; or -1 for every other one */
    atomic_int fault; /* an errno, or one of the above */
    int flushes_failed;
    uint64_t inode;
    uint64_t bad_offset;
};

static struct plan *plan;

__attribute__((constructor)) static void map_plan(void)
{
    const char *path = getenv("FAULT_PLAN");
    int fd = path ? open(path, O_RDWR | O_CLOEXEC) : -1;
    if (fd < 0)
        return;
    plan = mmap(NULL, sizeof *plan, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    close(fd);
}

static bool is_due(void)
{
    int call = ++plan->calls;
    return call == plan->failing_call || (plan->failing_call < 0 && call % 2);
}

/* The fault for this storage call, or 0. read_bytes is 0 unless it is a read. */
static int fault_for(int fd, size_t read_bytes, uint64_t offset)
{
    struct stat status;
    if (!plan || plan->fault == ALLOCATION || fstat(fd, &status) < 0 ||
        status.st_ino != plan->inode)
        return 0;
    if (plan->fault == HELD) {
        plan->calls += read_bytes == 0;
        while (read_bytes == 0 && plan->fault == HELD)
            usleep(1000);
        return 0;
    }
    if (plan->fault != BAD_BLOCK)
        return is_due() ? plan->fault : 0;
    bool is_bad = plan->bad_offset - offset < read_bytes;
    plan->calls += is_bad;
    return is_bad ? EIO : 0;
}

static size_t half_of(int fd, size_t bytes)
{
    size_t unit = fcntl(fd, F_GETFL) & O_DIRECT ? 4096 : 1;
    return (bytes / unit + 1) / 2 * unit ?: bytes;
}

static bool refuse_as(int fault, int fd, size_t *bytes)
{
    if (fault == SHORT)
        *bytes = half_of(fd, *bytes);
    else if (fault)
        errno = fault;
    return fault > 0;
}

static bool refuse(int fd, size_t *bytes)
{
    return refuse_as(fault_for(fd, 0, 0), fd, bytes);
}

EXPORT ssize_t pread64(int fd, void *buffer, size_t bytes, off64_t offset)
{
    bool fails = refuse_as(fault_for(fd, bytes, offset), fd, &bytes);
    return fails ? -1 : NEXT(pread64)(fd, buffer, bytes, offset);
}

EXPORT ssize_t pwrite64(int fd, const void *buffer, size_t bytes, off64_t offset)
{
    return refuse(fd, &bytes) ? -1 : NEXT(pwrite64)(fd, buffer, bytes, offset);
}

EXPORT int fallocate64(int fd, int mode, off64_t offset, off64_t bytes)
{
    return refuse(fd, &(size_t){ 0 }) ? -1 : NEXT(fallocate64)(fd, mode, offset, bytes);
}

/* The tests cut no power, so a flush that succeeds need not take the time. */
EXPORT int fdatasync(int fd)
{
    if (!refuse(fd, &(size_t){ 0 }))
        return 0;
    plan->flushes_failed += errno != EINTR;
    return -1;
}

/* An entry cannot be told which errno to fail with, so any error becomes a bad descriptor. */
EXPORT int io_uring_submit_and_wait(struct io_uring *ring, unsigned count)
{
    static _Thread_local bool interrupted; /* so that a retry gets through */
    for (unsigned i = ring->sq.sqe_head; i != ring->sq.sqe_tail; i++) {
        struct io_uring_sqe *entry = &ring->sq.sqes[i & ring->sq.ring_mask];
        int fault =
            fault_for(entry->fd, entry->opcode == IORING_OP_READ ? entry->len : 0, entry->off);
        if (fault == EINTR && !interrupted) {
            interrupted = true;
            return -EINTR;
        }
        if (fault == SHORT)
            entry->len = half_of(entry->fd, entry->len);
        if (fault > 0 && fault != EINTR)
            entry->fd = -1;
    }
    interrupted = false;
    unsigned queued = ring->sq.sqe_tail - ring->sq.sqe_head;
    if (plan && plan->fault == HALF_SUBMITTED && queued > 0) {
        plan->calls++;
        ring->sq.sqe_tail -= (queued + 1) / 2;
        int submitted = NEXT(io_uring_submit_and_wait)(ring, 0);
        ring->sq.sqe_tail += (queued + 1) / 2;
        return submitted;
    }
    return NEXT(io_uring_submit_and_wait)(ring, count);
}

/* Only allocations that our own code makes: the libraries are not under test. */
static bool refuse_allocation(void *caller)
{
    struct dl_find_object object;
    if (!plan || plan->fault != ALLOCATION || _dl_find_object(caller, &object) < 0)
        return false;
    const char *path = object.dlfo_link_map->l_name;
    const char *name = path[0] ? basename(path) : program_invocation_short_name;
    bool is_ours = strcmp(name, "nbdcrypt") == 0 || strncmp(name, "nbdkit-", 7) == 0;
    if (!is_ours || !is_due())
        return false;
    errno = ENOMEM;
    return true;
}

#define OR_FAIL(allocation) (refuse_allocation(__builtin_return_address(0)) ? NULL : (allocation))

void *__libc_malloc(size_t bytes);
void *__libc_calloc(size_t count, size_t bytes);
void *sodium_malloc(size_t bytes);

EXPORT void *malloc(size_t bytes)
{
    return OR_FAIL(__libc_malloc(bytes));
}

EXPORT void *calloc(size_t count, size_t bytes)
{
    return OR_FAIL(__libc_calloc(count, bytes));
}

EXPORT char *strdup(const char *text)
{
    return OR_FAIL(NEXT(strdup)(text));
}

EXPORT void *sodium_malloc(size_t bytes)
{
    return OR_FAIL(NEXT(sodium_malloc)(bytes));
}
