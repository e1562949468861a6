/* Users of a volume are paused by tracing them. A traced thread stops only once its system call is
 * over, it then counts as frozen, and unlike with SIGSTOP its shell is none the wiser. Freezing the
 * filesystem instead would leave them in the very state that the freezer cannot handle. */
#include "daemon/service/sleep.h"

#include "base/clock.h"
#include "base/proc.h"
#include "daemon/attach/registry.h"
#include "daemon/mount/footprint.h"
#include "daemon/mount/unmount.h"

#include <string.h>
#include <sys/ptrace.h>

#define STOP_PATIENCE_MS 20000
#define MAX_ROUNDS 8 /* users may start others while we look for them */

/* Those who serve a volume must run on, even if it lies in another; so must those who wait for
 * us. */
static bool is_needed(const struct registry *registry, pid_t pid)
{
    pid_t parent = 0;
    proc_state(pid, &parent);
    for (size_t i = 0; i < registry->count; i++) {
        const struct record *record = &registry->records[i];
        if (record->supervised && (record->pid == (uint64_t)pid || record->pid == (uint64_t)parent))
            return true;
    }
    for (pid_t ancestor = getppid(); ancestor > 1;)
        if (ancestor == pid || !proc_state(ancestor, &ancestor))
            return ancestor == pid;
    return pid == 1;
}

/* Returns how many of its threads were still running. */
static int pause_process(pid_t pid, const struct deadline *deadline)
{
    auto_release(closedir) DIR *threads = proc_list(pid, "task");
    int caught = 0;
    for (pid_t thread, parent; (thread = proc_next(threads)) > 0;) {
        /* This fails for a thread that we hold already, and for the kernel's own. */
        if (ptrace(PTRACE_SEIZE, thread, NULL, NULL) < 0)
            continue;
        ptrace(PTRACE_INTERRUPT, thread, NULL, NULL);
        caught++;
        while (!strchr("tTZX", proc_state(thread, &parent)) && deadline_pause(deadline))
            continue;
    }
    return caught;
}

/* A footprint that cannot be read is left for the flush to report. */
static int pause_users(const struct registry *registry, const struct record *record,
                       const struct deadline *deadline)
{
    auto_clear(footprint_clear) struct footprint footprint = { 0 };
    auto_release(closedir) DIR *processes = proc_list(0, NULL);
    int caught = 0;
    if (footprint_read(&footprint, record, &(struct error){ 0 }) == 0)
        for (pid_t pid; (pid = footprint_next_user(&footprint, processes));)
            caught += is_needed(registry, pid) ? 0 : pause_process(pid, deadline);
    return caught;
}

int sleep_prepare(struct error *error)
{
    auto_clear(registry_clear) struct registry registry = { 0 };
    int result = registry_read(&registry, error);
    if (result < 0)
        return result;
    struct deadline deadline = deadline_in(STOP_PATIENCE_MS);
    for (int round = 0, caught = 1; caught > 0 && round < MAX_ROUNDS; round++) {
        caught = 0;
        for (size_t i = 0; i < registry.count; i++)
            if (registry.records[i].supervised && registry.records[i].ready)
                caught += pause_users(&registry, &registry.records[i], &deadline);
    }
    /* One volume's failure is no reason to leave the others unprepared. */
    for (size_t i = 0; i < registry.count; i++) {
        const struct record *record = &registry.records[i];
        struct error later, *failure = result < 0 ? &later : error;
        if (record->supervised && record->ready &&
            (unmount_write_out(record, failure) < 0 || unmount_flush_device(record, failure) < 0))
            result = error->result;
    }
    return result;
}
