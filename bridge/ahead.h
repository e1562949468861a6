/* Reading ahead of a sequential reader. The kernel asks a FUSE server for only the next 128 KiB,
 * and only root may raise that, so nbdkit and the reader would mostly take turns. */
#pragma once

#include "bridge/relay.h"

#define AHEAD_PIECES 8
#define AHEAD_PIECE_BYTES (128 * 1024)

struct ahead_piece {
    struct transfer transfer;
    struct ahead *ahead;
    bool awaited; /* the relay has it */
    bool usable;  /* it has not failed, and nothing has been written there since it was asked for */
    struct transfer *reader; /* who waits for it */
    uint8_t data[AHEAD_PIECE_BYTES];
};

/* Starts as zeroes, but for the relay. */
struct ahead {
    struct relay *relay;
    uint64_t expected_offset;
    struct ahead_piece pieces[AHEAD_PIECES];
};

/* In place of relay_submit, for a read. It may call done at once, and may point the transfer at
 * other data, which lasts until done returns. */
void ahead_read(struct ahead *ahead, struct transfer *read);

/* Call when a write has ended, before anyone hears of that. */
void ahead_forget(struct ahead *ahead, uint64_t bytes, uint64_t offset);
