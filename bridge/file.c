/* The kernel keeps what is written in its page cache, and sends it later in large requests. That
 * is what makes fuse2fs fast, which writes one block at a time; it also means that the kernel
 * accepts a write without asking us, and goes by its own idea of the file's size. */
#include "bridge/file.h"

#include "base/size.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define REQUEST_BYTES MIB             /* the most that Linux sends */
#define BUFFER_BYTES (MIB + 64 * KIB) /* with the request's header, in whole pages of any size */
#define FOR_EVER 1e9                  /* in seconds */

static struct file *file_of(fuse_req_t request)
{
    return fuse_req_userdata(request);
}

/* Why nothing more may be written, as an errno; or 0. */
static int refusal(const struct file *file)
{
    return file->failure ?: file->overrun ? ENOSPC : 0;
}

/* Before each write the kernel asks for attributes that have expired, and passes on our error. That
 * is the one way to refuse a write that it would only have cached. */
static void start_refusing(struct file *file)
{
    fuse_lowlevel_notify_inval_inode(file->session, file->inode, -1, 0);
}

static double attribute_seconds(const struct file *file)
{
    return refusal(file) ? 0 : FOR_EVER;
}

static struct stat describe(const struct file *file, fuse_ino_t inode)
{
    bool is_root = inode == FUSE_ROOT_ID;
    return (struct stat){
        .st_ino = inode,
        .st_mode = is_root ? S_IFDIR | 0500 : S_IFREG | (file->relay->readonly ? 0400 : 0600),
        .st_nlink = is_root ? 2 : 1,
        .st_uid = geteuid(),
        .st_gid = getegid(),
        .st_size = is_root ? 0 : (off_t)file->relay->size_bytes,
        .st_atim = file->changed,
        .st_mtim = file->changed,
        .st_ctim = file->changed,
    };
}

static void on_init(void *context, struct fuse_conn_info *connection)
{
    (void)context;
    /* Not libfuse's defaults: with those O_TRUNC would empty the file in the kernel's eyes, and
     * reads would ask for attributes. */
    connection->want =
        connection->capable & (FUSE_CAP_WRITEBACK_CACHE | FUSE_CAP_ASYNC_READ | FUSE_CAP_ASYNC_DIO);
    connection->max_write = REQUEST_BYTES;
}

static void on_lookup(fuse_req_t request, fuse_ino_t parent, const char *name)
{
    const struct file *file = file_of(request);
    const struct fuse_entry_param entry = {
        .ino = file->inode,
        .attr = describe(file, file->inode),
        .attr_timeout = attribute_seconds(file),
        .entry_timeout = FOR_EVER,
    };
    if (parent == FUSE_ROOT_ID && strcmp(name, file->name) == 0)
        fuse_reply_entry(request, &entry);
    else
        fuse_reply_err(request, ENOENT);
}

static void on_readdir(fuse_req_t request, fuse_ino_t inode, size_t bytes, off_t offset,
                       struct fuse_file_info *opened)
{
    (void)inode, (void)opened;
    const struct file *file = file_of(request);
    const struct stat status = describe(file, file->inode);
    char entry[512];
    size_t room = MIN(bytes, sizeof entry);
    size_t used = fuse_add_direntry(request, entry, room, file->name, &status, 1);
    fuse_reply_buf(request, entry, offset == 0 && used <= room ? used : 0);
}

static bool is_writer(const struct fuse_file_info *opened)
{
    return opened && opened->fh;
}

static void on_getattr(fuse_req_t request, fuse_ino_t inode, struct fuse_file_info *opened)
{
    const struct file *file = file_of(request);
    const struct stat status = describe(file, inode);
    if (inode != FUSE_ROOT_ID && inode != file->inode)
        fuse_reply_err(request, ESTALE);
    else if (is_writer(opened) && refusal(file))
        fuse_reply_err(request, refusal(file));
    else
        fuse_reply_attr(request, &status, attribute_seconds(file));
}

/* Like a disk, it keeps its size under O_TRUNC. The times are the kernel's business. */
static void on_setattr(fuse_req_t request, fuse_ino_t inode, struct stat *wanted, int which,
                       struct fuse_file_info *opened)
{
    (void)opened;
    const struct file *file = file_of(request);
    const struct stat status = describe(file, inode);
    bool resizes =
        (which & FUSE_SET_ATTR_SIZE) && wanted->st_size != 0 && wanted->st_size != status.st_size;
    if (resizes || (which & (FUSE_SET_ATTR_MODE | FUSE_SET_ATTR_UID | FUSE_SET_ATTR_GID)))
        fuse_reply_err(request, EPERM);
    else
        fuse_reply_attr(request, &status, attribute_seconds(file));
}

