#include "io/write_order.h"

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

/* Not for one in an earlier stage, which came late: it may need something that this one holds. */
static bool must_wait(const struct write_order *order, const struct write_turn *turn)
{
    for (const struct write_turn *other = LIST_FIRST(&order->turns); other;
         other = LIST_NEXT(other, link))
        if (other->end == turn->start && other->stage == turn->stage)
            return true;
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
        if (other->start == turn->end)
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
