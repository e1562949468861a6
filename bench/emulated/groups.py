"""The part of the system that a sample belongs to.

A kernel sample is judged by its whole stack, so that copying and allocating count for whoever
asked. No sample is taken while interrupts are masked; it comes where they are unmasked, which for
a context switch, a wake-up or a system call's entry is in the same group. The last steps of a
return from the kernel do count for the program."""

import re
from itertools import takewhile

from emulated.samples import KERNEL, Sample

CIPHER = "Cipher"
MODULES = "Our filter and plugin"
NBDKIT = "nbdkit and libc"
DRIVER = "NBD or dm-crypt driver, block layer"
SOCKETS = "Sockets"
SCHEDULER = "Scheduler, futexes and wake-ups"
ENTRY = "System call entry"
BACKING = "Backing I/O"
FIO = "fio and its asynchronous I/O"
OTHER = "Other"
GROUPS = (CIPHER, MODULES, NBDKIT, DRIVER, SOCKETS, SCHEDULER, ENTRY, BACKING, FIO, OTHER)

# The first pattern that matches the start of any function on the stack decides.
KERNEL_RULES = (
    (
        SCHEDULER,
        r"_*schedule$|try_to_wake_up|_*wake_up|__arm64_sys_futex|\w*(queue|mod)_\w*work_on",
    ),
    (CIPHER, r"adiantum_|crypto_skcipher_"),
    (SOCKETS, r"_*sock_(send|recv|read|write)|unix_|__arm64_sys_(send|recv|read$|write$)"),
    (FIO, r"aio_complete|blkdev_bio_end_io"),
    (BACKING, r"brd_|__arm64_sys_(pread|pwrite|fdatasync|io_uring)|io_wq|io_sq_|wb_workfn"),
    (BACKING, r"tctx_task_work"),  # io_uring's completions
    (DRIVER, r"nbd_|recv_work|dm_|dmcrypt_|k?cryptd?_|_*blk_(mq|flush|finish|done)|submit_bio"),
    (FIO, r"__arm64_sys_(io_submit|io_getevents|fsync)"),
    (OTHER, r"__arm64_sys_|do_mem_abort"),
    (ENTRY, r"el0t_64_sync"),
    (SCHEDULER, r"worker_thread|smpboot_thread_fn"),
)


def kernel_group(sample: Sample) -> str:
    # What lies under a soft interrupt only happened to be running.
    stack = list(
        takewhile(lambda name: name not in ("__do_softirq", "handle_softirqs"), sample.stack)
    )
    for group, pattern in KERNEL_RULES:
        if any(re.match(pattern, name) for name in stack):
            return group
    return OTHER


def group_of(sample: Sample, cipher_functions: set[str]) -> str:
    if sample.file == KERNEL:
        return kernel_group(sample)
    if sample.file.startswith(("nbdkit-", "liburing")):
        return CIPHER if sample.stack[0] in cipher_functions else MODULES
    return {"fio": FIO, "nbdkit": NBDKIT}.get(sample.command, OTHER)
