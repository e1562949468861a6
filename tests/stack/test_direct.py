"""What direct I/O asks of the disk, and when."""

import contextlib
import os
import random
import subprocess
import time
from pathlib import Path

import nbd
import pytest
from stack.helpers import (
    PLUGIN,
    child_of,
    eventually,
    loop_device,
    nbdkit,
    need_direct_rings,
    sparse,
)
from support import BUILD, KIB, MIB, Volume, connect, run, tool

SIZE = 64 * MIB
CHUNK = 256 * KIB  # the least that is read ahead; a filesystem may read less for itself
ROOT_ONLY = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")


@pytest.fixture
def full_volume(tmp):
    volume = Volume.format(tmp / "a", size=SIZE)
    need_direct_rings(volume)
    volume.write(bytes(SIZE))
    return volume


def surplus(server, client, size, offsets):
    """How much more the disk is asked for than these reads ask."""

    def read_bytes():
        counts = Path(f"/proc/{child_of(server.pid)}/io").read_text()
        return int(counts.partition("read_bytes:")[2].split()[0])

    before = read_bytes()
    for offset in offsets:
        client.pread(size, offset)
    return read_bytes() - before - size * len(offsets)


@ROOT_ONLY
def test_only_a_stream_is_read_ahead(full_volume):
    dice = random.Random(1)
    with full_volume.serve("--direct") as server, connect(server.uri) as client:
        surplus(server, client, MIB, [0] * 16)  # each worker's code is paged in
        for size in (4 * KIB, 128 * KIB, MIB):
            places = range(0, SIZE, size)
            assert surplus(server, client, size, dice.sample(places, 32)) < CHUNK
            assert surplus(server, client, size, places[::4][:1500]) < CHUNK
        for size in (16 * KIB, 128 * KIB, MIB):
            stream = range(0, 16 * MIB, size)
            # A pause ends a stream, and a busy machine may make one.
            eventually(lambda s=size, o=stream: CHUNK <= surplus(server, client, s, o) <= 2 * MIB)
            surplus(server, client, 4096, range(SIZE - 4096, SIZE // 2, -8 * MIB))


def test_a_change_from_outside_is_seen_after_a_second(tmp, volume):
    """As when keys are changed in a header that the plugin serves."""
    need_direct_rings(volume)
    image = sparse(tmp / "a", SIZE)
    with nbdkit(tmp, PLUGIN, image, "direct=true") as uri, connect(uri) as client:
        client.pread(MIB, 0)
        with image.open("r+b") as file:
            file.write(b"x" * MIB)
        for _ in range(4):
            time.sleep(0.3)
            client.pread(4096, SIZE // 2)
        assert client.pread(MIB, 0) == b"x" * MIB


@ROOT_ONLY
def test_a_ring_that_gets_no_thread_fails_no_write(tmp, volume):
    """Linux leaves a write into a hole to a thread, and the limit on those does not bind root."""
    need_direct_rings(volume)
    image = sparse(tmp / "a", SIZE)
    limited = ("setpriv", "--ruid=54321", "--bounding-set=-sys_resource,-sys_admin")
    run(*limited, BUILD / "tests/stack/overlap", image, "threadless")
    assert image.read_bytes()[: MIB + 1] == b"\1" * MIB + b"\0"


@contextlib.contextmanager
def slow_filesystem(tmp):
    file, place = sparse(tmp / "paced", 0), tmp / "mounted"
    place.mkdir()
    with contextlib.ExitStack() as stack:
        command = (BUILD / "bench/paced/paced-disk", file, str(SIZE), "40")
        disk = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))
        stack.callback(disk.terminate)
        if not disk.stdout.readline():
            pytest.skip("needs FUSE")
        device = stack.enter_context(loop_device(file, "--direct-io=on"))
        run(tool("mkfs.ext4"), "-q", "-O", "^has_journal", "-E", "nodiscard", device)
        run("mount", "-o", "noatime", device, place)
        stack.callback(run, "umount", place)
        yield place


@ROOT_ONLY
def test_writes_that_sleep_hold_up_no_read(tmp):
    with slow_filesystem(tmp) as place:
        volume = Volume.format(place / "a", size=12 * MIB)
        need_direct_rings(volume)
        volume.write(bytes(12 * MIB))
        with (
            volume.serve("--direct") as server,
            connect(server.uri) as client,
            connect(server.uri) as other,
        ):
            run(tool("fsfreeze"), "--freeze", place)
            try:
                for offset in range(0, 8 * MIB, MIB):
                    client.pread(MIB, offset)
                for worker in range(8):
                    client.aio_pwrite(bytes(4096), 11 * MIB + worker * 8192)
                read = other.aio_pread(nbd.Buffer(MIB), 8 * MIB)
                eventually(lambda: other.poll(20) and other.aio_command_completed(read))
            finally:
                run(tool("fsfreeze"), "--unfreeze", place)
            while client.aio_in_flight():
                client.poll(-1)


SECOND_WRITES = {
    "none": (),
    "next": ("waits", MIB, MIB),
    "small": ("waits", MIB, 4096),
    "beyond a gap": ("waits", 9 * MIB, MIB),
    "far away": ("overtakes", 32 * MIB, MIB),
}


@pytest.mark.parametrize("case", SECOND_WRITES)
def test_large_writes_overlap_their_making_and_keep_their_order(tmp, volume, case):
    need_direct_rings(volume)
    run(BUILD / "tests/stack/overlap", sparse(tmp / "a", 64 * MIB), *SECOND_WRITES[case])
