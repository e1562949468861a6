"""Looking at open volumes from outside."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

from support import Volume, nbdcrypt, run, tool


def volumes(*arguments):
    return json.loads(nbdcrypt("status", "--json", *arguments).out)["volumes"]


def status(name):
    (volume,) = volumes(name)
    return volume


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return result


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] == "Z"
    except (FileNotFoundError, ProcessLookupError):
        return True


def children(pid):
    """The ids of a process's children, by their programs' names."""
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    ids = [int(child) for file in lists for child in file.read_text().split()]
    return {Path(f"/proc/{child}/comm").read_text().strip(): child for child in ids}


@contextlib.contextmanager
def stopped(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        threads = list(Path(f"/proc/{pid}/task").glob("*/stat"))
        eventually(lambda: all(") T " in stat.read_text() for stat in threads if stat.exists()))
        yield
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGCONT)


def mounts_under(directory):
    table = Path("/proc/self/mountinfo").read_text(errors="replace")
    return [line for line in table.splitlines() if f" {directory}/" in line]


def loops_under(directory):
    found = []
    for file in Path("/sys/block").glob("loop*/loop/backing_file"):
        with contextlib.suppress(OSError):
            if file.read_text().startswith(f"{directory}/"):
                found.append(file)
    return found


def assert_nothing_left(place, volume):
    assert not list((place / "run").glob("*"))
    assert not mounts_under(place)
    assert not loops_under(place)
    assert not Path("/dev/nbdcrypt", volume.path.stem).is_symlink()
    nbdcrypt("serve", *volume.arguments, "--run", "true")  # nobody holds the image's lock


def plain_copy(volume):
    """The volume's filesystem in the clear, checked to be consistent and cleanly unmounted."""
    plain = volume.path.with_suffix(".plain")
    plain.write_bytes(volume.read())
    run(tool("e2fsck"), "-fn", plain)
    assert "needs_recovery" not in run(tool("dumpe2fs"), "-h", plain).out
    return plain


def stored(volume, path):
    """A file's contents as the image holds them, read without mounting."""
    return run(tool("debugfs"), "-R", f"cat {path}", plain_copy(volume)).stdout


def stored_after_a_cut(volume, command):
    """What debugfs finds in the image as it is now; or None if it needs more than its journal."""
    copy = Volume(volume.path.with_suffix(".copy"), volume.key_file)
    shutil.copy(volume.path, copy.path)
    plain = volume.path.with_suffix(".plain")
    plain.write_bytes(copy.read())
    run(tool("e2fsck"), "-p", "-E", "journal_only", plain, status=None)
    if run(tool("e2fsck"), "-fn", plain, status=None).returncode != 0:
        return None
    return run(tool("debugfs"), "-R", command, plain).out


@contextlib.contextmanager
def sleeper(**options):
    with subprocess.Popen(["sleep", "600"], **options) as process:
        try:
            yield process
        finally:
            process.kill()
