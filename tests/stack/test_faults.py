"""Storage and memory that fail, and servers that are killed."""

import contextlib
import errno
import itertools
import os
import random
import signal
import subprocess
import sys
import threading
import time

import nbd
import pytest
from stack.helpers import (
    FILTER,
    HEADER_BYTES,
    WAYS,
    child_of,
    eventually,
    is_running,
    nbdkit,
    need_direct_rings,
    sparse,
)
from stack.mishaps import Plan
from support import KIB, MIB, NBDCRYPT, QUICK_KDF, Volume, connect, nbdcrypt, run

SHORT, ALLOCATION, HALF_SUBMITTED, BAD_BLOCK, HELD, EVERY_OTHER = -1, -2, -3, -4, -5, -1
CARRYOVER_FD = 5  # as in volume/handover.h
KINDS = pytest.mark.parametrize("kind", [(), ("--authenticated",)], ids=["plain", "authenticated"])


def attempt(call, *arguments):
    """The errno of a request, or 0."""
    try:
        call(*arguments)
    except nbd.Error as error:
        return error.errnum
    return 0


@pytest.mark.unsanitized
@KINDS
@pytest.mark.parametrize(
    ("way", "fault"), [("pread", errno.ENOSPC), *((way, errno.EIO) for way in WAYS)]
)
def test_an_error_at_every_storage_call_of_a_server(tmp, kind, way, fault):
    volume = Volume.format(tmp / "a", *kind, size=MIB)
    plan = Plan.at(tmp, volume.path)
    for call in plan.each_call(fault):
        data = bytes([call]) * (300 * KIB if way == "direct" else 130 * KIB)
        plan.failing_call = 0
        options = (*WAYS[way], "--allow-discards")
        with volume.serve(*options, env=plan.env, status=None) as server:
            with connect(server.uri) as one, connect(server.uri) as other:
                plan.arm(fault, call)
                wrote = attempt(one.pwrite, data, 100)
                flushed = attempt(other.flush)
                must_fail = plan.flushes_failed
                forced = attempt(one.pwrite, data[:4096], 512 * KIB, nbd.CMD_FLAG_FUA)
                errors = [wrote, flushed, forced, attempt(one.trim, 4096, 768 * KIB)]
                errors += [attempt(one.pread, 10, 900 * KIB), attempt(other.flush)]
        assert set(errors) <= {0, fault}
        assert not (must_fail or flushed) or (forced and errors[-1] and server.returncode)
        assert any(errors) or server.returncode or plan.calls < call, f"call {call} was swallowed"
        after = volume.read()
        assert wrote or flushed or after[100 : 100 + len(data)] == data
        assert forced or after[512 * KIB : 516 * KIB] == data[:4096]
    assert call > 8


@pytest.mark.unsanitized
@KINDS
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("fault", [errno.EINTR, SHORT])
def test_interrupted_and_short_transfers_are_invisible(tmp, kind, way, fault):
    plan = Plan.at(tmp, sparse(tmp / "a", 0))
    plan.arm(fault, EVERY_OTHER)
    volume = Volume.format(tmp / "a", *kind, size=MIB)
    data = random.Random(1).randbytes(300 * KIB)
    with volume.connect(*WAYS[way], "--allow-discards", env=plan.env) as client:
        client.pwrite(data, 7, nbd.CMD_FLAG_FUA)
        client.trim(8192, 512 * KIB)
        assert client.pread(len(data), 7) == data
    assert plan.calls > 20 and volume.read()[7 : 7 + len(data)] == data


