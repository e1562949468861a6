"""What status, mount and their hints say of a volume that is not as it was."""

import contextlib
import json
import os
import shlex
import signal
import socket
import struct

import pytest
from attach.driving import (
    children,
    eventually,
    has_ended,
    mounts_under,
    sleeper,
    status,
    stopped,
    stored,
)
from stack.helpers import background, loop_device, nbdkit, sparse
from support import MIB, PASSPHRASE, QUICK_KDF, Volume, nbdcrypt, run, tool


@contextlib.contextmanager
def remote(place, disk, *options):
    """Open the volume through a server of its own, and yield that."""
    path = place / "remote"
    with background("nbdkit", "-f", "-U", path, "file", disk.path, ready=path.exists) as server:
        address = f"nbd+unix:///?socket={path}"
        nbdcrypt("open", address, disk.path.stem, "--key-file", disk.key_file, *options)
        try:
            yield server
        finally:
            server.kill()


@pytest.mark.parametrize("options", [(), ("--readonly",)], ids=["writable", "readonly"])
def test_a_remote_server_that_died_while_idle(place, blank, name, options):
    with remote(place, blank, *options) as server:
        assert status(name)["state"] == "open"
        server.kill()
        server.wait()
        shown = status(name)
    assert shown["state"] == "failed" and "server has gone" in shown["failure"]


@pytest.mark.unsanitized
def test_a_remote_server_that_does_not_answer(place, blank, name):
    with remote(place, blank) as server:
        with stopped(server.pid):
            assert status(name)["state"] == "stalled"
        assert status(name)["state"] == "open"
        nbdcrypt("close", name)


def test_a_damaged_sector_is_not_a_dead_server(place, name):
    disk = Volume.format(place / f"{name}.img", "--authenticated", size=MIB)
    disk.write(bytes(MIB))
    with disk.path.open("r+b") as file:
        file.seek(-MIB, os.SEEK_END)
        file.write(bytes(MIB))
    with remote(place, disk, "--readonly", "--route", "fuse"):
        shown = status(name)
    assert shown["state"] == "open" and shown["failed_checks"] > 0


@pytest.mark.parametrize("program", ["nbdkit", "nbdcrypt-bridge", "fuse2fs"])
def test_a_program_that_is_stopped(place, disk, name, program):
    nbdcrypt("mount", *disk.arguments, place / "mnt", "--route", "fuse")
    with stopped(children(status(name)["pid"])[program]):
        assert status(name)["state"] == "stalled"
    assert status(name)["state"] == "open"


def test_the_record_of_an_earlier_release_is_found_by_its_tag(place, blank, name):
    nbdcrypt("open", *blank.arguments)
    file = place / "run" / name / "record.json"
    newer = ("backing_id", "uuid", "label", "title", "words", "mount_namespace")
    fields = json.loads(file.read_text()).items()
    file.write_text(json.dumps({key: value for key, value in fields if not key.startswith(newer)}))
    nbdcrypt("close", "UUID=" + json.loads(nbdcrypt("info", blank.path, "--json").out)["uuid"])
    assert not file.exists()


def call(place, name):
    caller = socket.socket(type=socket.SOCK_SEQPACKET, family=socket.AF_UNIX)
    caller.settimeout(60)
    caller.connect(str(place / "run" / name / "control"))
    return caller


def test_status_takes_the_answer_and_not_the_file(place, blank, name):
    nbdcrypt("open", *blank.arguments)
    file = place / "run" / name / "record.json"
    file.write_text(saved := json.dumps(json.loads(file.read_text()) | {"server_pid": 1}))
    shown = status(name)
    assert shown["server_pid"] == children(shown["pid"])["nbdkit"] and file.read_text() == saved


def test_silent_callers_hold_nobody_up(place, blank, name):
    """And the answer to close has the layout that every release reads."""
    nbdcrypt("open", *blank.arguments)
    supervisor = status(name)["pid"]
    with contextlib.ExitStack() as stack:
        callers = [stack.enter_context(call(place, name)) for _ in range(30)]
        assert status(name)["state"] == "open"
        callers[-1].send(b"c")
        assert struct.unpack("i1024s1024s", callers[-1].recv(4096)) == (0, bytes(1024), bytes(1024))
        assert callers[-1].recv(1) == b""
    eventually(lambda: has_ended(supervisor))
    nbdcrypt("status", name, status=4)


def test_a_close_that_comes_with_the_failure_hears_of_it(place, blank, name):
    with loop_device(blank.path) as device:
        nbdcrypt("open", device, name, "--key-file", blank.key_file)
        with stopped(status(name)["pid"]):
            os.truncate(blank.path, 0)
            run(tool("losetup"), "--set-capacity", device)
            callers = [call(place, name) for _ in range(3)]
            for caller in callers:
                caller.send(b"c")
        for caller in callers:
            with caller:
                assert b"its disk was removed" in caller.recv(4096)
        nbdcrypt("close", "--force", name)


