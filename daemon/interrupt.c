#include "daemon/interrupt.h"

#include "base/size.h"
#include "daemon/report.h"

#include <signal.h>

static const int fatal_signals[] = { SIGINT, SIGTERM, SIGHUP, SIGQUIT };
static struct sigaction previous[COUNT_OF(fatal_signals)];
static struct interrupt_undo *volatile undos;
static sigset_t held;
static bool is_holding;

static bool is_ignored(int number)
{
    struct sigaction action;
    return sigaction(number, NULL, &action) == 0 && action.sa_handler == SIG_IGN;
}

static void undo_and_die(int number)
{
    for (const struct interrupt_undo *undo = undos; undo; undo = undo->next)
        undo->run(undo->context);
    signal(number, SIG_DFL);
    raise(number);
}

void interrupt_undo_add(struct interrupt_undo *undo)
{
    bool began = interrupt_hold();
    struct sigaction action = { .sa_handler = undo_and_die };
    sigfillset(&action.sa_mask);
    for (size_t i = 0; !undos && i < COUNT_OF(fatal_signals); i++)
        sigaction(fatal_signals[i], is_ignored(fatal_signals[i]) ? NULL : &action, &previous[i]);
    undo->next = undos;
    undos = undo;
    if (began)
        interrupt_resume(0, NULL);
}

void interrupt_undo_remove(struct interrupt_undo *undo)
{
    struct interrupt_undo *volatile *link = &undos;
    while (*link && *link != undo)
        link = &(*link)->next;
    if (!*link)
        return;
    *link = undo->next;
    for (size_t i = 0; !undos && i < COUNT_OF(fatal_signals); i++)
        sigaction(fatal_signals[i], &previous[i], NULL);
}

/* SIGQUIT is never held, so that a disk that hangs cannot keep the user waiting. */
bool interrupt_hold(void)
{
    if (is_holding)
        return false;
    sigset_t blocked;
    pthread_sigmask(SIG_BLOCK, NULL, &blocked);
    sigemptyset(&held);
    for (size_t i = 0; i < COUNT_OF(fatal_signals); i++) {
        int number = fatal_signals[i];
        if (number != SIGQUIT && !is_ignored(number) && !sigismember(&blocked, number))
            sigaddset(&held, number);
    }
    pthread_sigmask(SIG_BLOCK, &held, NULL);
    is_holding = true;
    return true;
}

static bool is_waiting(void)
{
    sigset_t pending;
    sigpending(&pending);
    for (size_t i = 0; is_holding && i < COUNT_OF(fatal_signals); i++)
        if (sigismember(&pending, fatal_signals[i]) && sigismember(&held, fatal_signals[i]))
            return true;
    return false;
}

int interrupt_check(struct error *error)
{
    return is_waiting() ? error_set(error, ECANCELED, "interrupted") : 0;
}

int interrupt_resume(int result, const struct error *error)
{
    if (result < 0 && is_waiting())
        report_error(error);
    if (is_holding)
        pthread_sigmask(SIG_UNBLOCK, &held, NULL);
    is_holding = false;
    return result;
}

static struct store *inner_of(struct store *store)
{
    return ((struct interruptible *)store)->inner;
}

static int pass_read(struct store *store, void *buffer, size_t bytes, uint64_t offset)
{
    return store_read(inner_of(store), buffer, bytes, offset);
}

static int pass_write(struct store *store, const void *buffer, size_t bytes, uint64_t offset,
                      bool durable)
{
    interrupt_hold();
    if (is_waiting())
        return -ECANCELED;
    ((struct interruptible *)store)->written = true;
    return inner_of(store)->ops->write(inner_of(store), buffer, bytes, offset, durable);
}

static int pass_flush(struct store *store)
{
    return store_flush(inner_of(store));
}

static int pass_discard(struct store *store, uint64_t bytes, uint64_t offset)
{
    return store_discard(inner_of(store), bytes, offset);
}

static int64_t pass_size(struct store *store)
{
    return store_size(inner_of(store));
}

struct interruptible interruptible_over(struct store *inner)
{
    static const struct store_ops ops = {
        .read = pass_read,
        .write = pass_write,
        .flush = pass_flush,
        .discard = pass_discard,
        .size = pass_size,
    };
    return (struct interruptible){ .store = { &ops }, .inner = inner };
}
