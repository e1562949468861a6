"""The bridge: its cache and read-ahead, failed writes, and nbdkit's death beneath it."""

import errno
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from attach.driving import (
    children,
    eventually,
    has_ended,
    status,
    stopped,
    stored,
    stored_after_a_cut,
    volumes,
)
from stack.helpers import untouched
from stack.mishaps import Plan
from support import KIB, MIB, NBDCRYPT, Volume, nbdcrypt, run

DATA = random.Random(1).randbytes(MIB)
PIECE = 128 * KIB  # what the bridge reads ahead at a time


def opened(volume, route="fuse", **options):
    return nbdcrypt("open", *volume.arguments, "--route", route, **options).out.strip()


def uncache(file):
    os.fsync(file.fileno())
    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def kill_nbdkit(name):
    os.kill(status(name)["server_pid"], signal.SIGKILL)


@pytest.mark.parametrize("kind", [(), ("--authenticated",)], ids=["wide", "authenticated"])
def test_reads_return_what_was_written_while_nbdkit_is_killed(place, name, route, kind, full):
    """Each read starts where the last one ended, which is where the bridge has read ahead."""
    dice, size = random.Random(2), 4 * MIB
    volume = Volume.format(place / f"{name}.img", *kind, size=size)
    volume.write(model := bytearray(dice.randbytes(size)))
    position, kills = 0, 0
    with open(opened(volume, route), "r+b", buffering=0) as file:
        for step in range(1500 if full else 60):
            offset = (position + dice.randrange(8 * PIECE)) % size
            data = dice.randbytes(min(dice.choice([1, 4096, 5000, 3 * PIECE]), size - offset))
            os.pwrite(file.fileno(), data, offset)
            model[offset : offset + len(data)] = data
            if step % 20 == 10:
                kill_nbdkit(name)
                kills += 1
            uncache(file)
            length = dice.randint(1, 6) * PIECE
            assert os.pread(file.fileno(), length, position) == model[position : position + length]
            position = position + length if position + length < size else 0
    shown = status(name)
    assert (shown["state"], shown["restarts"]) == ("open", kills)
    nbdcrypt("close", name)
    assert volume.read() == model


def test_reading_ahead_into_a_damaged_sector_fails_no_read(place, name):
    volume = Volume.format(place / f"{name}.img", "--authenticated", size=8 * MIB)
    volume.write(DATA * 8)
    with volume.path.open("r+b") as image:
        image.seek(-MIB, os.SEEK_END)
        image.write(bytes(16))
    read = b""
    with open(opened(volume), "rb", buffering=0) as file:
        with pytest.raises(OSError, match="Input/output"):
            while piece := file.read(4096):
                read += piece
        assert len(read) > 6 * MIB and read == (DATA * 8)[: len(read)]
        assert os.pread(file.fileno(), 4096, len(read) + 4096) == (DATA * 8)[len(read) :][4096:8192]
    nbdcrypt("close", name, status=None)
    assert f"{len(read)}" in nbdcrypt("verify", *volume.arguments, "--json", status=6).out


def test_a_new_nbdkit_keeps_to_the_same_disk(place, disk, name, route):
    nbdcrypt("mount", *disk.arguments, place / "mnt", "--route", route)
    moved = Volume(disk.path.rename(place / "moved.img"), disk.key_file)
    disk.path.write_bytes(before := moved.path.read_bytes())
    (place / "mnt/file").write_bytes(DATA)
    kill_nbdkit(name)
    nbdcrypt("close", name)
    assert stored(moved, "file") == DATA and disk.path.read_bytes() == before


def test_the_bridge_never_reconnects_to_another_volume(place, blank, name):
    """Logging out takes a user's runtime directory away, and the next login may reuse the name."""
    other = Volume.format(place / "other.img", size=MIB)
    device = Path(opened(blank))
    socket = device.parent.parent / "nbd"
    with open(device, "r+b", buffering=0) as file, untouched(other.path):
        socket.unlink()
        command = [NBDCRYPT, "serve", *other.arguments, "--socket", socket]
        with subprocess.Popen(command) as server:
            try:
                eventually(socket.exists)
                kill_nbdkit(name)
                file.write(b"ours")
                os.fsync(file.fileno())
            finally:
                server.terminate()
    nbdcrypt("close", name)
    assert blank.read()[:4] == b"ours"


def test_nbdkit_dies_under_a_close(place, disk, name, route):
    nbdcrypt("mount", *disk.arguments, place / "mnt", "--route", route)
    shown = status(name)
    (place / "mnt/file").write_bytes(DATA)
    threads = Path(f"/proc/{shown['pid']}/task")
    resting = len(list(threads.iterdir()))
    with stopped(shown["server_pid"]):
        closing = subprocess.Popen([NBDCRYPT, "close", name])
        eventually(lambda: len(list(threads.iterdir())) > resting)  # it has begun to write out
        os.kill(shown["server_pid"], signal.SIGKILL)
    assert closing.wait() == 0 and stored(disk, "file") == DATA


