"""Filesystems that lack features or room, and faults and signals that come at an exact moment."""

import contextlib
import ctypes
import itertools
import mmap
import os
import signal
import subprocess

import pytest
from stack.helpers import background, eventually, sparse
from support import BUILD, MIB, NBDCRYPT, run, tool

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Plan(ctypes.Structure):
    """As in faults.c."""

    _fields_ = [
        *((name, ctypes.c_int) for name in ("calls", "failing_call", "fault", "flushes_failed")),
        ("inode", ctypes.c_uint64),
        ("bad_offset", ctypes.c_uint64),
    ]

    @classmethod
    def at(cls, tmp, image):
        with open(sparse(tmp / "plan", ctypes.sizeof(cls)), "r+b") as file:
            plan = cls.from_buffer(mmap.mmap(file.fileno(), 0))
        plan.inode = image.stat().st_ino
        shim = {"LD_PRELOAD": str(BUILD / "tests/stack/faults.so"), "FAULT_PLAN": str(tmp / "plan")}
        plan.env = {**os.environ, **shim}
        return plan

    def arm(self, fault, call):
        self.calls, self.flushes_failed, self.fault, self.failing_call = 0, 0, fault, call

    def each_call(self, fault):
        """Fail the first call of a run, then the second, until a run has no more."""
        for call in itertools.count(1):
            self.arm(fault, call)
            yield call
            if self.calls <= call:
                return


@contextlib.contextmanager
def plain_filesystem(tmp):
    """A directory that has neither O_TMPFILE nor RENAME_NOREPLACE."""
    if not os.access("/dev/fuse", os.R_OK | os.W_OK):
        pytest.skip("needs /dev/fuse")
    image, directory = sparse(tmp / "fuse.img", 128 * MIB), tmp / "fuse"
    run(tool("mkfs.ext2"), "-b4096", f"-Eroot_owner={os.getuid()}:{os.getgid()}", image)
    directory.mkdir()
    with background(tool("fuse2fs"), "-f", image, directory, ready=directory.is_mount):
        try:
            with pytest.raises(OSError, match="not supported"):
                os.open(directory, os.O_TMPFILE | os.O_RDWR)
            yield directory
        finally:
            run("fusermount3", "-uz", directory)


@contextlib.contextmanager
def small_filesystem(tmp, size):
    directory = tmp / "small"
    directory.mkdir()
    if run("mount", "-t", "tmpfs", f"-osize={size}", "none", directory, status=None).returncode:
        pytest.skip("mounting a tmpfs needs root")
    try:
        yield directory
    finally:
        run("umount", directory)


def names(directory):
    """FUSE removes a deleted file a moment after its last user has closed it."""
    eventually(lambda: not list(directory.glob(".fuse_hidden*")), 10)
    return {path.name for path in directory.iterdir()} - {"lost+found"}


def meddled(tmp, *injections):
    """The command under strace, with injections such as "pwrite64:when=3:signal=2"."""
    calls = ",".join(injection.partition(":")[0] for injection in injections)
    return (
        *("env", "--default-signal", "ASAN_OPTIONS=detect_leaks=0", "strace", "-f"),
        *("-o", tmp / "trace", f"--trace={calls}", *(f"--inject={i}" for i in injections)),
    )


def interrupted(tmp, moment, *arguments, number=signal.SIGINT, **options):
    """Run the command, send it a signal at a system call, and check that it dies of that."""
    prefix = meddled(tmp, f"{moment}:signal={int(number)}")
    return run(*prefix, NBDCRYPT, *arguments, status=-number, **options)


@contextlib.contextmanager
def paused(tmp, moment, *arguments, also=()):
    """Keep the command stopped at a system call. Afterwards its process has .err."""
    prefix, trace = meddled(tmp, f"{moment}:signal=STOP", *also), tmp / "trace"
    trace.write_text("")
    command = [str(word) for word in (*prefix, NBDCRYPT, *arguments)]
    options = {"stdin": subprocess.DEVNULL, "stderr": subprocess.PIPE, "process_group": 0}
    with subprocess.Popen(command, **options) as process:
        try:
            eventually(lambda: process.poll() is not None or "stopped by" in trace.read_text())
            assert process.poll() is None, process.stderr.read()
            yield process
            os.killpg(process.pid, signal.SIGCONT)
            process.err = process.communicate(timeout=60)[1].decode()
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
