#include "daemon/system/launcher.h"

#include "base/cleanup.h"
#include "base/proc.h"

#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdalign.h>
#include <string.h>
#include <sys/socket.h>

struct launcher {
    pthread_t thread;
    int our_fd, its_fd; /* a socket pair, which carries the child's descriptors */
    sem_t answered;

    /* The present order, and its result. */
    const struct process_request *request;
    pid_t *pid;
    struct error *error;
    int result;
};

/* Send the descriptors that are not -1, or receive as many in their place. */
static bool carry(int socket_fd, bool sending, int *fds, size_t count)
{
    alignas(struct cmsghdr) char control[CMSG_SPACE(PROCESS_MAX_FDS * sizeof(int))] = { 0 };
    struct msghdr message = {
        .msg_iov = &(struct iovec){ (char[1]){ 0 }, 1 },
        .msg_iovlen = 1,
        .msg_control = control,
        .msg_controllen = sizeof control,
    };
    struct cmsghdr *header = (struct cmsghdr *)control;
    int *carried = (int *)CMSG_DATA(header);
    if (!sending &&
        (recvmsg(socket_fd, &message, MSG_CMSG_CLOEXEC) != 1 || (message.msg_flags & MSG_CTRUNC)))
        return false;
    size_t used = 0;
    for (size_t i = 0; i < count; i++)
        if (fds[i] >= 0 && sending)
            carried[used++] = fds[i];
        else if (fds[i] >= 0)
            fds[i] = carried[used++];
    *header = (struct cmsghdr){ CMSG_LEN(used * sizeof(int)), SOL_SOCKET, SCM_RIGHTS };
    message.msg_controllen = CMSG_SPACE(used * sizeof(int));
    return !sending || sendmsg(socket_fd, &message, MSG_NOSIGNAL) == 1;
}

static int start_child(const struct launcher *launcher)
{
    int fds[PROCESS_MAX_FDS];
    struct process_request request = *launcher->request;
    request.fds = memcpy(fds, request.fds, request.fd_count * sizeof *fds);
    if (!carry(launcher->its_fd, false, fds, request.fd_count))
        return error_set(launcher->error, EMFILE, "cannot pass on descriptors");
    int result = process_start(launcher->pid, &request, launcher->error);
    for (size_t i = 0; i < request.fd_count; i++)
        fd_close(&fds[i]);
    return result;
}

/* The copies would keep locks and sockets alive. */
static int keep_only(int kept_fd)
{
    if (unshare(CLONE_FILES) < 0)
        return -errno;
    auto_release(closedir) DIR *fds = opendir("/proc/thread-self/fd");
    for (int fd; (fd = proc_next(fds)) >= 0;)
        if (fd > STDERR_FILENO && fd != kept_fd && fd != dirfd(fds))
            close(fd);
    return fds ? 0 : -ENOENT;
}

static void *serve_orders(void *context)
{
    struct launcher *launcher = context;
    launcher->result = keep_only(launcher->its_fd);
    sem_post(&launcher->answered);
    while (TEMP_FAILURE_RETRY(recv(launcher->its_fd, (char[1]){ 0 }, 1, MSG_PEEK)) == 1) {
        launcher->result = start_child(launcher);
        sem_post(&launcher->answered);
    }
    return NULL;
}

int launcher_new(struct launcher **made, struct error *error)
{
    auto_free struct launcher *launcher = calloc(1, sizeof *launcher);
    int ends[2];
    if (!launcher || socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return error_system(error, errno, "cannot make a socket");
    auto_close int our_fd = launcher->our_fd = ends[0], its_fd = launcher->its_fd = ends[1];
    sem_init(&launcher->answered, 0, 0);
    int result = -pthread_create(&launcher->thread, NULL, serve_orders, launcher);
    if (result == 0) {
        TEMP_FAILURE_RETRY(sem_wait(&launcher->answered));
        result = launcher->result;
        our_fd = -1;
        *made = TAKE(launcher);
    }
    return result < 0 ? error_system(error, result, "cannot start a thread") : 0;
}

void launcher_free(struct launcher *launcher)
{
    if (!launcher)
        return;
    shutdown(launcher->our_fd, SHUT_WR);
    pthread_join(launcher->thread, NULL);
    close(launcher->our_fd);
    free(launcher);
}

int launcher_start(struct launcher *launcher, pid_t *pid, const struct process_request *request,
                   struct error *error)
{
    launcher->request = request;
    launcher->pid = pid;
    launcher->error = error;
    if (!carry(launcher->our_fd, true, (int *)request->fds, request->fd_count))
        return error_system(error, errno, "cannot pass on descriptors");
    TEMP_FAILURE_RETRY(sem_wait(&launcher->answered));
    return launcher->result;
}
