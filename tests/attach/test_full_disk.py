"""The disk beneath a sparse image fills up."""

import os
import random

import pytest
from attach.driving import eventually, has_ended, status
from support import KIB, MIB, Volume, nbdcrypt, run, tool

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="needs root to mount a small tmpfs")


@pytest.fixture
def small(place, name):
    """A directory with room for 22 MiB."""
    directory = place / "small"
    directory.mkdir()
    run("mount", "-t", "tmpfs", "-o", "size=22M", "none", directory)
    yield directory
    nbdcrypt("close", "--force", name, status=None)
    if os.path.ismount(directory):
        run("umount", "--lazy", directory)


def fill(directory, numbers):
    dice = random.Random(numbers.start)
    directory.mkdir()
    files = {f"{i}": dice.randbytes(dice.randrange(40_000)) for i in numbers}
    for file, data in files.items():
        (directory / file).write_bytes(data)
    return files


@pytest.mark.parametrize(
    ("kind", "free_kib"),
    [
        ((), 100),
        (("--authenticated",), 1000),
        *(pytest.param((), kib, marks=pytest.mark.full) for kib in (8, 40, 400, 1000, 2000, 4000)),
    ],
    ids=str,
)
def test_files_saved_earlier_survive_and_close_says_why(place, small, name, route, kind, free_kib):
    run("mount", "-o", "remount,size=60M", small)
    disk = Volume.format(small / f"{name}.img", "--filesystem", "ext4", *kind, size=200 * MIB)
    mount = ("mount", *disk.arguments, place / "mnt")
    nbdcrypt(*mount, "--route", route)
    saved = fill(place / "mnt/files", range(100))
    nbdcrypt("close", name)

    fill(place / "files", range(100, 400))
    used = disk.path.stat().st_blocks * 512
    run("mount", "-o", f"remount,size={used + free_kib * KIB}", small)
    nbdcrypt(*mount, "--route", route)
    run("cp", "-r", place / "files", place / "mnt", status=None)
    run("sync", "-f", place / "mnt", status=None)
    assert "the disk is full" in nbdcrypt("close", name, status=4).err

    def assert_saved(*options):
        nbdcrypt(*mount, *options)
        assert {file: (place / "mnt/files" / file).read_bytes() for file in saved} == saved
        nbdcrypt("close", name)

    assert_saved("--readonly", "--route", route)
    run("mount", "-o", "remount,size=300M", small)
    device = nbdcrypt("open", *disk.arguments).out.strip()
    checked = run(tool("e2fsck"), "-fy", device, status=None)
    assert checked.returncode <= 1, checked.out + checked.err
    nbdcrypt("close", name)
    assert_saved("--route", route)


def test_the_first_failed_write_stops_all_later_ones(place, small, name, route):
    disk = Volume.format(small / f"{name}.img", size=64 * MIB)
    device = nbdcrypt("open", *disk.arguments, "--route", route).out.strip()

    def write(source, blocks, **options):
        sizes = ("bs=64k", f"count={blocks}", "iflag=fullblock", "conv=notrunc,fsync")
        return run("dd", f"if={source}", f"of={device}", *sizes, **options)

    assert "No space left" in write("/dev/zero", 1000, status=1).err or route == "loop"
    run("mount", "-o", "remount,size=100M", small)
    write("/dev/urandom", 1, status=1)  # there is room for it, and its place is allocated

    shown = status(name)
    assert (shown["state"], shown["device"]) == ("failed", device)
    assert "the disk is full" in shown["failure"]
    assert "the disk is full" in nbdcrypt("close", name, status=4).err
    assert disk.read()[:65536] == bytes(65536)
    nbdcrypt("serve", *disk.arguments, "--run", "true")


def test_a_volume_that_closes_itself_keeps_the_news_of_a_lost_write(place, small, name):
    disk = Volume.format(small / f"{name}.img", "--filesystem", "ext4", size=64 * MIB)
    nbdcrypt("mount", *disk.arguments, place / "mnt", "--route", "fuse", "--auto-close")
    supervisor = status(name)["pid"]
    run("dd", "if=/dev/zero", f"of={place}/mnt/file", "bs=1M", "count=30", status=None)
    run("fusermount3", "-u", place / "mnt")
    eventually(lambda: has_ended(supervisor))
    assert status(name)["state"] == "failed" and not (place / "mnt").exists()
    assert "is full" in nbdcrypt("open", *disk.arguments, "--readonly").err