static void on_open(fuse_req_t request, fuse_ino_t inode, struct fuse_file_info *opened)
{
    struct file *file = file_of(request);
    opened->fh = (opened->flags & O_ACCMODE) != O_RDONLY;
    opened->keep_cache = file->open_count > 0; /* as with a disk, the first opener reads afresh */
    if (!opened->keep_cache)
        ahead_forget(&file->ahead, file->relay->size_bytes, 0);
    if (inode != file->inode)
        fuse_reply_err(request, ESTALE);
    else if (is_writer(opened) && file->relay->readonly)
        fuse_reply_err(request, EACCES);
    else if (fuse_reply_open(request, opened) == 0) {
        file->open_count++;
        file->writer_count += is_writer(opened);
    }
}

/* Only a new inode makes the kernel forget a wrong size. ESTALE has it look for that one. */
static void on_release(fuse_req_t request, fuse_ino_t inode, struct fuse_file_info *opened)
{
    (void)inode;
    struct file *file = file_of(request);
    file->writer_count -= is_writer(opened);
    if (--file->open_count == 0 && file->overrun) {
        file->overrun = false;
        file->inode++;
    }
    fuse_reply_err(request, 0);
}

static void answer(struct transfer *transfer, int result)
{
    struct file_call *call = (struct file_call *)transfer;
    struct file *file = call->file;
    if (transfer->kind == TRANSFER_FLUSH) {
        file->flushed_writes = MAX(file->flushed_writes, call->covers);
    } else if (transfer->kind != TRANSFER_READ) {
        file->ended_writes++;
        ahead_forget(&file->ahead, transfer->bytes, transfer->offset);
    }
    if (result < 0 && transfer->kind != TRANSFER_READ && !file->failure) {
        file->failure = -result;
        start_refusing(file);
    }
    if (transfer->kind == TRANSFER_FLUSH) /* a write beside it may have failed */
        result = -file->failure;

    if (result < 0 || call->overran)
        fuse_reply_err(call->request, -result ?: ENOSPC);
    else if (transfer->kind == TRANSFER_READ)
        fuse_reply_buf(call->request, transfer->data, transfer->bytes);
    else if (transfer->kind == TRANSFER_WRITE)
        fuse_reply_write(call->request, transfer->bytes);
    else
        fuse_reply_err(call->request, 0);
    call->request = NULL;
}

/* Pass on the part that lies within the volume. */
static void pass_on(fuse_req_t request, enum transfer_kind kind, void *data, uint64_t bytes,
                    uint64_t offset)
{
    struct file *file = file_of(request);
    struct file_call *call = file->receiving;
    uint64_t size_bytes = file->relay->size_bytes;
    call->request = request;
    call->transfer = (struct transfer){
        .kind = kind,
        .data = data,
        .bytes = (size_t)MIN(bytes, size_bytes - MIN(offset, size_bytes)),
        .offset = offset,
        .done = answer,
    };
    call->covers = file->ended_writes;
    call->overran = kind != TRANSFER_READ && call->transfer.bytes < bytes;
    if (call->overran) {
        file->overrun = true;
        if (file->writer_count > 1) /* the others, such as fuse2fs, lose their writes through it */
            file->failure = file->failure ?: ENOSPC;
        start_refusing(file);
    }
    if (kind != TRANSFER_READ && file->failure)
        answer(&call->transfer, -file->failure);
    else if (kind == TRANSFER_FLUSH ? call->covers == file->flushed_writes
                                    : call->transfer.bytes == 0)
        answer(&call->transfer, 0);
    else if (kind == TRANSFER_READ)
        ahead_read(&file->ahead, &call->transfer);
    else
        relay_submit(file->relay, &call->transfer);
}

static void on_read(fuse_req_t request, fuse_ino_t inode, size_t bytes, off_t offset,
                    struct fuse_file_info *opened)
{
    (void)inode, (void)opened;
    if (bytes > REQUEST_BYTES)
        fuse_reply_err(request, EINVAL);
    else
        pass_on(request, TRANSFER_READ, file_of(request)->receiving->buffer, bytes, offset);
}

