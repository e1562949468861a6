#include "daemon/system/process.h"

#include "base/cleanup.h"
#include "base/fd.h"
#include "base/size.h"
#include "base/text.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#define MESSAGE_BYTES 600 /* of a helper's output */
#define LISTEN_PID "LISTEN_PID="

static bool is_program(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISREG(status.st_mode) && access(path, X_OK) == 0;
}

static char *find_program(const char *name)
{
    if (strchr(name, '/'))
        return is_program(name) ? strdup(name) : NULL;
    const char *search = getenv("PATH") ?: "/usr/local/bin:/usr/bin:/bin";
    auto_free char *directories = text_format("%s:/usr/local/sbin:/usr/sbin:/sbin", search);
    char *rest = directories;
    for (const char *directory; (directory = strsep(&rest, ":"));) {
        auto_free char *path = text_format("%s/%s", directory, name);
        if (directory[0] && path && is_program(path))
            return TAKE(path);
    }
    return NULL;
}

int process_require(const char *program, const char *package, struct error *error)
{
    auto_free char *path = find_program(program);
    if (path)
        return 0;
    return error_set(error, ENOENT, "%s is not installed" HINT "run: sudo apt install %s", program,
                     package);
}

const char *process_sudo(void)
{
    return geteuid() == 0 ? "sudo " : "";
}

bool process_is_privileged(void)
{
    struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = { 0 };
    if (syscall(SYS_capget, &header, sets) < 0 || !(sets[0].effective & CAP_TO_MASK(CAP_SYS_ADMIN)))
        return false;
    /* Only the first user namespace maps every user. */
    char map[128];
    return file_read_text(map, sizeof map, "/proc/self/uid_map") < 0 || strstr(map, " 4294967295");
}

static size_t count_of(const char *const *list)
{
    size_t count = 0;
    while (list && list[count])
        count++;
    return count;
}

/* The additions, then what is inherited under other names. */
static const char **merge_environment(const char *const *additions, const char *listen_pid)
{
    const char *const *inherited = (const char *const *)environ;
    const char **merged = calloc(count_of(additions) + count_of(inherited) + 3, sizeof *merged);
    size_t added = 0;
    if (!merged)
        return NULL;
    for (; added < count_of(additions); added++)
        merged[added] = additions[added];
    if (listen_pid) {
        merged[added++] = listen_pid;
        merged[added++] = "LISTEN_FDS=1";
    }
    for (size_t count = added; *inherited; inherited++) {
        size_t name_bytes = strcspn(*inherited, "=") + 1, i = 0;
        while (i < added && strncmp(merged[i], *inherited, name_bytes) != 0)
            i++;
        if (i == added)
            merged[count++] = *inherited;
    }
    return merged;
}

void process_stop_signals(sigset_t *set)
{
    sigemptyset(set);
    sigaddset(set, SIGTERM);
    sigaddset(set, SIGHUP);
    sigaddset(set, SIGINT);
}

/* The rest runs between fork and exec, perhaps beside other threads, so it never allocates. */

static void close_on_exec_from(int first)
{
    if (syscall(SYS_close_range, first, ~0U, CLOSE_RANGE_CLOEXEC) == 0)
        return;
    for (long fd = first, end = MIN(sysconf(_SC_OPEN_MAX), 65536); fd < end; fd++)
        fcntl((int)fd, F_SETFD, FD_CLOEXEC);
}

static int arrange_fds(const int *fds, int count)
{
    int moved[PROCESS_MAX_FDS];
    for (int i = 0; i < count; i++) {
        int fd = fds[i] >= 0 ? fds[i] : open("/dev/null", O_RDWR | O_CLOEXEC);
        if ((moved[i] = fcntl(fd, F_DUPFD_CLOEXEC, PROCESS_MAX_FDS)) < 0)
            return -1;
    }
    for (int i = 0; i < count; i++)
        if (dup2(moved[i], i) < 0)
            return -1;
    close_on_exec_from(count);
    return 0;
}

/* Returns only on failure, with errno set. */
static void become(const struct process_request *request, const char *path,
                   const char **environment, pid_t parent)
{
    sigset_t blocked;
    for (int number = 1; number < NSIG; number++)
        signal(number, SIG_DFL);
    if (request->shielded)
        process_stop_signals(&blocked);
    else
        sigemptyset(&blocked);
    sigprocmask(SIG_SETMASK, &blocked, NULL);
    if (request->own_session)
        setsid();
    prctl(PR_SET_PDEATHSIG, request->parent_death_signal);
    if (request->parent_death_signal && getppid() != parent)
        return;
    if (request->fds ? arrange_fds(request->fds, (int)request->fd_count) == 0
                     : arrange_fds((int[]){ 0, 1, 2 }, 3) == 0)
        execve(path, (char *const *)request->argv, (char *const *)environment);
}

