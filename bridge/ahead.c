#include "bridge/ahead.h"

#include "base/cleanup.h"

#define WINDOW_BYTES ((uint64_t)AHEAD_PIECES * AHEAD_PIECE_BYTES)

static struct ahead_piece *find_piece(struct ahead *ahead, uint64_t offset)
{
    for (size_t i = 0; i < AHEAD_PIECES; i++)
        if (ahead->pieces[i].usable && ahead->pieces[i].transfer.offset == offset)
            return &ahead->pieces[i];
    return NULL;
}

static void hand_out(struct ahead_piece *piece, struct transfer *read)
{
    piece->usable = false;
    read->data = piece->data;
    read->done(read, 0);
}

/* A reader who waits came before any write that has made the piece unusable was answered, so the
 * old data will do. A failure is not passed on: the reader tries for itself. */
static void arrive(struct transfer *transfer, int result)
{
    struct ahead_piece *piece = (struct ahead_piece *)transfer;
    struct transfer *reader = TAKE(piece->reader);
    piece->awaited = false;
    piece->usable &= result == 0;
    if (reader && result == 0)
        hand_out(piece, reader);
    else if (reader)
        relay_submit(piece->ahead->relay, reader);
}

/* Ask for the window from start on, in the pieces that hold nothing of it. */
static void fill_window(struct ahead *ahead, uint64_t start)
{
    uint64_t offset = start;
    for (size_t i = 0; i < AHEAD_PIECES; i++) {
        struct ahead_piece *piece = &ahead->pieces[i];
        if (piece->awaited || (piece->usable && piece->transfer.offset - start < WINDOW_BYTES))
            continue;
        while (find_piece(ahead, offset))
            offset += AHEAD_PIECE_BYTES;
        if (offset + AHEAD_PIECE_BYTES > ahead->relay->size_bytes)
            return;
        piece->transfer = (struct transfer){
            .kind = TRANSFER_READ,
            .data = piece->data,
            .bytes = AHEAD_PIECE_BYTES,
            .offset = offset,
            .done = arrive,
        };
        piece->ahead = ahead;
        piece->awaited = piece->usable = true;
        relay_submit(ahead->relay, &piece->transfer);
    }
}

/* Smaller reads are of metadata or small files. Larger ones keep nbdkit busy by themselves. */
void ahead_read(struct ahead *ahead, struct transfer *read)
{
    if (read->bytes != AHEAD_PIECE_BYTES) {
        relay_submit(ahead->relay, read);
        return;
    }
    struct ahead_piece *piece = find_piece(ahead, read->offset);
    bool is_sequential = piece || read->offset == ahead->expected_offset;
    ahead->expected_offset = read->offset + read->bytes;
    if (!piece || piece->reader)
        relay_submit(ahead->relay, read);
    else if (piece->awaited)
        piece->reader = read;
    else
        hand_out(piece, read);
    if (is_sequential)
        fill_window(ahead, ahead->expected_offset);
}

void ahead_forget(struct ahead *ahead, uint64_t bytes, uint64_t offset)
{
    for (size_t i = 0; i < AHEAD_PIECES; i++) {
        const struct transfer *held = &ahead->pieces[i].transfer;
        if (held->offset < offset + bytes && offset < held->offset + held->bytes)
            ahead->pieces[i].usable = false;
    }
}
