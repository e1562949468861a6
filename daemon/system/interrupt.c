#include "daemon/system/interrupt.h"

#include "base/size.h"
#include "daemon/system/report.h"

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

static int pass_on(struct call_store *store, enum store_action action, void *buffer, uint32_t bytes,
                   uint64_t offset)
{
    struct interruptible *self = (struct interruptible *)store;
    if (action == STORE_WRITE) {
        interrupt_hold();
        if (is_waiting())
            return -ECANCELED;
        self->written = true;
    }
    return store_call(self->inner, action, buffer, bytes, offset);
}

struct interruptible interruptible_over(struct store *inner)
{
    uint64_t bytes = (uint64_t)MAX(store_size(inner), 0);
    return (struct interruptible){ { CALL_STORE(pass_on, bytes) }, .inner = inner };
}
