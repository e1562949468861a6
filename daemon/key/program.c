#include "daemon/key/program.h"

#include "base/fd.h"
#include "base/size.h"
#include "daemon/system/interrupt.h"
#include "daemon/system/process.h"

#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/mman.h>

#define MAX_OUTPUT_BYTES 65536
#define MAX_DOUBLINGS 4 /* of the pause between runs */

/* Read to the end of the output, and shorten key to it. Filling key is -EFBIG. */
static int read_output(int fd, const struct deadline *deadline, struct secret *key)
{
    for (size_t done = 0; done < key->bytes;) {
        int ready =
            poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, deadline_left_ms(deadline));
        if (ready == 0)
            return -ETIMEDOUT;
        ssize_t count = ready < 0 ? -1 : read(fd, key->data + done, key->bytes - done);
        if (count < 0 && errno != EINTR)
            return -errno;
        if (count == 0) {
            key->bytes = done;
            return 0;
        }
        done += (size_t)MAX(count, 0);
    }
    return -EFBIG;
}

static void kill_session(void *leader)
{
    kill(-*(pid_t *)leader, SIGKILL);
}

/* Returns the program's status, or a negative errno. */
static int collect(pid_t pid, int fd, const struct deadline *deadline, struct secret *output)
{
    struct interrupt_undo undo = { .run = kill_session, .context = &pid };
    interrupt_undo_add(&undo);
    int status = read_output(fd, deadline, output) ?: process_wait(pid, deadline_left_ms(deadline));
    interrupt_undo_remove(&undo);
    if (status < 0) {
        kill_session(&pid);
        process_wait(pid, -1);
    }
    return status;
}

struct pipe {
    int ends[2];
};

static void pipe_clear(struct pipe *pipe)
{
    fd_close(&pipe->ends[0]);
    fd_close(&pipe->ends[1]);
}

static int open_input(const char *text, int *fd)
{
    if ((*fd = memfd_create("input", MFD_CLOEXEC)) < 0)
        return -errno;
    return fd_write_all(*fd, text, strlen(text)) ?: lseek(*fd, 0, SEEK_SET) < 0 ? -errno : 0;
}

static int blame(const struct key_program *program, int status, int complaints_fd,
                 struct error *error)
{
    const char *what = program->what;
    if (status == -ETIMEDOUT)
        return error_set(error, ETIMEDOUT, "%s gave no key in time", what);
    if (status == -EFBIG)
        return error_set(error, EFBIG, "%s printed over %s, too much for a key", what,
                         size_text(MAX_OUTPUT_BYTES).text);
    if (status < 0)
        return error_system(error, status, "cannot read from %s", what);
    if (status == 0)
        return error_set(error, ENOKEY, "%s gave an empty key", what);
    struct helper_output said = { "" };
    if (!program->is_quoted || read(complaints_fd, said.text, sizeof said.text - 1) <= 0)
        return error_set(error, ENOKEY, "%s failed with status %d", what, status);
    process_blame(what, status, said, error);
    return error_as(error, ENOKEY);
}

int key_program_run(const struct key_program *program, const struct deadline *deadline,
                    struct secret **key, struct error *error)
{
    auto_release(secret_free) struct secret *output = secret_new(MAX_OUTPUT_BYTES + 1);
    if (!output)
        return error_no_memory(error);
    auto_clear(pipe_clear) struct pipe printed = { { -1, -1 } }, complaints = { { -1, -1 } };
    auto_close int input_fd = -1;
    int result = program->input ? open_input(program->input, &input_fd) : 0;
    /* Complaints are read only at the end, so their pipe must not hold the program up. */
    if (result < 0 || pipe2(printed.ends, O_CLOEXEC) < 0 ||
        pipe2(complaints.ends, O_CLOEXEC | O_NONBLOCK) < 0)
        return error_system(error, result ?: errno, "cannot run %s", program->what);

    const int fds[] = { input_fd, printed.ends[1],
                        program->is_quoted ? complaints.ends[1] : STDERR_FILENO };
    const struct process_request request = {
        .argv = program->argv,
        .fds = fds,
        .fd_count = COUNT_OF(fds),
        .own_session = true,
        .parent_death_signal = SIGTERM,
    };
    pid_t pid;
    if ((result = process_start(&pid, &request, error)) < 0)
        return result;
    fd_close(&printed.ends[1]);
    int status = collect(pid, printed.ends[0], deadline, output);
    if (status != 0 || output->bytes == 0)
        return blame(program, status, complaints.ends[0], error);
    *key = TAKE(output);
    return 0;
}

unsigned key_program_pause(unsigned runs, const struct deadline *deadline)
{
    int seconds = 1 << MIN(runs - 1, MAX_DOUBLINGS);
    return deadline_left_ms(deadline) > seconds * 1000 ? seconds : 0;
}
