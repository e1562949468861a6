"""The disk beneath a sparse image fills up."""

import os
import random

import pytest
from attach.driving import status
from support import MIB, Volume, nbdcrypt, run, tool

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


def fill(directory, count, seed):
    dice = random.Random(seed)
    directory.mkdir()
    files = {f"{i}": dice.randbytes(dice.randrange(40_000)) for i in range(count)}
    for file, data in files.items():
        (directory / file).write_bytes(data)
    return files


@pytest.mark.parametrize("kind", [(), ("--authenticated",)], ids=["plain", "authenticated"])
def test_files_saved_earlier_survive_and_close_says_why(place, small, name, route, kind):
    run("mount", "-o", "remount,size=60M", small)
    disk = Volume.format(small / f"{name}.img", "--filesystem", "ext4", *kind, size=200 * MIB)
    mount = ("mount", *disk.arguments, place / "mnt")
    nbdcrypt(*mount, "--route", route)
    saved = fill(place / "mnt/old", 100, seed=1)
    nbdcrypt("close", name)

    fill(place / "source", 300, seed=2)
    used = disk.path.stat().st_blocks * 512
    run("mount", "-o", f"remount,size={used + MIB}", small)
    nbdcrypt(*mount, "--route", route)
    run("cp", "-r", place / "source", place / "mnt/new", status=None)
    run("sync", "-f", place / "mnt", status=None)
    assert "the disk is full" in nbdcrypt("close", name, status=4).err

    run("mount", "-o", "remount,size=300M", small)
    device = nbdcrypt("open", *disk.arguments).out.strip()
    assert run(tool("e2fsck"), "-fy", device, status=None).returncode in (0, 1)
    nbdcrypt("close", name)
    nbdcrypt(*mount, "--readonly")
    assert {file.name: file.read_bytes() for file in (place / "mnt/old").iterdir()} == saved
    nbdcrypt("close", name)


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
