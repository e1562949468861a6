"""What the tests of the command, the filter and the plugin share."""

import contextlib
import hashlib
import os
import pty
import select
import subprocess
import time
from pathlib import Path

import pytest
from support import BUILD, NBDCRYPT, ROOT, run, tool

FILTER = BUILD / "plugin/nbdkit-crypt-filter.so"
PLUGIN = BUILD / "plugin/nbdkit-uring-plugin.so"
HEADER_BYTES = 16 * 2**20
ENGINES = ("pread", "io_uring")
# The options that pick each way to the disk. The last one overlaps transfers with the cipher.
WAYS = {engine: ("--engine", engine) for engine in ENGINES} | {"direct": ("--direct",)}
PLAIN_CIPHERS = (
    *("adiantum", "adiantum20", "adiantum8", "hpolyc", "hpolyc8", "hpolyc20"),
    *("vcv", "tct1", "tct2", "aes-xts"),
)
CIPHERS = (*PLAIN_CIPHERS, "adiantum-ae", "riv", "otr")
FIO_JOBS = ROOT / "bench/fio"


def fingerprint(path):
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha1").digest()


@contextlib.contextmanager
def untouched(*paths):
    before = [fingerprint(path) for path in paths]
    yield
    assert [fingerprint(path) for path in paths] == before


def child_of(pid):
    return int(Path(f"/proc/{pid}/task/{pid}/children").read_text().split()[0])


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)


@contextlib.contextmanager
def background(*command, ready):
    with subprocess.Popen([str(word) for word in command], stdin=subprocess.DEVNULL) as process:
        try:
            eventually(lambda: process.poll() is not None or ready())
            assert process.poll() is None
            yield process
        finally:
            process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(30)
            process.kill()


@contextlib.contextmanager
def nbdkit(directory, *arguments):
    """Run nbdkit on a socket in the directory, and yield its URI."""
    socket, pidfile = directory / "nbdkit.sock", directory / "nbdkit.pid"
    with background("nbdkit", "-f", "-U", socket, "-P", pidfile, *arguments, ready=pidfile.exists):
        yield f"nbd+unix:///?socket={socket}"
    socket.unlink(missing_ok=True)
    pidfile.unlink(missing_ok=True)


@contextlib.contextmanager
def loop_device(image, *options):
    if os.geteuid() != 0 or not os.path.exists("/dev/loop-control"):
        pytest.skip("loop devices need root and the loop driver")
    device = run(tool("losetup"), "--find", "--show", *options, image).out.strip()
    try:
        yield device
    finally:
        run(tool("losetup"), "--detach", device)


def need_direct_rings(volume):
    said = run(NBDCRYPT, "serve", *volume.arguments, "--direct", "--engine=io_uring", "--run=true")
    if "warning" in said.err:
        pytest.skip(said.err)


def sparse(path, size):
    path.touch()
    os.truncate(path, size)
    return path


def converse(arguments, *dialogue):
    """Run the command on a terminal, answering (prompt, reply) pairs. Returns status and screen."""
    ours, theirs = pty.openpty()
    command = [str(word) for word in ("setsid", "--ctty", "--wait", NBDCRYPT, *arguments)]
    screen, unanswered, pending = b"", 0, list(dialogue)
    with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        with contextlib.suppress(OSError):
            while select.select([ours], [], [], 60)[0]:
                screen += os.read(ours, 4096)
                if pending and pending[0][0].encode() in screen[unanswered:]:
                    unanswered = len(screen)
                    os.write(ours, pending.pop(0)[1].encode())
            process.kill()
    os.close(ours)
    assert not pending, screen
    return process.returncode, screen.decode()
