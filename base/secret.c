#include "base/secret.h"

#include "base/size.h"

#include <sodium.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#define ALIGNMENT 64

static atomic_bool lock_failed;

struct secret *secret_new(size_t bytes)
{
    if (bytes > SIZE_MAX / 2 || sodium_init() < 0)
        return NULL;
    /* libsodium ends a block at a page boundary, so a rounded size aligns its start. */
    size_t block_bytes = ALIGNMENT + round_up(bytes, ALIGNMENT);
    struct secret *secret = sodium_malloc(block_bytes);
    if (!secret)
        return NULL;
    /* sodium_malloc locks the block too, but does not tell when it could not. */
    if (sodium_mlock(secret, block_bytes) < 0)
        lock_failed = true;
    memset(secret, 0, block_bytes);
    *secret = (struct secret){ .data = (uint8_t *)secret + ALIGNMENT, .bytes = bytes };
    return secret;
}

struct secret *secret_copy(const void *data, size_t bytes)
{
    struct secret *secret = secret_new(bytes);
    if (secret)
        memcpy(secret->data, data, bytes);
    return secret;
}

struct secret *secret_random(size_t bytes)
{
    struct secret *secret = secret_new(bytes);
    if (secret)
        randombytes_buf(secret->data, bytes);
    return secret;
}

void secret_free(struct secret *secret)
{
    sodium_free(secret);
}

void *secret_pages(size_t bytes)
{
    size_t page_bytes = sysconf(_SC_PAGESIZE);
    if (bytes > SIZE_MAX / 2)
        return NULL;
    bytes = round_up(bytes, page_bytes);
    void *pages = aligned_alloc(page_bytes, bytes);
    if (pages && sodium_mlock(pages, bytes) < 0)
        lock_failed = true;
    return pages;
}

bool secret_lock_failed(void)
{
    return lock_failed;
}

__attribute__((noinline)) void secret_wipe_stack(void)
{
    char stack[64 * KIB];
    explicit_bzero(stack, sizeof stack);
}

void secret_protect_process(void)
{
    prctl(PR_SET_DUMPABLE, 0);
    /* Children get the limit, and they see plaintext too. */
    setrlimit(RLIMIT_CORE, &(struct rlimit){ 0 });
}
