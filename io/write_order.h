/* Keeps neighbouring writes in the order of the disk.
 *
 * A long copy arrives in order, but parallel workers finish encrypting in any, and cheap flash and
 * spinning disks punish that. So a write goes through numbered stages, and leaves none while a
 * write that lies just before it is in the same. Other writes never wait. */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/queue.h>

/* Lives on its writer's stack. */
struct write_turn {
    uint64_t start, end;
    unsigned stage;
    pthread_cond_t has_come;
    LIST_ENTRY(write_turn) link;
};

struct write_order {
    pthread_mutex_t lock;
    LIST_HEAD(, write_turn) turns; /* the newest first */
};

#define WRITE_ORDER_INITIALIZER { .lock = PTHREAD_MUTEX_INITIALIZER }

/* Whether a write that is under way ends there. */
bool write_order_ends_at(struct write_order *order, uint64_t offset);

/* Enter the first stage. Returns whether any other write is under way. */
bool write_order_enter(struct write_order *order, struct write_turn *turn, uint64_t bytes,
                       uint64_t offset);

/* Wait for the turn, do what must be done in order, and then pass into the next stage. */
void write_order_await(struct write_order *order, struct write_turn *turn);
void write_order_pass(struct write_order *order, struct write_turn *turn);

void write_order_leave(struct write_order *order, struct write_turn *turn);