int process_start(pid_t *pid, const struct process_request *request, struct error *error)
{
    const char *name = request->argv[0];
    auto_free char *path = find_program(name);
    if (!path)
        return error_set(error, ENOENT, "%s is not installed", name);
    char listen_pid[32];
    auto_free const char **environment = merge_environment(
        request->environment, request->socket_activated ? strcpy(listen_pid, LISTEN_PID) : NULL);
    if (!environment)
        return error_no_memory(error);

    int pipe_fds[2];
    if (pipe2(pipe_fds, O_CLOEXEC) < 0)
        return error_system(error, errno, "cannot start %s", name);
    auto_close int reader = pipe_fds[0],
                   writer = fcntl(pipe_fds[1], F_DUPFD_CLOEXEC, PROCESS_MAX_FDS);
    close(pipe_fds[1]);
    pid_t parent = getpid(), child = writer < 0 ? -1 : fork();
    if (child < 0)
        return error_system(error, errno, "cannot start %s", name);
    int errnum;
    if (child == 0) {
        snprintf(listen_pid, sizeof listen_pid, LISTEN_PID "%d", getpid());
        become(request, path, environment, parent);
        errnum = errno;
        fd_write_all(writer, &errnum, sizeof errnum);
        _exit(127);
    }
    fd_close(&writer);
    if (fd_read_all(reader, &errnum, sizeof errnum) == sizeof errnum) {
        process_wait(child, -1);
        return error_system(error, errnum, "cannot start %s", path);
    }
    *pid = child;
    return 0;
}

int process_wait(pid_t pid, int timeout_ms)
{
    for (int waited_ms = 0, step_ms = 1;; waited_ms += step_ms, step_ms = MIN(2 * step_ms, 20)) {
        int status;
        pid_t reaped = waitpid(pid, &status, timeout_ms < 0 ? 0 : WNOHANG);
        if (reaped == pid)
            return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
        if (reaped < 0 && errno != EINTR)
            return -errno;
        if (timeout_ms >= 0 && waited_ms >= timeout_ms)
            return -ETIMEDOUT;
        usleep((useconds_t)step_ms * 1000);
    }
}

int process_run(const struct process_request *request, struct error *error)
{
    pid_t pid = 0;
    int result = process_start(&pid, request, error);
    if (result == 0 && (result = process_wait(pid, -1)) < 0)
        return error_system(error, result, "cannot wait for %s", request->argv[0]);
    return result;
}

int process_peek(pid_t pid, int state)
{
    siginfo_t found = { 0 };
    if (pid > 0)
        waitid(P_PID, pid, &found, state | WNOHANG | WNOWAIT);
    return found.si_pid ? found.si_status : -1;
}

int helper_start(struct helper *helper, struct process_request request, struct error *error)
{
    *helper = HELPER_NONE;
    TEXT_COPY(helper->program, basename(request.argv[0]));
    /* Unlike a pipe this never blocks the writer, and the seal bounds it. */
    int fd = helper->output_fd = memfd_create("output", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd < 0 || ftruncate(fd, sizeof(struct helper_output) - 1) < 0 ||
        fcntl(fd, F_ADD_SEALS, F_SEAL_GROW) < 0)
        return error_system(error, errno, "cannot start %s", helper->program);
    const int fds[] = { -1, fd, fd, request.fds ? request.fds[0] : -1 };
    request.fd_count = request.fds ? 4 : 3;
    request.fds = fds;
    pid_t pid = 0;
    int result = process_start(&pid, &request, error);
    helper->pid = pid;
    return result;
}

struct helper_output helper_output(const struct helper *helper)
{
    struct helper_output output = { "" };
    if (pread(helper->output_fd, output.text, sizeof output.text - 1, 0) < 0)
        output.text[0] = '\0';
    return output;
}

int process_blame(const char *program, int status, struct helper_output printed,
                  struct error *error)
{
    char *output = printed.text;
    size_t length = strlen(output);
    while (length > 0 && strchr(" .\n", output[length - 1]))
        output[--length] = '\0';
    for (char *end = output; (end = strchr(end, '\n'));)
        *end = ' ';

    if (status > 128)
        return error_set(error, EIO, "%s was ended by signal %d", program, status - 128);
    if (length == 0)
        return error_set(error, EIO, "%s ended with status %d", program, status);
    return error_set(error, EIO, "%s failed: %s", program,
                     output + (length > MESSAGE_BYTES ? length - MESSAGE_BYTES : 0));
}

int helper_blame(const struct helper *helper, int status, struct error *error)
{
    return process_blame(helper->program, status, helper_output(helper), error);
}

int helper_wait(struct helper *helper, int timeout_ms, struct error *error)
{
    if (helper->pid <= 0)
        return 0;
    int status = process_wait(helper->pid, timeout_ms);
    if (status == -ETIMEDOUT)
        return status;
    helper->pid = 0;
    return status == 0 ? 0 : helper_blame(helper, status, error);
}

void helper_signal(const struct helper *helper, int number)
{
    pid_t pid = helper->pid;
    if (pid > 0)
        kill(pid, number);
}

void helper_clear(struct helper *helper)
{
    if (helper->pid > 0) {
        kill(helper->pid, SIGKILL);
        process_wait(helper->pid, -1);
    }
    helper->pid = 0;
    fd_close(&helper->output_fd);
}

int helper_run(const char *const *argv, int worst_status, struct helper_output *output,
               struct error *error)
{
    auto_clear(helper_clear) struct helper helper = HELPER_NONE;
    int result = helper_start(&helper, (struct process_request){ .argv = argv }, error);
    if (result < 0)
        return result;
    int status = process_wait(helper.pid, -1);
    helper.pid = 0;
    if (output)
        *output = helper_output(&helper);
    return status >= 0 && status <= worst_status ? status : helper_blame(&helper, status, error);
}
