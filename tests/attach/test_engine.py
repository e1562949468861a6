"""How an open volume reaches its disk, and what status says of it."""

import os
import signal
import time

import pytest
from attach.driving import eventually, has_ended, status, stopped
from stack.helpers import child_of, loop_device, need_direct_rings
from support import BUILD, MIB, NBDCRYPT, Volume, connect, nbdcrypt, run

DENY = BUILD / "tests/stack/deny-uring"


def in_use(volume, *options, prefix=()):
    """What status says, once the server's descriptors have borne it out."""
    name = volume.key_file.stem
    opened = run(*prefix, NBDCRYPT, "open", *volume.arguments, name, *options)
    assert "warning" not in opened.err
    shown = status(name)
    process = f"/proc/{shown['server_pid']}"
    files = {fd: os.readlink(f"{process}/fd/{fd}") for fd in os.listdir(f"{process}/fd")}
    flags = [
        int(run("grep", "^flags", f"{process}/fdinfo/{fd}").out.split()[1], 8)
        for fd, path in files.items()
        if path == str(volume.path)
    ]
    assert shown["direct"] == any(flag & os.O_DIRECT for flag in flags)
    assert (shown["engine"] == "io_uring") == ("anon_inode:[io_uring]" in files.values())
    nbdcrypt("close", name)
    return shown["engine"], shown["direct"]


def test_a_disk_is_served_directly_through_rings_unless_told_otherwise(blank):
    need_direct_rings(blank)
    with loop_device(blank.path) as device:
        disk = Volume(device, blank.key_file)
        assert in_use(disk) == ("io_uring", True)
        assert in_use(disk, "--no-direct") == ("pread", False)
        assert in_use(disk, "--engine", "pread") == ("pread", True)
        assert in_use(disk, "--direct", "--no-direct", "--engine=io_uring") == ("io_uring", False)
        for call in ("setup", "enter"):
            assert in_use(disk, prefix=(DENY, call)) == ("pread", True)
    assert in_use(blank) == ("pread", False)
    assert in_use(blank, "--no-direct", "--direct") == ("io_uring", True)


@pytest.fixture
def inner(place, blank, name):
    """A volume on the device of another, which stalls while its own server is stopped."""
    if not os.access("/dev/loop-control", os.W_OK):
        pytest.skip("needs root and the loop driver")
    need_direct_rings(blank)
    inner = Volume.format(place / "inner.img", size=2 * MIB)
    outer = Volume.format(place / "outer.img", size=20 * MIB)
    outer.write(inner.path.read_bytes())
    device = nbdcrypt("open", *outer.arguments, name, "--route", "loop").out.strip()
    inner.path = os.path.realpath(device)
    return inner


def start_write(client, device):
    def has_arrived():
        client.poll(20)
        return run("cat", f"/sys/block/{os.path.basename(device)}/inflight").out.split()[1] != "0"

    client.aio_pwrite(bytes(MIB), 0)
    eventually(has_arrived)


def test_a_dead_servers_writes_keep_the_next_one_out(inner, name):
    with (
        inner.serve(status=None) as server,
        connect(server.uri) as client,
        stopped(status(name)["server_pid"]),
    ):
        start_write(client, inner.path)
        os.kill(victim := child_of(server.pid), signal.SIGKILL)
        eventually(lambda: has_ended(victim) and server.poll() is not None)
        refused = nbdcrypt("serve", *inner.arguments, "--run=true", status=5, timeout=30)
        assert "still taking the writes" in refused.err
    nbdcrypt("serve", *inner.arguments, "--run=true")


def test_a_restart_waits_for_the_dead_servers_writes(inner, name, place):
    upper = f"{name}-upper"
    nbdcrypt("open", *inner.arguments, upper, "--route", "loop")
    victim = status(upper)["server_pid"]
    with connect(f"nbd+unix:///?socket={place}/run/{upper}/nbd") as client:
        with stopped(status(name)["server_pid"]):
            start_write(client, inner.path)
            os.kill(victim, signal.SIGKILL)
            eventually(lambda: has_ended(victim))
            time.sleep(1)
            assert status(upper)["server_pid"] in (victim, None)
        eventually(lambda: status(upper)["restarts"] == 1)
    nbdcrypt("close", upper)