def test_damage_that_was_shown_outlives_the_supervisor(place, name):
    disk = Volume.format(place / f"{name}.img", "--authenticated", "--filesystem", "ext4")
    nbdcrypt("mount", *disk.arguments, place / "mnt", "--route", "fuse", "--readonly")
    with disk.path.open("r+b") as file:
        file.seek(-MIB, os.SEEK_END)
        file.write(bytes(MIB))
    run("dd", f"if={status(name)['device']}", "of=/dev/null", "bs=1M", status=1)
    shown = status(name)
    with sleeper(cwd=place / "mnt"):
        os.kill(shown["pid"], signal.SIGKILL)
        eventually(lambda: status(name)["state"] == "failed")
        assert status(name)["failed_checks"] == shown["failed_checks"] > 0
    nbdcrypt("close", "--force", name)


def test_a_relative_address_closes_what_it_opened(place, blank):
    with nbdkit(place, "file", blank.path):
        address = "nbd+unix:///?socket=nbdkit.sock"
        nbdcrypt("open", address, "--key-file", blank.key_file, "--route", "fuse", cwd=place)
        nbdcrypt("close", address, cwd=place)
    assert not mounts_under(place)


def test_fuse2fs_that_died(place, disk, name):
    nbdcrypt("mount", *disk.arguments, place / "mnt", "--route", "fuse")
    fuse2fs = children(status(name)["pid"])["fuse2fs"]
    os.kill(fuse2fs, signal.SIGKILL)
    eventually(lambda: has_ended(fuse2fs) and len(os.listdir(f"/proc/{fuse2fs}/task")) == 1)
    shown = status(name)
    assert (shown["state"], shown["failure"]) == ("failed", "fuse2fs died")
    assert "fuse2fs" in nbdcrypt("close", name, status=4).err
    assert not mounts_under(place)


@pytest.mark.parametrize("second", ["a", "b"])
def test_after_umount_it_mounts_again(place, disk, name, route, second):
    nbdcrypt("mount", *disk.arguments, place / "a", "--route", route)
    (place / "a/file").write_text("kept")
    run(*(("fusermount3", "-u") if route == "fuse" else ("umount",)), place / "a")
    shown = status(name)
    assert (shown["state"], shown["mount_points"]) == ("open", [])
    assert ", on " not in nbdcrypt("open", *disk.arguments, status=5).err
    nbdcrypt("mount", *disk.arguments, place / "no/such", status=4)
    assert status(name)["state"] == "open"

    nbdcrypt("mount", *disk.arguments, place / second, "--route", route)
    assert status(name)["mount_points"] == [str(place / second)]
    assert (place / second / "file").read_text() == "kept"
    assert f"on {place / second}" in nbdcrypt("mount", *disk.arguments, place / "c", status=5).err
    nbdcrypt("close", name)
    assert not (place / "a").exists() and stored(disk, "file") == b"kept"


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root for loop devices")
def test_small_blocks_are_not_called_damage(place, blank, name):
    run(tool("mkfs.ext4"), "-q", "-b", "1024", sparse(place / "plain", 16 * MIB))
    blank.write((place / "plain").read_bytes())
    mount = ("mount", *blank.arguments, place / "mnt")
    refusal = nbdcrypt(*mount, "--route", "loop", status=4).err
    assert "block size of 1024" in refusal and "sector size of 4096" in refusal
    assert "damaged" not in refusal and "--route fuse" in refusal
    nbdcrypt(*mount, "--route", "fuse")
    assert (place / "mnt/lost+found").is_dir()


def test_a_hint_names_the_partition_and_header_from_any_directory(place, name):
    image = sparse(place / f"{name}.img", 8 * MIB)
    run(tool("sfdisk"), "-q", image, input=b"2048,2048\n4096,8192\n")
    where = (image.name, "--partition", "2", "--header", "my header")
    options = {"cwd": place, "input": PASSPHRASE + b"\n"}
    nbdcrypt("format", *where, *QUICK_KDF, **options)
    refusal = nbdcrypt("mount", *where, "mnt", status=4, **options).err
    assert f"partition 2 of {image} opens, but holds no filesystem" in refusal
    hinted = shlex.split(refusal.split("nbdcrypt check ")[1].removesuffix("--repair\n"))
    nbdcrypt("open", *hinted, input=options["input"], cwd="/")
    assert status(name)["size"] == 4 * MIB
