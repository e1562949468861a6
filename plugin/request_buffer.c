#include "plugin/request_buffer.h"

#include "base/size.h"

#include <malloc.h>
#include <pthread.h>
#include <stdbool.h>
#include <sys/mman.h>
#include <unistd.h>

/* Up to this size requests keep their pages, which they would only have to fault in again. */
#define ORDINARY_BYTES (8 * MIB)

/* What the thread's last call had to keep, if that was large. Keys, because a module must have no
 * thread-local variable (io/ring.c). */
static pthread_key_t start_key, end_key;
static bool started;

void request_buffer_start(void)
{
    /* Left alone, glibc raises both limits to the largest block freed so far, and then keeps the
     * buffers of connections that have ended. */
    mallopt(M_MMAP_THRESHOLD, 128 * KIB);
    mallopt(M_TRIM_THRESHOLD, 2 * MIB);
    started = pthread_key_create(&start_key, NULL) == 0 && pthread_key_create(&end_key, NULL) == 0;
}

/* Only whole pages: the allocator's own data lies on either side. The call fails on locked memory,
 * which is then rightly kept: such a server must not have to wait for pages. */
static void release(const char *start, const char *end)
{
    size_t page_bytes = (size_t)getpagesize();
    start += -(uintptr_t)start % page_bytes;
    end -= (uintptr_t)end % page_bytes;
    if (start < end)
        madvise((void *)start, (size_t)(end - start), MADV_DONTNEED);
}

void request_buffer_trim(const void *buffer, size_t bytes, size_t needed_bytes)
{
    if (!started)
        return;
    const char *start = buffer, *end = start + bytes;
    const char *kept_end = pthread_getspecific(end_key);
    if (!kept_end && bytes <= ORDINARY_BYTES)
        return;
    if (kept_end && pthread_getspecific(start_key) == start)
        end = MAX(end, kept_end);
    release(start + needed_bytes, end);

    bool remember = needed_bytes > ORDINARY_BYTES && pthread_setspecific(start_key, start) == 0;
    pthread_setspecific(end_key, remember ? start + needed_bytes : NULL);
}