@pytest.mark.unsanitized
@pytest.mark.parametrize("call", [1, 2], ids=["write", "flush"])
@pytest.mark.parametrize("killed", [False, True], ids=["", "and nbdkit dies"])
def test_a_failure_in_the_background_is_never_hidden(place, blank, name, route, call, killed):
    blank.write(DATA)
    plan = Plan.at(place, blank.path)
    device = opened(blank, route, env=plan.env)
    with open(device, "r+b", buffering=0) as file:
        file.read(2 * 4096)
        plan.arm(errno.EIO, call)
        os.pwrite(file.fileno(), bytes(4096), 0)  # only cached, so it succeeds
        if route == "loop":
            run("sync", device, status=1)
        eventually(lambda: status(name)["state"] == "failed")
        if killed:
            kill_nbdkit(name)
        with pytest.raises(OSError):
            os.pwrite(file.fileno(), bytes(4096), 4096)
            os.fsync(file.fileno())
        if route == "fuse":
            with pytest.raises(OSError):
                file.close()
    assert status(name)["state"] == "failed"
    assert nbdcrypt("close", name, status=None).err.count("Input/output error") > 0
    assert blank.read()[4096:MIB] == DATA[4096:]


@pytest.mark.unsanitized
def test_a_failure_that_nobody_asks_about_is_logged(place, blank, name):
    settings = f"image = {blank.path}\nkey-file = {blank.key_file}\nroute = fuse\n"
    (place / f"{name}.conf").write_text(settings)
    plan, log = Plan.at(place, blank.path), place / "log"
    options = {"env": plan.env | {"NBDCRYPT_CONFIG_DIR": str(place)}, "stderr": log.open("w")}
    with subprocess.Popen([NBDCRYPT, "service", name], **options) as service:
        try:
            eventually(lambda: [volume["state"] for volume in volumes()] == ["open"])
            with open(status(name)["device"], "r+b", buffering=0) as file:
                plan.arm(errno.ENOSPC, 1)
                file.write(bytes(4096))
                eventually(lambda: f"{name} has failed" in log.read_text())
                with pytest.raises(OSError):
                    file.close()
        finally:
            service.terminate()
    assert service.returncode == 4 and "the disk is full" in log.read_text()


def test_an_idle_mount_is_whole(place, disk, route):
    """Even while someone keeps looking at it. Linux would wait for half a minute."""
    nbdcrypt("mount", *disk.arguments, place / "mnt", "--route", route)
    (place / "mnt/file").write_text("kept")
    (place / "mnt/last").mkdir()

    def is_whole():
        os.statvfs(place / "mnt")
        return "Type: directory" in (stored_after_a_cut(disk, "stat last") or "")

    eventually(is_whole, seconds=25)
    assert stored_after_a_cut(disk, "cat file") == "kept"


def test_the_file_keeps_its_size_like_a_disk(place, name):
    volume = Volume.format(place / f"{name}.img", size=MIB)
    device = opened(volume)
    with open(device, "wb") as file:  # with O_TRUNC
        file.write(DATA)
    with pytest.raises(PermissionError):
        os.truncate(device, 4096)
    assert "No space left" in run("dd", f"of={device}", "bs=64k", input=DATA * 2, status=1).err
    eventually(lambda: os.stat(device).st_size == MIB)
    run("dd", f"of={device}", "conv=notrunc", input=b"still usable")
    nbdcrypt("close", name)
    assert volume.read() == b"still usable" + DATA[12:]


def test_a_write_past_the_end_fails_only_its_lone_writer(place, name):
    """Even if the supervisor's flush is the first to hear of it."""
    volume = Volume.format(place / f"{name}.img", size=MIB)
    work = "import sys; file = open(sys.argv[1], 'r+b', 0); file.write(b'x' * 1048577); input()"
    command = [sys.executable, "-c", f"{work}; file.close()", opened(volume)]
    before = volume.path.stat().st_mtime_ns
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as writer:
        eventually(lambda: volume.path.stat().st_mtime_ns != before)
        time.sleep(0.5)  # for the flush to end; a slower one only makes this test easier
        assert b"No space left" in writer.communicate(b"\n")[1]
    assert status(name)["state"] == "open"
    nbdcrypt("close", name)
    assert volume.read() == b"x" * MIB


def test_a_write_past_the_end_beneath_a_mount_is_a_failure(place, disk, name):
    nbdcrypt("mount", *disk.arguments, place / "mnt", "--route", "fuse")
    append = ("dd", f"of={status(name)['device']}", "oflag=append", "conv=notrunc")
    run(*append, input=b"x", status=1)
    run("mkdir", place / "mnt/lost", status=None)
    assert "cannot flush" in nbdcrypt("close", name, status=4).err


def test_fuse2fs_obeys_a_signal_that_comes_while_it_writes_out(place, disk, name):
    nbdcrypt("mount", *disk.arguments, place / "mnt", "--route", "fuse")
    shown = status(name)
    fuse2fs = children(shown["pid"])["fuse2fs"]
    (place / "mnt/file").write_text("kept")
    with stopped(shown["server_pid"]):
        time.sleep(3)  # it begins within two seconds
        os.kill(fuse2fs, signal.SIGTERM)
    eventually(lambda: has_ended(fuse2fs))


def test_writes_that_are_only_cached_survive_a_close(blank, name):
    """By another process, since every child of this one would flush the file as it starts."""
    work = "import sys; file = open(sys.argv[1], 'r+b', 0); print(file.write(b'kept')); input()"
    command = [sys.executable, "-uc", work, opened(blank)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        assert writer.stdout.readline() == b"4\n"
        nbdcrypt("close", "--force", name)
        writer.kill()
    assert blank.read()[:4] == b"kept"
