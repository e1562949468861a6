"""Commands that meet each other, an interruption, or a volume that has stalled."""

import os
import re
import signal
import subprocess
import time
from pathlib import Path

import pytest
from attach.driving import (
    assert_nothing_left,
    children,
    eventually,
    has_ended,
    mounts_under,
    plain_copy,
    sleeper,
    status,
    stopped,
    stored,
    volumes,
)
from stack.helpers import loop_device, nbdkit
from support import MIB, NBDCRYPT, Volume, nbdcrypt, run, tool

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
FUSE_CACHE_SECONDS = 1.1  # after which the kernel asks the server again


def start(*arguments):
    return subprocess.Popen([NBDCRYPT, *arguments], stderr=subprocess.PIPE, text=True)


def count_callers(place, name):
    with open("/proc/net/unix", errors="replace") as sockets:
        return sockets.read().count(f"{place}/run/{name}/control") - 1


def is_asking(process, place, name):
    """Whether the process has connected to the volume's supervisor, which has not yet answered."""
    assert process.poll() is None, process.stderr.read()
    return count_callers(place, name) > 0


def test_of_six_mounts_on_one_directory_one_wins(place, disk, name, route):
    for number in range(6):
        run("cp", "--sparse=always", disk.path, place / f"{name}{number}.img")
    options = (place / "mnt", "--key-file", disk.key_file, "--route", route)
    racers = [start("mount", place / f"{name}{number}.img", *options) for number in range(6)]
    said = [racer.communicate(timeout=60)[1] for racer in racers]
    assert sorted(racer.returncode for racer in racers) == [0, 5, 5, 5, 5, 5], said
    assert [volume["mount_points"] for volume in volumes()] == [[str(place / "mnt")]]


def test_an_interrupted_close_is_finished_by_the_supervisor(place, disk, name, route):
    nbdcrypt("mount", *disk.arguments, place / "mnt", "--route", route)
    (place / "mnt/file").write_text("kept")
    supervisor = status(name)["pid"]
    eventually(lambda: count_callers(place, name) == 0)
    with stopped(supervisor):
        closing = start("close", name)
        eventually(lambda: is_asking(closing, place, name))
        assert (place / "mnt/file").exists(), "nothing happens before the supervisor knows"
        eventually(lambda: ") S " in Path(f"/proc/{closing.pid}/stat").read_text())  # it has asked
        closing.send_signal(signal.SIGINT)
        closing.communicate(timeout=60)
    eventually(lambda: has_ended(supervisor))
    assert_nothing_left(place, disk)
    assert stored(disk, "file") == b"kept"


@needs_root
def test_close_sees_users_that_the_supervisor_cannot(place, blank, name, route):
    confined = ("setpriv", "--bounding-set", "-sys_ptrace", NBDCRYPT)
    device = run(*confined, "open", *blank.arguments, "--route", route).out.strip()
    with open(device, "rb") as file, sleeper(stdin=file) as user:
        assert f"sleep ({user.pid})" in nbdcrypt("close", name, status=5).err
        assert len(file.read(10)) == 10


@pytest.mark.parametrize("spelling", ["mnt", "mnt/", "run/{name}/fuse/volume"])
def test_force_reaches_the_supervisor_of_a_stalled_mount(place, disk, name, spelling):
    nbdcrypt("mount", *disk.arguments, place / "mnt", "--route", "fuse")
    (place / "mnt/file").write_text("kept")
    staff = children(status(name)["pid"])
    with stopped(staff["fuse2fs"]), stopped(staff["nbdcrypt-bridge"]):
        time.sleep(FUSE_CACHE_SECONDS)
        closing = start("close", "--force", f"{place}/{spelling.format(name=name)}")
        eventually(lambda: is_asking(closing, place, name))
    closing.communicate(timeout=60)
    assert closing.returncode == 0 and stored(disk, "file") == b"kept"


@needs_root
def test_a_stalled_loop_volume_holds_up_no_other(place, blank, name):
    nbdcrypt("open", *blank.arguments, "--route", "loop")
    with stopped(children(status(name)["pid"])["nbdcrypt-bridge"]):
        time.sleep(FUSE_CACHE_SECONDS)
        other = Volume.format(place / "other.img", "--label", f"{name}-2", size=MIB)
        with loop_device(other.path):
            nbdcrypt("info", f"LABEL={name}-2", timeout=30)
        nbdcrypt("open", *other.arguments, "--route", "fuse", timeout=30)
        nbdcrypt("serve", *other.arguments, status=5, timeout=30)
        nbdcrypt("close", other.path, timeout=30)


@pytest.mark.full
@pytest.mark.parametrize(
    ("program", "options"), [("fuse2fs", ()), ("nbdkit", ("--readonly",))], ids=str
)
def test_force_gets_past_whatever_has_stalled(place, disk, name, program, options):
    nbdcrypt("mount", *disk.arguments, place / "mnt", "--route", "fuse", *options)
    os.kill(children(status(name)["pid"])[program], signal.SIGSTOP)
    assert "does not answer" in nbdcrypt("close", "--force", place / "mnt", status=4).err
    assert not mounts_under(place)


@pytest.mark.full
@pytest.mark.parametrize("options", [(), ("--force",)], ids=["gently", "by-force"])
def test_close_lets_fuse2fs_finish_on_a_slow_disk(place, name, options):
    disk = Volume.format(place / f"{name}.img", "--filesystem", "ext4", size=64 * MIB)
    rate, data = place / "rate", os.urandom(16 * MIB)
    rate.write_text("1G")
    filters = ("--filter=cache", "--filter=rate")
    with nbdkit(place, *filters, "file", disk.path, "rate=1G", f"rate-file={rate}") as address:
        nbdcrypt("mount", address, place / "mnt", "--key-file", disk.key_file, "--route", "fuse")
        (place / "mnt/file").write_bytes(data)
        rate.write_text("3M")  # bits a second, so its last flush takes 45 seconds
        time.sleep(1.2)  # nbdkit reads the file once a second
        began = time.monotonic()
        nbdcrypt("close", place / "mnt", *options)
        assert time.monotonic() - began > 30, "the disk was not slow enough to show anything"
    assert re.search("state: +clean", run(tool("dumpe2fs"), "-h", plain_copy(disk)).out)
    assert stored(disk, "file") == data
