#include "daemon/attach/background.h"

#include "base/fd.h"
#include "daemon/system/mounts.h"
#include "daemon/system/process.h"
#include "daemon/system/report.h"

#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <syslog.h>

static int answer_fd;    /* the way back to the parent; -1 once it has its answer */
static fd_set inherited; /* it may hold the key, and afterwards must not be kept busy */

/* Children keep their standard error for life, so it is a pipe, whose other end can change its
 * audience. A thread reads it, because the supervisor writes to it too, and because a terminal or
 * the log may block. A NUL in the stream asks the relay to detach, and to say that it has come that
 * far. */
static struct {
    int pipe_fd;
    int terminal_fd;
    sem_t caught_up;
    char line[2048];
    size_t length;
    bool runs;
} relay;

static void deliver(void)
{
    if (relay.terminal_fd >= 0)
        fd_write_all(relay.terminal_fd, relay.line, relay.length);
    else if (relay.length > 0)
        syslog(LOG_WARNING, "%.*s", (int)relay.length, relay.line);
    relay.length = 0;
}

static void take(char byte)
{
    if (byte != '\0')
        relay.line[relay.length++] = byte;
    if (byte == '\0' || byte == '\n' || relay.length == sizeof relay.line)
        deliver();
    if (byte == '\0') {
        fd_close(&relay.terminal_fd);
        sem_post(&relay.caught_up);
    }
}

static void *run(void *unused)
{
    char bytes[4096];
    for (ssize_t count; (count = TEMP_FAILURE_RETRY(read(relay.pipe_fd, bytes, sizeof bytes))) > 0;)
        for (ssize_t i = 0; i < count; i++)
            take(bytes[i]);
    return unused;
}

static int start_relay(struct error *error)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return error_system(error, errno, "cannot make a pipe");
    auto_close int write_fd = ends[1];
    relay.pipe_fd = ends[0];
    relay.terminal_fd = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0);
    sem_init(&relay.caught_up, 0, 0);
    openlog("nbdcrypt", LOG_PID, LOG_DAEMON);

    /* Signals are the main thread's business. */
    sigset_t all, old;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &old);
    pthread_t thread;
    int errnum = pthread_create(&thread, NULL, run, NULL);
    pthread_sigmask(SIG_SETMASK, &old, NULL);
    if (errnum != 0)
        return error_system(error, errnum, "cannot start a thread");
    pthread_detach(thread);
    relay.runs = dup2(write_fd, STDERR_FILENO) >= 0;
    return relay.runs ? 0 : error_system(error, errno, "cannot redirect");
}

/* Waits until all that was written so far has been delivered. */
static void detach_relay(void)
{
    if (relay.runs && fd_write_all(STDERR_FILENO, "", 1) == 0)
        TEMP_FAILURE_RETRY(sem_wait(&relay.caught_up));
}

int background_leave_terminal(struct error *error)
{
    for (int fd = 0; fd < FD_SETSIZE; fd++)
        if (FD_ISSET(fd, &inherited))
            close(fd);
    auto_close int null_fd = open("/dev/null", O_RDWR | O_CLOEXEC);
    if (null_fd < 0 || dup2(null_fd, STDIN_FILENO) < 0 || dup2(null_fd, STDOUT_FILENO) < 0 ||
        (!mounts_is_automounter() && setsid() < 0) || chdir("/") < 0)
        return error_system(error, errno, "cannot go into the background");
    return start_relay(error);
}

int background_ready(struct error *error)
{
    detach_relay();
    auto_close int fd = take_fd(&answer_fd);
    if (fd_write_all(fd, &(struct error){ 0 }, sizeof *error) < 0)
        return error_set(error, ECANCELED, "the command was interrupted");
    return 0;
}

/* Returns the exit code. */
static int be_child(int (*body)(void *context, struct error *error), void *context,
                    struct error *error)
{
    for (int fd = STDERR_FILENO + 1; fd < FD_SETSIZE; fd++)
        if (fcntl(fd, F_GETFD) == 0)
            FD_SET(fd, &inherited);
    error->result = body(context, error);
    if (error->result < 0 && answer_fd < 0)
        report_error(error);
    detach_relay();
    if (answer_fd >= 0)
        fd_write_all(answer_fd, error, sizeof *error);
    return error->result < 0 ? error_exit_code(error->result) : 0;
}

int background_run(int (*body)(void *context, struct error *error), void *context,
                   struct error *error)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return error_system(error, errno, "cannot make a pipe");
    auto_close int read_fd = ends[0], write_fd = ends[1];
    fflush(NULL);
    pid_t child = fork();
    if (child < 0)
        return error_system(error, errno, "cannot start the supervisor");
    if (child == 0) {
        fd_close(&read_fd);
        answer_fd = write_fd;
        exit(be_child(body, context, error));
    }
    fd_close(&write_fd);
    if (fd_read_all(read_fd, error, sizeof *error) != sizeof *error)
        return error_set(error, EIO,
                         "the supervisor ended with status %d before it was ready" HINT
                         "run: nbdcrypt status, which clears up after it",
                         process_wait(child, -1));
    if (error->result < 0)
        process_wait(child, -1);
    return error->result;
}
