"""What direct I/O asks of the disk, and when."""

import os
import random
import time
from pathlib import Path

import pytest
from stack.helpers import PLUGIN, child_of, eventually, nbdkit, need_direct_rings, sparse
from support import BUILD, KIB, MIB, Volume, connect, run

SIZE = 64 * MIB
CHUNK = 256 * KIB  # the least that is read ahead; a filesystem may read less for itself
ROOT_ONLY = pytest.mark.skipif(os.geteuid() != 0, reason="only root can look into a server")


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


def test_a_change_from_outside_is_seen_after_a_pause(tmp):
    """As when keys are changed in a header that the plugin serves."""
    image = sparse(tmp / "a", MIB)
    with nbdkit(tmp, PLUGIN, image, "direct=true") as uri, connect(uri) as client:
        client.pread(MIB, 0)
        image.write_bytes(b"x" * MIB)
        time.sleep(1.1)
        assert client.pread(MIB, 0) == b"x" * MIB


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
