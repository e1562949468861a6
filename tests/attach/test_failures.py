"""Refusals, half-done opens, signals and crashes on the FUSE routes."""

import os
import random
import shutil
import signal
from pathlib import Path

import pytest
from attach.driving import (
    assert_nothing_left,
    children,
    eventually,
    has_ended,
    mounts_under,
    sleeper,
    status,
    stored,
    volumes,
)
from attach.test_check import with_stub
from support import BUILD, MIB, NBDCRYPT, Volume, nbdcrypt, run, tool

DATA = random.Random(6).randbytes(MIB)


def test_mistakes_are_refused_before_the_key_is_asked_for(place, blank):
    (place / "file").touch()
    for arguments, code, message in [
        (("open", "a/b"), 1, "cannot be the name"),
        (("open", ".."), 1, "cannot be the name"),
        (("open", "x" * 49), 1, "cannot be the name"),
        (("open", "--route", "tunnel"), 1, "choose auto, kernel, loop or fuse"),
        (("mount", place / "file"), 1, "is not a directory"),
        (("mount", place / "no/such"), 4, "the directory above it must exist"),
        (("mount", place), 1, "would hide nbdcrypt's files"),
    ]:
        verb, *rest = arguments
        done = nbdcrypt(verb, blank.path, *rest, "--key-file", place / "absent", status=code)
        assert message in done.err
    assert_nothing_left(place, blank)


def test_a_name_an_image_and_a_directory_have_one_use_each(place, disk, name):
    other = Volume.format(place / "other.img")
    nbdcrypt("mount", *disk.arguments, place / "mnt")
    assert f"already open as {name}" in nbdcrypt("open", *disk.arguments, "x", status=5).err
    assert f"name {name} is in use" in nbdcrypt("open", *other.arguments, name, status=5).err
    assert "already mounted" in nbdcrypt("mount", *other.arguments, place / "mnt", status=5).err
    assert [volume["state"] for volume in volumes()] == ["open"]


def test_a_registry_that_others_can_change_is_refused(place, blank):
    (place / "run").mkdir()
    (place / "run").chmod(0o777)
    assert "you alone can change" in nbdcrypt("open", *blank.arguments, status=2).err
    (place / "run").chmod(0o700)


def test_a_missing_program_is_named_with_its_package(place, disk):
    (place / "bin").mkdir()
    for program in ("nbdkit", "fusermount3"):
        (place / "bin" / program).symlink_to(tool(program))
    command = ("mount", *disk.arguments, place / "mnt", "--route", "fuse")
    done = nbdcrypt(*command, status=4, env=os.environ | {"PATH": str(place / "bin")})
    assert "apt install fuse2fs" in done.err


def test_a_wrong_key_leaves_nothing(place, disk):
    nbdcrypt("mount", disk.path, place / "mnt", input=b"wrong\n", status=2)
    assert not (place / "mnt").exists()
    assert_nothing_left(place, disk)


def test_a_volume_without_a_filesystem_is_closed_again(place, blank, route):
    done = nbdcrypt("mount", *blank.arguments, place / "mnt", "--route", route, status=4)
    assert "holds no filesystem" in done.err and "mkfs.ext4" in done.err
    assert not (place / "mnt").exists()
    assert_nothing_left(place, blank)


def test_bad_mount_options_undo_the_open(place, disk, route):
    arguments = (place / "mnt", "--route", route, "--options", "nonsense")
    assert "option" in nbdcrypt("mount", *disk.arguments, *arguments, status=4).err
    assert_nothing_left(place, disk)


def test_a_mount_that_fuse2fs_takes_back_is_no_success(place, disk):
    """libfuse 2 mounts before it reads the options. Here it lingers in between."""
    linger = "strace -o /dev/null --inject=mount:delay_exit=500000"
    env = with_stub(place, "fuse2fs", f'exec {linger} {tool("fuse2fs")} "$@"')
    arguments = (place / "mnt", "--route", "fuse", "--options", "nonsense")
    assert "option" in nbdcrypt("mount", *disk.arguments, *arguments, status=4, env=env).err
    assert_nothing_left(place, disk)


def test_a_helper_that_fails_undoes_the_open(place, disk, route):
    command = shutil.copy(NBDCRYPT, place)  # it looks for its parts beside itself
    (place / "plugin").symlink_to(BUILD / "plugin")
    (place / "bridge").mkdir()
    (place / "bridge/nbdcrypt-bridge").write_text("#!/bin/sh\necho out of order >&2\nexit 1\n")
    (place / "bridge/nbdcrypt-bridge").chmod(0o755)
    done = run(command, "open", *disk.arguments, "--route", route, status=4)
    assert "nbdcrypt-bridge failed: out of order" in done.err
    assert_nothing_left(place, disk)