static void on_write(fuse_req_t request, fuse_ino_t inode, const char *data, size_t bytes,
                     off_t offset, struct fuse_file_info *opened)
{
    (void)inode, (void)opened;
    pass_on(request, TRANSFER_WRITE, (void *)data, bytes, offset);
}

/* No holes are punched: they must read as zeroes, and a discard leaves noise. */
static void on_fallocate(fuse_req_t request, fuse_ino_t inode, int mode, off_t offset, off_t bytes,
                         struct fuse_file_info *opened)
{
    (void)inode, (void)opened;
    if ((mode & ~FALLOC_FL_KEEP_SIZE) != FALLOC_FL_ZERO_RANGE || bytes > UINT32_MAX)
        fuse_reply_err(request, EOPNOTSUPP);
    else
        pass_on(request, TRANSFER_ZERO, NULL, bytes, offset);
}

/* The kernel has sent all cached writes by now, and has their answers. If there have been none
 * since the last flush, the disk is left asleep. */
static void on_fsync(fuse_req_t request, fuse_ino_t inode, int data_only,
                     struct fuse_file_info *opened)
{
    (void)inode, (void)data_only;
    if (is_writer(opened) && file_of(request)->overrun) /* Linux may have told someone else */
        fuse_reply_err(request, ENOSPC);
    else
        pass_on(request, TRANSFER_FLUSH, NULL, 0, 0);
}

static void on_close(fuse_req_t request, fuse_ino_t inode, struct fuse_file_info *opened)
{
    if (is_writer(opened))
        on_fsync(request, inode, false, opened);
    else
        fuse_reply_err(request, 0);
}

static const struct fuse_lowlevel_ops operations = {
    .init = on_init,
    .lookup = on_lookup,
    .readdir = on_readdir,
    .getattr = on_getattr,
    .setattr = on_setattr,
    .open = on_open,
    .release = on_release,
    .read = on_read,
    .write = on_write,
    .fallocate = on_fallocate,
    .fsync = on_fsync,
    .flush = on_close,
};

int file_mount(struct file *file, const char *directory, const char *name, struct relay *relay,
               struct error *error)
{
    file->name = name;
    file->relay = file->ahead.relay = relay;
    file->inode = FUSE_ROOT_ID + 1;
    clock_gettime(CLOCK_REALTIME, &file->changed);
    char *buffers = mmap(NULL, FILE_MAX_CALLS * BUFFER_BYTES, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (buffers == MAP_FAILED)
        return error_no_memory(error);
    for (size_t i = 0; i < FILE_MAX_CALLS; i++)
        file->calls[i] = (struct file_call){ .file = file, .buffer = buffers + i * BUFFER_BYTES };

    char *words[] = { "", "-ofsname=nbdcrypt" };
    struct fuse_args arguments = FUSE_ARGS_INIT(COUNT_OF(words), words);
    file->session = fuse_session_new(&arguments, &operations, sizeof operations, file);
    fuse_opt_free_args(&arguments);
    if (!file->session || fuse_session_mount(file->session, directory) < 0)
        return error_set(error, EIO, "cannot mount %s", directory);
    /* A request that poll has announced may be withdrawn. */
    if (fcntl(fuse_session_fd(file->session), F_SETFL, O_NONBLOCK) < 0)
        return error_system(error, errno, "cannot use /dev/fuse");
    return 0;
}

/* The first that is free, so that the other buffers cost memory only when they are needed. */
struct pollfd file_event(struct file *file)
{
    file->receiving = NULL;
    for (size_t i = FILE_MAX_CALLS; i-- > 0;)
        if (!file->calls[i].request)
            file->receiving = &file->calls[i];
    return (struct pollfd){ file->receiving ? fuse_session_fd(file->session) : -1, POLLIN, 0 };
}

int file_receive(struct file *file, struct error *error)
{
    ssize_t bytes = read(fuse_session_fd(file->session), file->receiving->buffer, BUFFER_BYTES);
    if (bytes < 0 && (errno == EAGAIN || errno == EINTR || errno == ENOENT))
        return 0;
    if (bytes < 0)
        return error_system(error, errno, "its mount has gone");
    const struct fuse_buf request = { .size = (size_t)bytes, .mem = file->receiving->buffer };
    fuse_session_process_buf(file->session, &request);
    return 0;
}
