/* Conversions on simulated disks, driven as the verbs drive them. */
#pragma once

#include "tests/auth/sim_store.h"

struct scene;
const struct scene *scene_named(const char *name);

/* What the conversion sees of a sim_store. The power goes just after one write to either. */
struct outlet {
    struct store store;
    struct sim_store sim;
    bool has_unflushed, ignores_flushes;
};

extern struct grid {
    struct dice dice;
    struct outlet data, header;
    bool is_counting, is_off;
    bool trusts_success;        /* do not check that it is durable */
    unsigned writes, flushes;   /* so far; only flushes that have something to do count */
    unsigned last_write;        /* 0 for never */
    unsigned failing_flush;     /* 0 for none; the command ends there */
    unsigned ignored_flush;     /* 0 for none */
    unsigned writes_at_ignored; /* how many came before that flush */
} grid;

/* Put the disks as they are before the conversion. */
void scene_reset(const struct scene *scene);

/* Run the verb once. These return what is wrong, or NULL. A power cut is not wrong. */
const char *scene_command(const struct scene *scene);
const char *scene_check(const struct scene *scene);

/* What else may happen while the conversion lies interrupted. Each returns whether it could. */
bool scene_lose_header_copy(const struct scene *scene, int index);
bool scene_use_plaintext(const struct scene *scene);
