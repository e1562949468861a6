#include "daemon/attach/helper.h"

#include "base/cleanup.h"
#include "daemon/attach/footprint.h"
#include "daemon/process.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>

#define MESSAGE_BYTES 600

static int start(struct helper *helper, struct process_request request, struct error *error)
{
    *helper = (struct helper){ .program = request.argv[0] };
    /* Unlike a pipe this never blocks the writer, and the seal bounds it. */
    int fd = helper->output_fd = memfd_create("output", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd < 0 || ftruncate(fd, HELPER_OUTPUT_BYTES) < 0 || fcntl(fd, F_ADD_SEALS, F_SEAL_GROW) < 0)
        return error_system(error, errno, "cannot start %s", helper->program);
    const int fds[] = { -1, fd, fd };
    request.fds = fds;
    request.fd_count = 3;
    pid_t pid = 0;
    int result = process_start(&pid, &request, error);
    helper->pid = pid;
    return result;
}

static void read_output(const struct helper *helper, char output[HELPER_OUTPUT_BYTES + 1])
{
    ssize_t count = pread(helper->output_fd, output, HELPER_OUTPUT_BYTES, 0);
    output[count > 0 ? count : 0] = '\0';
}

static int describe_failure(const struct helper *helper, int status, struct error *error)
{
    char output[HELPER_OUTPUT_BYTES + 1];
    read_output(helper, output);
    size_t length = strlen(output);
    while (length > 0 && strchr(" .\n", output[length - 1]))
        output[--length] = '\0';
    for (char *end = output; (end = strchr(end, '\n'));)
        *end = ' ';

    if (status > 128)
        return error_set(error, EIO, "%s was ended by signal %d", helper->program, status - 128);
    if (length == 0)
        return error_set(error, EIO, "%s ended with status %d", helper->program, status);
    return error_set(error, EIO, "%s failed: %s", helper->program,
                     output + (length > MESSAGE_BYTES ? length - MESSAGE_BYTES : 0));
}

int helper_wait(struct helper *helper, int timeout_ms, struct error *error)
{
    if (helper->pid <= 0)
        return 0;
    int status = process_wait(helper->pid, timeout_ms);
    if (status == -ETIMEDOUT)
        return status;
    helper->pid = 0;
    return status == 0 ? 0 : describe_failure(helper, status, error);
}

static int run(const char *const *argv, int worst_status, char *output, struct error *error)
{
    __attribute__((cleanup(helper_release))) struct helper helper = HELPER_NONE;
    int result = start(&helper, (struct process_request){ .argv = argv }, error);
    if (result < 0)
        return result;
    int status = process_wait(helper.pid, -1);
    helper.pid = 0;
    if (output)
        read_output(&helper, output);
    return status >= 0 && status <= worst_status ? status
                                                 : describe_failure(&helper, status, error);
}

int helper_run(const char *const *argv, struct error *error)
{
    return run(argv, 0, NULL, error);
}

int helper_run_tolerating(const char *const *argv, int worst_status, struct error *error)
{
    return run(argv, worst_status, NULL, error);
}

int helper_read(const char *const *argv, char output[HELPER_OUTPUT_BYTES + 1], struct error *error)
{
    return run(argv, 0, output, error);
}

int helper_mount(struct helper *helper, const char *const *argv, const char *directory,
                 int server_death_fd, struct error *error)
{
    struct process_request request = {
        .argv = argv,
        .own_session = true,
        .shielded = server_death_fd >= 0,
        .parent_death_signal = server_death_fd >= 0 ? SIGKILL : 0,
    };
    int result = start(helper, request, error);
    if (result < 0)
        return result;
    /* No time limit: replaying a journal on a slow disk takes as long as it takes. */
    while (!footprint_is_mount_point(directory)) {
        if (poll(&(struct pollfd){ .fd = server_death_fd, .events = POLLIN }, 1, 0) > 0)
            return error_set(error, ECHILD, "nbdkit has died");
        result = helper_wait(helper, 10, error);
        if (result != -ETIMEDOUT) /* fuse2fs reports some failures with status 0 */
            return result < 0 ? result : describe_failure(helper, 0, error);
    }
    return 0;
}

/* Its exit status or signal if it is in that state, or else 0. */
static int peek(const struct helper *helper, int state)
{
    siginfo_t found = { 0 };
    pid_t pid = helper->pid;
    return pid > 0 && waitid(P_PID, pid, &found, state | WNOHANG | WNOWAIT) == 0 ? found.si_status
                                                                                 : 0;
}

bool helper_has_failed(const struct helper *helper)
{
    return peek(helper, WEXITED) != 0;
}

bool helper_is_stopped(const struct helper *helper)
{
    return peek(helper, WSTOPPED) != 0;
}

void helper_signal(const struct helper *helper, int number)
{
    pid_t pid = helper->pid;
    if (pid > 0)
        kill(pid, number);
}

void helper_release(struct helper *helper)
{
    if (helper->pid > 0) {
        kill(helper->pid, SIGKILL);
        process_wait(helper->pid, -1);
    }
    if (helper->output_fd >= 0)
        close(helper->output_fd);
    *helper = HELPER_NONE;
}
