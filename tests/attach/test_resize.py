"""grow --resize-filesystem."""

import os
import re
import shlex
import signal
import subprocess

import pytest
from attach.driving import assert_nothing_left, eventually
from attach.test_check import ROOTLESS, assert_files, debugfs, holding, with_files, with_stub
from stack.helpers import sparse, untouched
from support import MIB, NBDCRYPT, Volume, nbdcrypt, run, tool

RESIZE = ("--resize-filesystem", "--size")


def filesystem_bytes(volume):
    device = nbdcrypt("open", *volume.arguments, "--readonly", "--route", "fuse").out.strip()
    run(tool("e2fsck"), "-fn", device)
    shown = run(tool("dumpe2fs"), "-h", device).out
    nbdcrypt("close", volume.path)
    return int(re.search(r"Block count: +(\d+)", shown)[1]) * 4096


def follow(hint, volume, *options):
    words = shlex.split(hint.rpartition("run: nbdcrypt ")[2])
    return nbdcrypt(*words, "--key-file", volume.key_file, *options)


@pytest.mark.parametrize(
    ("kind", "prefix"),
    [((), ROOTLESS), (("--authenticated",), ())],
    ids=["rootless", "authenticated"],
)
def test_one_passphrase_grows_both(place, kind, prefix):
    volume = holding(with_files(place), *kind)
    command = (*prefix, NBDCRYPT, "grow", volume.path, *RESIZE, "+4M")
    assert "to 12 MiB" in run(*command, input=volume.key_file.read_bytes()).out
    assert filesystem_bytes(volume) == 12 * MIB
    assert_files(volume)
    assert_nothing_left(place, volume)


def test_the_hints_finish_the_job(place, disk):
    follow(nbdcrypt("grow", disk.path, "--size", "+4M").err, disk)
    assert filesystem_bytes(disk) == 20 * MIB
    dying = with_stub(place, "resize2fs", "kill -9 $$")
    follow(nbdcrypt("grow", *disk.arguments, *RESIZE, "+4M", status=4, env=dying).err, disk)
    assert filesystem_bytes(disk) == 24 * MIB


def test_ctrl_c_never_cuts_resize2fs_short(place, disk):
    wait = f": >{place}/began; until [ -e {place}/sent ]; do sleep 0.02; done"
    env = with_stub(place, "resize2fs", f'{wait}; exec {tool("resize2fs")} "$@"')
    command = (NBDCRYPT, "grow", *disk.arguments, *RESIZE, "20M")
    with subprocess.Popen(command, env=env, process_group=0) as process:
        try:
            eventually(lambda: process.poll() is not None or (place / "began").exists())
            os.killpg(process.pid, signal.SIGINT)
        finally:
            (place / "sent").touch()
    assert filesystem_bytes(disk) == 20 * MIB


def test_what_cannot_be_enlarged_is_refused_first(place, blank):
    def refusal(volume, size="+4M", status=4, **more):
        with untouched(volume.path):
            return nbdcrypt("grow", *volume.arguments, *RESIZE, size, status=status, **more).err

    assert "no filesystem" in refusal(blank)
    run(tool("mkfs.vfat"), sparse(place / "fat", MIB))
    blank.write((place / "fat").read_bytes())
    assert "fatresize" in refusal(blank)
    assert "never shrinks" in refusal(blank, "1M", status=1)

    plain = with_files(place)
    debugfs(plain, "sif file0 links_count 5")  # which e2fsck -p would change unasked
    damaged = holding(plain)
    assert f"check {damaged.path} --repair" in refusal(damaged)
    newer = with_stub(place, "e2fsck", "echo Get a newer version of e2fsck; exit 12")
    assert "newer version" in refusal(damaged, env=newer)

    debugfs(plain, "clri <2>")  # which it would give up on
    damaged.write(plain.read_bytes())
    assert f"check {damaged.path} --repair" in refusal(damaged)


@pytest.mark.full
def test_a_killed_resize2fs_loses_nothing(place):
    saved = holding(with_files(place))
    volume = Volume(place / "copy.img", saved.key_file)
    command = ("grow", *volume.arguments, *RESIZE, "300M")
    for moment in (
        "pwrite64:when=2",
        "pwrite64:when=9",
        "write:when=3",
        "write:when=5",
        "write:when=7",
    ):
        run("cp", saved.path, volume.path)
        kill = f"strace -o /dev/null --inject={moment}:signal=KILL"
        env = with_stub(place, "resize2fs", f'exec {kill} {tool("resize2fs")} "$@"')
        nbdcrypt(*command, status=4, env=env)
        if (again := nbdcrypt(*command, status=None)).returncode:
            follow(again.err, volume, "--force")
            nbdcrypt(*command)
        assert filesystem_bytes(volume) == 300 * MIB
        assert_files(volume)


@pytest.mark.full
@pytest.mark.skipif(os.geteuid() != 0, reason="needs root to mount it")
@pytest.mark.parametrize("kind", ["btrfs", "xfs"])
def test_those_that_grow_while_mounted(place, name, kind):
    with open("/proc/filesystems") as known:
        if f"\t{kind}\n" not in known or not os.path.isabs(tool(f"mkfs.{kind}")):
            pytest.skip(f"needs {kind} in the kernel, and its tools")
    disk = Volume.format(place / f"{name}.img", "--filesystem", kind, size=320 * MIB)
    command = (NBDCRYPT, "grow", *disk.arguments, *RESIZE, "+320M")
    with untouched(disk.path):
        assert "use sudo" in run(*ROOTLESS, *command, status=2).err
    run(*command)
    assert_nothing_left(place, disk)
    nbdcrypt("mount", *disk.arguments, place / "mnt")
    found = os.statvfs(place / "mnt")
    assert found.f_blocks * found.f_frsize > 500 * MIB
