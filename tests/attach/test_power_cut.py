"""Cutting a virtual machine's power under ext4.

The guest's page cache and nbdkit's memory are lost; what had reached the emulated disk is not.
"""

import random
import shutil
import time

import pytest
from attach.driving import eventually, stored_after_a_cut
from support import MIB, Volume, run, tool
from vm.machine import boot

pytestmark = [pytest.mark.vm, pytest.mark.xdist_group("guests")]

# Each boot mounts what the last cut left, with no clearing up.
MOUNT = "nbdcrypt mount {device} /mnt/{name} --key-file {name}.key --route kernel"

# A file's number reaches the host only after its fsync has returned. Beside that go writes and
# deletions that nobody flushes.
LOAD = """
    while :; do
        dd if=/dev/zero of=/mnt/{name}/churn bs=64k count=16 status=none
        rm /mnt/{name}/churn
    done &
    for number in $(seq {first} $(({first} + 999))); do
        seq $number $((number + number % 7 * 4000)) |
            dd of=/mnt/{name}/$number bs=16k conv=fsync status=none
        echo $number >> {name}.flushed
    done &
"""


def contents(number):
    return "".join(f"{line}\n" for line in range(number, number + number % 7 * 4000 + 1))


def assert_intact(disk, numbers):
    """On a copy, so that the next guest has the same recovery to do."""
    plain, files = disk.path.with_suffix(".plain"), disk.path.with_suffix(".files")
    plain.write_bytes(disk.read())
    assert "needs_recovery" in run(tool("dumpe2fs"), "-h", plain).out
    run(tool("e2fsck"), "-p", "-E", "journal_only", plain)
    run(tool("e2fsck"), "-fn", plain)
    files.mkdir()
    run(tool("debugfs"), "-R", f"rdump / {files}", plain)
    assert [n for n in numbers if (files / str(n)).read_text() != contents(n)] == []
    shutil.rmtree(files)


def flushed(disk):
    return [int(line) for line in disk.path.with_suffix(".flushed").read_text().split()]


def test_no_flushed_file_is_lost(place, full):
    """Booting is the slow part, so the volumes share a guest and each cut hits both."""
    generator = random.Random(8)
    disks = [
        Volume.format(place / f"{name}.img", "--filesystem", "ext4", *options, size=64 * MIB)
        for name, options in (("default", ()), ("authenticated", ("--authenticated",)))
    ]
    for disk in disks:
        disk.path.with_suffix(".flushed").touch()

    for cut in range(10 if full else 2):
        wanted = [(disk, len(flushed(disk)) + generator.randint(2, 8)) for disk in disks]
        with boot(place, disks=[disk.path for disk in disks]) as vm:
            for disk in disks:
                vm.run(MOUNT.format(name=disk.path.stem, device=vm.device(disk.path)))
            vm.run("".join(LOAD.format(name=d.path.stem, first=1000 * (cut + 1)) for d in disks))
            for disk, count in wanted:
                eventually(lambda disk=disk, count=count: len(flushed(disk)) >= count, seconds=120)
            time.sleep(generator.uniform(0, 0.3))
            vm.cut_power()
        for disk in disks:
            assert_intact(disk, flushed(disk))


@pytest.mark.full
def test_a_mount_that_has_been_idle_is_whole(place):
    """Nobody flushes, and Linux would wait for half a minute."""
    disks = {
        route: Volume.format(place / f"{route}.img", "--filesystem", "ext4", size=16 * MIB)
        for route in ("loop", "fuse")
    }
    with boot(place, disks=[disk.path for disk in disks.values()]) as vm:
        for route, disk in disks.items():
            mount = MOUNT.format(name=route, device=vm.device(disk.path))
            vm.run(mount.replace("--route kernel", f"--route {route}"))
        vm.run("for route in loop fuse; do seq 1 4001 > /mnt/$route/1; mkdir /mnt/$route/2; done")
        vm.run("sleep 10")
        vm.cut_power()
    for disk in disks.values():
        assert stored_after_a_cut(disk, "cat 1") == contents(1)
        assert "Type: directory" in stored_after_a_cut(disk, "stat 2")
