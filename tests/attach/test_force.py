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
from support import MIB, nbdcrypt, run, tool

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
def covered(place, directories):
    """Other mounts, one after another, which must stay as they are."""
    with contextlib.ExitStack() as stack:
        for directory in directories.split():
            run("mount", "--mkdir", "-t", "tmpfs", "none", place / directory)
            stack.callback(run, "umount", place / directory)
        (place / directory / "theirs").touch()
        yield
        assert (place / directory / "theirs").exists()


@pytest.fixture
def top(place):
    """A shared mount, which goes at the end with whatever is left in it."""
    run("mount", "--mkdir", "--make-shared", "-t", "tmpfs", "none", place / "top")
    yield place / "top"
    run("umount", "--lazy", place / "top")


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


COVERS = ["top/mnt", "top", "top top/mnt", "top/mnt/inner top/mnt"]


@pytest.mark.parametrize("covers", COVERS)
def test_force_refuses_under_another_mount(place, disk, name, route, covers):
    (place / "top").mkdir()
    nbdcrypt("mount", *disk.arguments, place / "top/mnt", "--route", route)
    (place / "top/mnt/file").write_text("kept")
    run("mount", "--mkdir", "--bind", "--make-private", place / "top/mnt", place / "beside")
    with covered(place, covers), open(place / "beside/busy", "wb", buffering=0) as busy:
        assert "unmount that first" in nbdcrypt("close", "--force", name, status=5).err
        busy.write(b"still in service")
    with covered(place, covers):
        assert "unmount that first" in nbdcrypt("close", name, status=5).err
    nbdcrypt("close", name)
    assert_nothing_left(place, disk)
    assert stored(disk, "file") == b"kept"


@pytest.mark.parametrize("covers", COVERS)
def test_a_signal_writes_out_what_another_mount_hides(place, disk, name, covers):
    (place / "top").mkdir()
    nbdcrypt("mount", *disk.arguments, place / "top/mnt", "--route", "loop")
    try:
        with unsaved(place / "top/mnt/file"), covered(place, covers):
            (place / "top/mnt").mkdir(exist_ok=True)
            terminate(name)
            assert (place / "top/mnt").is_dir()
    finally:
        run("umount", place / "top/mnt")
    assert stored(disk, "file") == b"kept"


@pytest.mark.parametrize(
    ("source", "bound", "cover"), [("a", "a", None), ("a/s", "a", None), ("a/s", "b", "a")], ids=str
)
def test_a_covered_twin_goes_by_propagation(top, disk, name, route, source, bound, cover):
    (top / "a/s").mkdir(parents=True)
    run("mount", "--mkdir", "--bind", top / source, top / bound)
    nbdcrypt("mount", *disk.arguments, top / bound / "mnt", "--route", route)
    if cover:
        run("mount", "-t", "tmpfs", "none", top / cover)
    assert sum("/mnt " in mount for mount in mounts_under(top)) == 2
    nbdcrypt("close", name)
    assert not any("/mnt " in mount for mount in mounts_under(top))


@pytest.mark.parametrize("flags", [(), ("--force",)], ids=str)
def test_a_mount_inside_twins_is_the_one_named(place, top, disk, name, flags):
    (top / "a").mkdir()
    run("mount", "--bind", top / "a", top / "a")
    nbdcrypt("mount", *disk.arguments, top / "a/mnt", "--route", "loop")
    with covered(place, "top/a/mnt/inner"):
        assert f"on {top}/a/mnt/inner" in nbdcrypt("close", *flags, name, status=5).err
    nbdcrypt("close", *flags, name)


def test_force_lets_an_idle_fuse_driver_finish(place, disk, name):
    device = nbdcrypt("open", *disk.arguments, "--route", "loop").out.strip()
    (place / "mnt").mkdir()
    run(tool("fuse2fs"), device, place / "mnt")
    data = os.urandom(8 * MIB)
    (place / "mnt/file").write_bytes(data)
    nbdcrypt("close", "--force", name)
    assert stored(disk, "file") == data


@contextlib.contextmanager
def copied(top, disk, kinds):
    """The volume on top/a/mnt, and a copy of that on copy/b/mnt."""
    copy = top.parent / "copy/b"
    (top / "a").mkdir()
    nbdcrypt("mount", *disk.arguments, top / "a/mnt", "--route", "loop")
    run("mount", "--mkdir", "--rbind", top / "a", copy)
    try:
        for kind in kinds.split():
            run("mount", f"--make-r{kind}", copy)
        yield
    finally:
        run("umount", "--lazy", copy)


@pytest.mark.parametrize(
    ("kinds", "covers", "reachable"),
    [
        ("slave", "top", "copy/b"),
        ("private", "top", "copy/b"),
        ("slave shared", "top", "copy/b"),
        ("slave", "copy/b/mnt/inner copy", "top/a"),
    ],
)
def test_a_copy_that_would_stay_is_no_twin(place, top, disk, name, kinds, covers, reachable):
    with (
        copied(top, disk, kinds),
        covered(place, covers),
        open(place / reachable / "mnt/busy", "wb", buffering=0) as busy,
    ):
        assert "unmount that first" in nbdcrypt("close", "--force", name, status=5).err
        busy.write(b"still in service")


def test_a_covered_slave_goes_with_its_master(place, top, disk, name):
    with copied(top, disk, "slave"), covered(place, "copy"):
        nbdcrypt("close", name)
        assert not any("/mnt " in mount for mount in mounts_under(place))
