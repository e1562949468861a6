/* The one allocator for keys: locked, between guard pages, out of core dumps, wiped when freed. */
#pragma once

#include "base/cleanup.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct secret {
    uint8_t *data; /* aligned to 64 bytes */
    size_t bytes;  /* the owner may lower it */
};

/* Zero-filled. Returns NULL without memory. */
struct secret *secret_new(size_t bytes);
struct secret *secret_copy(const void *data, size_t bytes);
struct secret *secret_random(size_t bytes);

void secret_free(struct secret *secret);
DEFINE_RELEASE(struct secret *, secret_free);

/* For a library that wipes and frees a key's memory itself: like malloc, but whole pages that are
 * locked and out of core dumps. They stay so when they are freed. */
void *secret_pages(size_t bytes);

/* Whether the system ever refused to lock a secret, which may then reach swap. */
bool secret_lock_failed(void);

/* Overwrite what the functions just called left on this thread's stack. */
void secret_wipe_stack(void);

/* Keep this process out of core dumps, and other processes of the user out of its memory. */
void secret_protect_process(void);
