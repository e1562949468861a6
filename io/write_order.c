#include "io/write_order.h"

#include "base/size.h"

/* A filesystem leaves gaps in a long file, for its own blocks. */
#define NEAR_BYTES (16 * MIB)

static bool lies_just_before(const struct write_turn *other, const struct write_turn *turn)
{
    return other->end <= turn->start && turn->start - other->end <= NEAR_BYTES;
}

bool write_order_ends_at(struct write_order *order, uint64_t offset)
{
    pthread_mutex_lock(&order->lock);
    const struct write_turn *other = LIST_FIRST(&order->turns);
    while (other && other->end != offset)
        other = LIST_NEXT(other, link);
    pthread_mutex_unlock(&order->lock);
    return other != NULL;
}

bool write_order_enter(struct write_order *order, struct write_turn *turn, uint64_t bytes,
                       uint64_t offset)
{
    *turn = (struct write_turn){ offset, offset + bytes, .has_come = PTHREAD_COND_INITIALIZER };
    pthread_mutex_lock(&order->lock);
    bool has_company = !LIST_EMPTY(&order->turns);
    LIST_INSERT_HEAD(&order->turns, turn, link);
    pthread_mutex_unlock(&order->lock);
    return has_company;
}

/* Not for one in an earlier stage, which came late: it may need something that this one holds. And
 * across a gap not for a newer one, or those could keep it waiting for ever. */
static bool must_wait(const struct write_order *order, const struct write_turn *turn)
{
    bool is_older = false;
    for (const struct write_turn *other = LIST_FIRST(&order->turns); other;
         other = LIST_NEXT(other, link)) {
        if (other->stage == turn->stage &&
            (is_older ? lies_just_before(other, turn) : other->end == turn->start))
            return true;
        is_older |= other == turn;
    }
    return false;
}

void write_order_await(struct write_order *order, struct write_turn *turn)
{
    pthread_mutex_lock(&order->lock);
    while (must_wait(order, turn))
        pthread_cond_wait(&turn->has_come, &order->lock);
    pthread_mutex_unlock(&order->lock);
}

static void wake_followers(struct write_order *order, const struct write_turn *turn)
{
    for (struct write_turn *other = LIST_FIRST(&order->turns); other;
         other = LIST_NEXT(other, link))
        if (lies_just_before(turn, other) && !must_wait(order, other))
            pthread_cond_signal(&other->has_come);
}

void write_order_pass(struct write_order *order, struct write_turn *turn)
{
    pthread_mutex_lock(&order->lock);
    turn->stage++;
    wake_followers(order, turn);
    pthread_mutex_unlock(&order->lock);
}

void write_order_leave(struct write_order *order, struct write_turn *turn)
{
    pthread_mutex_lock(&order->lock);
    LIST_REMOVE(turn, link);
    wake_followers(order, turn);
    pthread_mutex_unlock(&order->lock);
    pthread_cond_destroy(&turn->has_come);
}
