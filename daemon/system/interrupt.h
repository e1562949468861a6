/* Leaving nothing half done when Ctrl-C, SIGTERM or SIGHUP ends the command. It still dies of that
 * signal, and one that was ignored, as under nohup, stays ignored. Call these while no other thread
 * runs. */
#pragma once

#include "base/error.h"
#include "io/call_store.h"

/* For what one system call takes back: run is called in the signal's handler, for SIGQUIT too. */
struct interrupt_undo {
    void (*run)(void *context);
    void *context;
    struct interrupt_undo *next;
};

/* Borrows undo until it is removed. Removing one that was never added does nothing. */
void interrupt_undo_add(struct interrupt_undo *undo);
void interrupt_undo_remove(struct interrupt_undo *undo);

/* For the rest: keep the signals waiting. Returns false if they were held already. */
bool interrupt_hold(void);

/* -ECANCELED if a signal is waiting, or else 0. */
int interrupt_check(struct error *error);

/* Stop holding. A waiting signal ends the command here, after the error is reported if result is
 * negative; otherwise this returns result. */
int interrupt_resume(int result, const struct error *error);

/* Passes everything to inner, but holds the signals from its first write on, and fails writes with
 * -ECANCELED while one is waiting. A long job then ends as after any failure. Needs no freeing. */
struct interruptible {
    struct call_store base;
    struct store *inner;
    bool written;
};

struct interruptible interruptible_over(struct store *inner);
