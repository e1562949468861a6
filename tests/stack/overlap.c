/* overlap FILE [threadless | waits|overtakes OFFSET BYTES]: write the first MiB, alone or with a
 * second write, and watch from inside its maker what has reached the file. Exits 0 if it is as
 * promised. */
#include "base/clock.h"
#include "base/size.h"
#include "io/file_store.h"

#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#define PATIENCE_MS 30000
#define GRACE_MS 200

static int witness;
static struct store *store;
static sem_t made;
static uint64_t second_offset;
static size_t second_bytes;
static bool second_waits;
static pthread_t second;
static bool as_promised;

static bool arrives(uint64_t offset, double within_ms)
{
    struct deadline deadline = deadline_in(within_ms);
    _Alignas(STORE_ALIGNMENT) char block[STORE_ALIGNMENT];
    while (pread(witness, block, sizeof block, (off_t)offset) != sizeof block || !block[0])
        if (!deadline_pause(&deadline))
            return false;
    return true;
}

static int make_ones(void *context, void *buffer, size_t bytes, uint64_t offset)
{
    (void)context, (void)offset;
    memset(buffer, 1, bytes);
    return 0;
}

static int make_lone(void *context, void *buffer, size_t bytes, uint64_t offset)
{
    if (offset > 0 && offset + bytes == MIB)
        as_promised = arrives(0, PATIENCE_MS);
    return make_ones(context, buffer, bytes, offset);
}

static int make_second(void *context, void *buffer, size_t bytes, uint64_t offset)
{
    (void)context, (void)offset;
    memset(buffer, 2, bytes);
    sem_post(&made);
    return bytes == second_bytes ? 0 : -EMSGSIZE; /* in company it goes as one request */
}

static void *write_second(void *context)
{
    int result = store_write_made(store, second_bytes, second_offset, make_second, context);
    sem_post(&made);
    return result == 0 ? store : NULL;
}

/* The second write begins after this one, and is ready before it. */
static int make_first(void *context, void *buffer, size_t bytes, uint64_t offset)
{
    if (offset == 0) {
        pthread_create(&second, NULL, write_second, context);
        sem_wait(&made);
        as_promised =
            second_waits ? !arrives(second_offset, GRACE_MS) : arrives(second_offset, PATIENCE_MS);
    }
    return make_ones(context, buffer, bytes, offset);
}

int main(int argc, char **argv)
{
    struct file_store_settings settings = { .direct = true };
    if (argc < 2 || (witness = open(argv[1], O_RDWR | O_DIRECT)) < 0 ||
        file_store_new(&store, witness, &settings, &(struct error){ 0 }) < 0)
        return 2;
    if (argc == 3) { /* _exit, because the leak checker needs a thread */
        setrlimit(RLIMIT_NPROC, &(struct rlimit){ 1, 1 });
        _exit(store_write_made(store, MIB, 0, make_ones, NULL) != 0);
    }
    sem_init(&made, 0, 0);
    bool is_lone = argc == 2;
    if (!is_lone) {
        second_waits = strcmp(argv[2], "waits") == 0;
        second_offset = strtoull(argv[3], NULL, 10);
        second_bytes = strtoul(argv[4], NULL, 10);
    }
    void *second_result = store;
    int result = store_write_made(store, MIB, 0, is_lone ? make_lone : make_first, NULL);
    if (result == 0 && !is_lone)
        pthread_join(second, &second_result);
    store_free(store);
    return result != 0 || !second_result || !as_promised;
}
