/* A store over one function, which passes requests of limited size to another program or store. */
#pragma once

#include "base/latch.h"
#include "io/store.h"

enum store_action {
    STORE_READ,
    STORE_WRITE,
    STORE_DISCARD,
    STORE_FLUSH,
};

/* An implementation embeds this as its first member. */
struct call_store {
    struct store store;
    /* Thread-safe, and given only ranges inside the store. Returns 0 or a negative errno. */
    int (*call)(struct call_store *store, enum store_action action, void *buffer, uint32_t bytes,
                uint64_t offset);
    void (*free)(struct call_store *store); /* null if it is never freed */
    uint32_t max_call_bytes;                /* 0 for 1 GiB */
    uint64_t size_bytes;
    struct flush_latch latch;
};

extern const struct store_ops call_store_ops;

/* For those that pass them to a store. */
int store_call(struct store *store, enum store_action action, void *buffer, uint32_t bytes,
               uint64_t offset);

/* Begins the initializer. */
#define CALL_STORE(function, bytes)                                                                \
    .store = { &call_store_ops }, .call = (function), .size_bytes = (bytes),                       \
    .latch = FLUSH_LATCH_INITIALIZER