def test_a_damaged_filesystem_is_told_from_a_damaged_header_and_mended(place, disk, route):
    with disk.connect() as handle:
        inode_table = int.from_bytes(handle.pread(4, 4096 + 8), "little")
        handle.pwrite(bytes(256), inode_table * 4096 + 256)  # the root directory's inode
    mount = ("mount", *disk.arguments, place / "mnt", "--route", route)
    refusal = nbdcrypt(*mount, status=4).err
    assert "opens, but its ext4 filesystem is damaged" in refusal
    assert refusal.endswith(f"nbdcrypt check {disk.path} --repair\n")
    assert_nothing_left(place, disk)

    nbdcrypt("check", *disk.arguments, "--repair", "--force")
    nbdcrypt(*mount)
    assert (place / "mnt/lost+found").is_dir()


@pytest.mark.parametrize("busy", [False, True], ids=["idle", "busy"])
def test_shutdown_signals_everyone_at_once_and_loses_nothing(place, disk, name, route, busy):
    nbdcrypt("mount", *disk.arguments, place / "mnt", "--route", route)
    (place / "mnt/file").write_bytes(DATA)
    pid = status(name)["pid"]
    with sleeper(cwd=place / "mnt" if busy else "/"):
        for process in [*children(pid).values(), pid]:
            os.kill(process, signal.SIGTERM)
            os.kill(process, signal.SIGHUP)
        eventually(lambda: has_ended(pid))
    assert_nothing_left(place, disk)
    assert stored(disk, "file") == DATA


@pytest.mark.parametrize("verb", ["status", "close", "mount"])
def test_what_a_killed_supervisor_leaves_is_cleared(place, disk, name, route, verb):
    mount = ("mount", *disk.arguments, place / "mnt", "--route", route)
    nbdcrypt(*mount)
    with (place / "mnt/file").open("wb") as file:
        os.fsync(file.fileno())
    pid = status(name)["pid"]
    servers = [status(name)["server_pid"]]
    os.kill(pid, signal.SIGKILL)
    eventually(lambda: all(map(has_ended, [pid, *servers])))

    if verb == "status":
        assert f"cleared up after {name}" in nbdcrypt("status").err
    elif verb == "close":
        assert "had failed" in nbdcrypt("close", place / "mnt").err
    else:
        assert ("e2fsck has checked" in nbdcrypt(*mount).err) == (route == "fuse")
        assert (place / "mnt/lost+found").is_dir()
        nbdcrypt("close", name)
    assert_nothing_left(place, disk)


def test_a_dead_bridge_leaves_a_mount_that_fails_until_it_is_closed(place, disk, name, route):
    nbdcrypt("mount", *disk.arguments, place / "mnt", "--route", route)
    before = status(name)
    with sleeper(cwd=place / "mnt") as user:
        os.kill(children(before["pid"])["nbdcrypt-bridge"], signal.SIGKILL)
        eventually(lambda: has_ended(before["pid"]))
        after = status(name)
        assert (after["state"], after["mount_points"]) == ("failed", [str(place / "mnt")])
        assert "nbdcrypt-bridge" in after["failure"]
        with pytest.raises(OSError), (place / "mnt/file").open("wb") as file:
            file.write(DATA)
            os.fsync(file.fileno())
        assert f"sleep ({user.pid})" in nbdcrypt("close", name, status=5).err
        nbdcrypt("close", name, "--force")
    assert not mounts_under(place)
    eventually(lambda: not volumes())


@pytest.mark.parametrize("text", ["", "{", "[]", '{"node": 7, "pid": "x", "backing": null}'])
def test_a_garbled_record_is_cleared(place, text):
    (place / "run/old").mkdir(0o700, parents=True)
    (place / "run/old/record.json").write_text(text)
    assert volumes() == []
    assert not (place / "run/old").exists()


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root for loop devices")
def test_clearing_up_spares_a_device_that_has_a_new_owner(place, blank, name):
    """A record may outlive its device, whose number then goes to someone else."""
    nbdcrypt("open", *blank.arguments, "--route", "loop")
    record = (place / "run" / name / "record.json").read_text()
    old_node = Path("/dev/nbdcrypt", name).resolve().name
    nbdcrypt("close", name)

    device = run(tool("losetup"), "--find", "--show", blank.path).out.strip()
    try:
        (place / "run" / name).mkdir()
        (place / "run" / name / "record.json").write_text(
            record.replace(old_node, Path(device).name)
        )
        assert volumes() == []
        assert str(blank.path) in run(tool("losetup"), device).out
    finally:
        run(tool("losetup"), "--detach", device)


@pytest.mark.full
def test_force_gets_past_a_server_that_hangs(place, disk, name, route):
    nbdcrypt("mount", *disk.arguments, place / "mnt", "--route", route)
    (place / "mnt/file").write_bytes(DATA)
    os.kill(status(name)["server_pid"], signal.SIGSTOP)
    assert "does not answer" in nbdcrypt("close", "--force", name, status=4).err
    assert_nothing_left(place, disk)
