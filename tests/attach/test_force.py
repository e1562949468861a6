"""Closing by force, or by a signal, whatever the mounts and whoever else has the device."""

import contextlib
import os
import signal

import pytest
from attach.driving import (
    assert_nothing_left,
    eventually,
    has_ended,
    mounts_under,
    sleeper,
    status,
    stored,
)
from support import nbdcrypt, run

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")


def terminate(name):
    supervisor = status(name)["pid"]
    os.kill(supervisor, signal.SIGTERM)
    eventually(lambda: has_ended(supervisor))


@contextlib.contextmanager
def unsaved(path):
    """A file that is open for writing, and whose contents are only in memory."""
    with open(path, "wb", buffering=0) as file:
        file.write(b"kept")
        yield
        with pytest.raises(OSError):
            file.write(b"too late")


@contextlib.contextmanager
def covered(directory):
    run("mount", "-t", "tmpfs", "none", directory)
    try:
        yield
    finally:
        run("umount", directory)


def test_force_closes_two_busy_mounts_of_one_filesystem(place, disk, name):
    nbdcrypt("mount", *disk.arguments, place / "a", "--route", "loop")
    (place / "b").mkdir()
    run("mount", "--bind", place / "a", place / "b")
    (place / "a/file").write_text("kept")
    with sleeper(cwd=place / "a"), sleeper(cwd=place / "b"):
        nbdcrypt("close", "--force", name)
    assert stored(disk, "file") == b"kept"


@pytest.mark.parametrize("how", ["force", "signal"])
def test_a_filesystem_that_lives_on_unseen_is_written_out(place, disk, name, how):
    nbdcrypt("mount", *disk.arguments, place / "mnt", "--route", "loop")
    with unsaved(place / "mnt/file"):
        run("umount", "--lazy", place / "mnt")
        nbdcrypt("close", "--force", name) if how == "force" else terminate(name)
    assert not mounts_under(place) and stored(disk, "file") == b"kept"


def test_an_unseen_filesystem_that_is_only_read_is_no_failure(place, disk, name):
    device = nbdcrypt("open", *disk.arguments, "--route", "loop").out.strip()
    run("mount", "--mkdir", "-o", "ro", device, place / "mnt")
    with sleeper(cwd=place / "mnt"):
        run("umount", "--lazy", place / "mnt")
        nbdcrypt("close", "--force", name)


@pytest.mark.parametrize("cover", ["top/mnt", "top"])
def test_force_refuses_under_another_mount(place, disk, name, route, cover):
    (place / "top").mkdir()
    nbdcrypt("mount", *disk.arguments, place / "top/mnt", "--route", route)
    (place / "top/mnt/file").write_text("kept")
    with covered(place / cover):
        assert "unmount that first" in nbdcrypt("close", "--force", name, status=5).err
    nbdcrypt("close", name)
    assert_nothing_left(place, disk)
    assert stored(disk, "file") == b"kept"


@pytest.mark.parametrize("cover", ["top/mnt", "top"])
def test_a_signal_writes_out_what_another_mount_hides(place, disk, name, cover):
    (place / "top").mkdir()
    nbdcrypt("mount", *disk.arguments, place / "top/mnt", "--route", "loop")
    try:
        with unsaved(place / "top/mnt/file"), covered(place / cover):
            terminate(name)
    finally:
        run("umount", place / "top/mnt")
    assert stored(disk, "file") == b"kept"