@pytest.mark.unsanitized
@KINDS
@pytest.mark.parametrize("fault", [errno.EIO, ALLOCATION])
@pytest.mark.parametrize("verb", ["format", "import", "export", "serve"])
def test_a_command_that_succeeds_despite_a_fault_did_its_work(tmp, kind, verb, fault, full):
    volume = Volume.format(tmp / "a", *kind, size=64 * KIB)
    data = random.Random(1).randbytes(64 * KIB)
    volume.write(data)
    options = {
        "format": ("--force", "--size", "64K", *kind, *QUICK_KDF),
        "import": ("--force", "--from", "-"),
        "export": ("--to", "-"),
        "serve": ("--run", 'nbdcopy "$uri" -'),
    }[verb]
    plan, failures = Plan.at(tmp, volume.path), 0
    nbdcrypt(verb, *volume.arguments, *options, input=data)
    plan.arm(fault, 0)
    nbdcrypt(verb, *volume.arguments, *options, input=data, env=plan.env)
    calls = range(1, plan.calls + 1)
    for call in calls if full else sorted({*calls[:: len(calls) // 4 + 1], *calls[-8::2]}):
        plan.arm(fault, call)
        data = data[::-1] if verb == "import" else data
        done = nbdcrypt(verb, *volume.arguments, *options, input=data, env=plan.env, status=None)
        failures += done.returncode != 0
        if done.returncode:
            assert (
                done.returncode in (3, 4, 1 if verb == "serve" else 4) and "error: " in done.err
            ), (call, done.err)
        elif verb == "format":
            assert len(volume.read()) == len(data)
        else:
            assert (volume.read() if verb == "import" else done.stdout) == data
    assert failures or (calls and (verb, fault) == ("export", errno.EIO))  # it reads again


@pytest.mark.parametrize("way", WAYS)
def test_a_full_disk_reaches_the_client_as_enospc(volume, way):
    limit = ("prlimit", f"--fsize={HEADER_BYTES + 6 * MIB}")
    with volume.connect(*WAYS[way], prefix=limit) as client:
        assert attempt(client.pwrite, bytes(MIB), 6 * MIB - 8192) == errno.ENOSPC
        client.pwrite(b"still works", 0, nbd.CMD_FLAG_FUA)
        assert client.pread(11, 0) == b"still works"


@pytest.mark.parametrize("way", WAYS)
def test_a_file_that_shrinks_gives_errors_and_never_noise(volume, way):
    with volume.serve(*WAYS[way], status=4) as server, connect(server.uri) as client:
        client.pwrite(b"kept", 0)
        os.truncate(volume.path, HEADER_BYTES + MIB)
        assert attempt(client.pwrite, bytes(4096), 8 * MIB - 4096) == errno.EIO
        assert attempt(client.pread, 8192, MIB - 4096) == errno.EIO
        os.truncate(volume.path, HEADER_BYTES + 7 * MIB)  # as a write that slipped through would
        for size in (1, 4096, MIB):
            assert attempt(client.pread, size, 3 * MIB) == errno.EIO
        assert attempt(client.pread, 8192, MIB - 4096) == errno.EIO
        assert attempt(client.flush) == errno.EIO
        assert client.pread(4, 0) == b"kept"
    assert "may not have reached" in server.err


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("size", [4096, MIB])
def test_no_write_lengthens_a_file_that_has_shrunk(volume, way, size):
    """The next server would read the hole as noise."""
    with volume.serve(*WAYS[way], status=4) as server, connect(server.uri) as client:
        client.pwrite(bytes(size), 0)
        os.truncate(volume.path, HEADER_BYTES + MIB)
        time.sleep(0.02)  # two ticks of the slowest clock
        for _ in range(3):
            assert attempt(client.pwrite, bytes(size), 6 * MIB) == errno.EIO
    assert volume.path.stat().st_size == HEADER_BYTES + MIB


@KINDS
def test_kills_under_load_lose_no_flushed_write(tmp, kind, full):
    volume = Volume.format(tmp / "a", *kind, size=MIB)
    volume.write(bytes(MIB))
    dice, stamp = random.Random(1), itertools.count(1)
    possible = [{0} for _ in range(256)]
    for _ in range(100 if full else 4):
        with volume.serve("--socket", tmp / "s", status=None) as server:
            child = child_of(server.pid)
            with connect(server.uri) as client, contextlib.suppress(nbd.Error):
                data = client.pread(MIB, 0)
                latest = [int.from_bytes(data[i : i + 8]) for i in range(0, MIB, 4096)]
                assert data == b"".join(value.to_bytes(8) * 512 for value in latest)
                assert all(value in values for value, values in zip(latest, possible, strict=True))
                victim = dice.choice([child, child, server.pid])
                killer = threading.Timer(dice.random() / 20, os.kill, (victim, signal.SIGKILL))
                for step in itertools.count():
                    if step == 11:  # after a flush of some writes, however slow the disk
                        killer.start()
                    if step % 10 == 0:
                        client.flush()
                        possible = [{value} for value in latest]
                    first, count, value = dice.randrange(200), dice.randint(1, 56), next(stamp)
                    for sector in range(first, first + count):
                        latest[sector] = value
                        possible[sector].add(value)
                    client.pwrite(value.to_bytes(8) * 512 * count, first * 4096)
            eventually(lambda pid=child: not is_running(pid))
    assert next(stamp) > 10


@pytest.mark.unsanitized
@KINDS
def test_a_ring_that_takes_half_of_its_transfers_is_given_up(tmp, kind):
    volume = Volume.format(tmp / "a", *kind, size=4 * MIB)
    need_direct_rings(volume)
    plan = Plan.at(tmp, volume.path)
    plan.arm(HALF_SUBMITTED, 0)
    data = random.Random(1).randbytes(4 * MIB)
    with volume.connect("--direct", env=plan.env) as client:
        client.pwrite(data, 0)
        assert client.pread(4 * MIB, 0) == data
    assert plan.calls > 0 and volume.read() == data


@pytest.mark.unsanitized
@KINDS
def test_a_bad_block_fails_only_the_reads_that_ask_for_it(tmp, kind, full):
    volume = Volume.format(tmp / "a", *kind, size=12 * MIB)
    need_direct_rings(volume)
    dice = random.Random(1)
    volume.write(data := dice.randbytes(12 * MIB))
    plan = Plan.at(tmp, volume.path)
    for size in (16 * KIB, 128 * KIB, 388 * KIB) * (20 if full else 1):
        with volume.connect("--direct", env=plan.env) as client:
            plan.bad_offset = volume.path.stat().st_size - dice.randrange(1, 900) * 4096
            plan.arm(BAD_BLOCK, 0)
            backwards = range(8 * MIB, 12 * MIB, 4096)[::-1]  # so that nothing is read ahead
            unreadable = [at for at in backwards if attempt(client.pread, 4096, at)]
            assert unreadable and (kind or len(unreadable) == 1)
            for at in range(0, 12 * MIB - size, size):
                if any(at <= bad < at + size for bad in unreadable):
                    assert attempt(client.pread, size, at) == errno.EIO
                else:
                    assert client.pread(size, at) == data[at : at + size]


@pytest.mark.unsanitized
@pytest.mark.parametrize("size", [4096, 256 * KIB])
def test_what_is_read_ahead_during_a_write_is_not_used(tmp, volume, size):
    need_direct_rings(volume)
    plan, data = Plan.at(tmp, volume.path), random.Random(1).randbytes(size)
    with volume.connect("--direct", env=plan.env) as client:
        plan.arm(HELD, 0)
        client.aio_pwrite(data, 6 * MIB)
        while plan.calls == 0:
            client.poll(10)
        client.pread(6 * MIB, 0)
        client.pread(4096, 6 * MIB + size)  # which waits for what was read ahead
        plan.fault = 0
        while client.aio_in_flight():
            client.poll(-1)
        assert client.pread(size, 6 * MIB) == data


@pytest.mark.unsanitized
@pytest.mark.skipif(os.geteuid() != 0, reason="needs root to look into the server")
def test_a_durable_write_whose_flush_fails_is_remembered_for_a_restart(tmp, volume):
    plan = Plan.at(tmp, volume.path)
    with volume.serve(env=plan.env, status=4) as server, connect(server.uri) as client:
        plan.arm(errno.EIO, 2)
        assert attempt(client.pwrite, bytes(4096), 0, nbd.CMD_FLAG_FUA) == errno.EIO
        assert plan.flushes_failed == 1
        with open(f"/proc/{child_of(server.pid)}/fd/{CARRYOVER_FD}", "rb") as carryover:
            assert int.from_bytes(carryover.read(4), sys.byteorder) == errno.EIO


@pytest.mark.unsanitized  # the plugin's dd would inherit the sanitizer
@pytest.mark.parametrize("alone", [False, True], ids=["command", "filter"])
def test_storage_that_cannot_flush_is_warned_of(tmp, volume, alone):
    read = f"dd if={volume.path} skip=$4 count=$3 iflag=skip_bytes,count_bytes"
    plugin = ("eval", f"get_size=stat -c %s {volume.path}", f"pread={read}", "pwrite=cat >&-")
    if alone:
        key, client = f"key-file={volume.key_file}", ("--run", 'nbdinfo --size "$uri"')
        said = run("nbdkit", "-U", "-", "--filter", FILTER, *plugin, key, *client).err
    else:
        with nbdkit(tmp, *plugin) as address:
            serve = ("serve", address, "--key-file", volume.key_file, "--run", "true")
            assert "cannot flush" not in nbdcrypt(*serve, "--readonly").err
            said = nbdcrypt(*serve).err
    assert said.count("cannot flush") == 1


def test_a_new_server_waits_for_the_last_one_to_finish(tmp, volume):
    arguments = ("--socket", tmp / "s")
    with volume.serve(*arguments, status=None) as old, connect(old.uri) as client:
        client.pwrite(b"unflushed", 0)
        orphan = child_of(old.pid)
        os.kill(orphan, signal.SIGSTOP)
        try:
            nbdcrypt("serve", *volume.arguments, status=5)
            old.kill()
            old.wait()
            command = (NBDCRYPT, "serve", *volume.arguments, *arguments, "--run", "true")
            new = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
            assert "waiting for the last server" in new.stderr.readline()
        finally:
            os.kill(orphan, signal.SIGCONT)
        assert new.communicate(timeout=60) and new.returncode == 0
    assert volume.read()[:9] == b"unflushed"
