#include "daemon/system/foreground.h"

#include "base/cleanup.h"
#include "daemon/system/process.h"

#include <poll.h>
#include <sys/signalfd.h>

int foreground_begin(struct foreground *foreground, struct error *error)
{
    sigset_t signals;
    process_stop_signals(&signals);
    struct sigaction hangup;
    if (sigaction(SIGHUP, NULL, &hangup) == 0 && hangup.sa_handler == SIG_IGN)
        sigdelset(&signals, SIGHUP); /* under nohup */
    sigaddset(&signals, SIGCHLD);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    foreground->signal_fd = signalfd(-1, &signals, SFD_CLOEXEC);
    return foreground->signal_fd < 0 ? error_system(error, errno, "cannot wait for signals") : 0;
}

void foreground_clear(struct foreground *foreground)
{
    fd_close(&foreground->signal_fd);
}

int foreground_start(struct foreground *foreground, const char *command,
                     const char *const *environment, struct error *error)
{
    const struct process_request request = {
        .argv = (const char *[]){ "/bin/sh", "-c", command, NULL },
        .environment = environment,
        .parent_death_signal = SIGTERM,
    };
    return process_start(&foreground->command, &request, error);
}

int foreground_wait(const struct foreground *foreground, int stop_fd)
{
    pid_t command = foreground->command;
    struct pollfd events[] = { { foreground->signal_fd, POLLIN, 0 }, { stop_fd, POLLIN, 0 } };
    for (;;) {
        struct signalfd_siginfo signal = { .ssi_signo = SIGCHLD };
        if (poll(events, 2, -1) < 0)
            continue;
        if (events[1].revents)
            signal.ssi_signo = SIGTERM, events[1].fd = -1;
        else if (read(foreground->signal_fd, &signal, sizeof signal) < 0)
            continue;
        bool stop = signal.ssi_signo != SIGCHLD;
        if (!command && stop)
            return 0;
        if (stop)
            kill(command, (int)signal.ssi_signo);
        int status = command ? process_wait(command, 0) : -ETIMEDOUT;
        if (status != -ETIMEDOUT)
            return status < 0 ? 1 : status;
    }
}
