/* paced-disk FILE BYTES MB_S: mounts over FILE a disk in memory that serves one request at a time,
 * at a steady speed. Unlike a limit on the rate, it never makes up for time that it spent idle. */
#define FUSE_USE_VERSION 35
#include <fuse_lowlevel.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <time.h>

#define SECOND_NS 1000000000
#define QUEUE_DEPTH 32

static char *content;
static off_t size_bytes;
static double ns_per_byte;

/* Returns when a request that arrives now will have been served. */
static struct timespec book(size_t bytes)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static int64_t busy_until_ns;
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    pthread_mutex_lock(&lock);
    int64_t start_ns = MAX(busy_until_ns, (int64_t)now.tv_sec * SECOND_NS + now.tv_nsec);
    int64_t end_ns = busy_until_ns = start_ns + (int64_t)((double)bytes * ns_per_byte);
    pthread_mutex_unlock(&lock);
    return (struct timespec){ end_ns / SECOND_NS, end_ns % SECOND_NS };
}

static size_t within_disk(size_t bytes, off_t offset)
{
    return offset < size_bytes ? (size_t)MIN((off_t)bytes, size_bytes - offset) : 0;
}

static void paced_init(void *context, struct fuse_conn_info *connection)
{
    (void)context;
    connection->max_background = connection->congestion_threshold = QUEUE_DEPTH;
}

static void paced_getattr(fuse_req_t request, fuse_ino_t inode, struct fuse_file_info *file)
{
    (void)file;
    struct stat status = { .st_ino = inode, .st_mode = S_IFREG | 0600, .st_size = size_bytes };
    fuse_reply_attr(request, &status, 3600);
}

static void paced_read(fuse_req_t request, fuse_ino_t inode, size_t bytes, off_t offset,
                       struct fuse_file_info *file)
{
    (void)inode, (void)file;
    struct timespec end = book(bytes);
    clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &end, NULL);
    fuse_reply_buf(request, content + offset, within_disk(bytes, offset));
}

static void paced_write(fuse_req_t request, fuse_ino_t inode, const char *data, size_t bytes,
                        off_t offset, struct fuse_file_info *file)
{
    (void)inode, (void)file;
    struct timespec end = book(bytes);
    memcpy(content + offset, data, within_disk(bytes, offset));
    clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &end, NULL);
    fuse_reply_write(request, within_disk(bytes, offset));
}

int main(int argc, char **argv)
{
    if (argc != 4) {
        fputs("usage: paced-disk FILE BYTES MB_S\n", stderr);
        return 2;
    }
    size_bytes = strtoll(argv[2], NULL, 10);
    ns_per_byte = 1000 / strtod(argv[3], NULL);
    content = calloc(1, (size_t)size_bytes);
    prctl(PR_SET_TIMERSLACK, 1000UL);

    static const struct fuse_lowlevel_ops ops = {
        .init = paced_init,
        .getattr = paced_getattr,
        .read = paced_read,
        .write = paced_write,
    };
    struct fuse_args no_options = FUSE_ARGS_INIT(1, argv);
    struct fuse_session *session = fuse_session_new(&no_options, &ops, sizeof ops, NULL);
    if (!content || !session || fuse_set_signal_handlers(session) < 0 ||
        fuse_session_mount(session, argv[1]) < 0)
        return 1;
    puts("ready");
    fflush(stdout);
    fuse_session_loop_mt(session, &(struct fuse_loop_config){ .max_idle_threads = QUEUE_DEPTH });
    fuse_session_unmount(session);
    return 0;
}
