"""Random requests from several connections, against a model in memory."""

import itertools
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import nbd
import pytest
from stack.helpers import CIPHERS, ENGINES, PLUGIN, nbdkit, need_direct_rings, sparse
from support import KIB, MIB, Volume, connect

CLIENTS = 3
# Each client owns one region, and no region ends on a sector, so neighbours share sectors.
REGION_BYTES = 300 * KIB + 777


def exercise(uri, model, start, sector_bytes, authenticated, dice, steps):
    with connect(uri) as writer, connect(uri) as reader:
        for _ in range(steps):
            size = dice.randint(1, dice.choice([20, 9000, 9000, 200 * KIB]))
            offset = start + dice.randint(0, REGION_BYTES - size)
            end = offset + size
            flags = nbd.CMD_FLAG_FUA if dice.random() < 0.02 else 0
            action = dice.choices(["read", "write", "zero", "trim", "flush"], [30, 30, 8, 4, 1])[0]
            if action == "read":
                assert reader.pread(size, offset) == model[offset:end]
            elif action == "write":
                model[offset:end] = data = dice.randbytes(size)
                writer.pwrite(data, offset, flags)
            elif action == "zero":
                model[offset:end] = bytes(size)
                writer.zero(size, offset, flags)
            elif action == "flush":
                reader.flush()
            else:
                writer.trim(size, offset, flags)
                first, last = offset + -offset % sector_bytes, end - end % sector_bytes
                if first < last:
                    size = last - first
                    model[first:last] = bytes(size) if authenticated else reader.pread(size, first)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("cipher", CIPHERS)
def test_model(tmp, cipher, engine, full):
    dice = random.Random(f"{cipher} {engine}")
    sector_bytes = dice.choice([512, 1024, 2048, 4096, 4096])
    shape = ("--cipher", cipher, "--sector-size", sector_bytes)
    volume = Volume.format(tmp / "a", *shape, size=CLIENTS * REGION_BYTES)
    model = bytearray(volume.read())
    authenticated = not any(model)
    options = ("--engine", engine, "--allow-discards", *dice.choice([(), (), ("--direct",)]))
    with volume.serve(*options) as server, ThreadPoolExecutor(CLIENTS) as pool:
        runs = [
            pool.submit(
                exercise,
                *(server.uri, model, index * REGION_BYTES, sector_bytes, authenticated),
                *(random.Random(dice.random()), 5000 if full else 100),
            )
            for index in range(CLIENTS)
        ]
        for each in runs:
            each.result()
    assert volume.read() == model


STREAM_BYTES = 10 * MIB  # reading ahead begins after 4 MiB
STREAMED = pytest.mark.parametrize(
    "shape",
    [(), ("--sector-size", 512), ("--authenticated",)],
    ids=["plain", "small-sectors", "authenticated"],
)


@STREAMED
def test_a_stream_sees_every_change_just_ahead_of_it(tmp, shape, full):
    dice = random.Random(str(shape))
    volume = Volume.format(tmp / "a", *shape, size=STREAM_BYTES)
    need_direct_rings(volume)
    volume.write(model := bytearray(dice.randbytes(STREAM_BYTES)))
    with (
        volume.serve("--direct", "--allow-discards") as server,
        connect(server.uri) as reader,
        connect(server.uri) as writer,
    ):
        for largest in (100 * KIB, 1500 * KIB) * (50 if full else 1):
            at = 0
            while at < STREAM_BYTES:
                size = min(dice.randint(1, largest), STREAM_BYTES - at)
                assert reader.pread(size, at) == model[at : at + size]
                at += size
                size = dice.choice([dice.randint(1, 9000), 128 * KIB, 600 * KIB])
                start = min(at + dice.randrange(MIB), STREAM_BYTES - size)
                start -= start % dice.choice([1, 4096])
                model[start : start + size] = data = dice.choice([dice.randbytes, bytes])(size)
                if any(data):
                    writer.pwrite(data, start, nbd.CMD_FLAG_FUA * (dice.random() < 0.1))
                else:
                    writer.zero(size, start)
    assert volume.read() == model


def test_a_stream_sees_a_discard_just_ahead_of_it(tmp):
    volume = Volume.format(tmp / "a", size=STREAM_BYTES)
    need_direct_rings(volume)
    volume.write(bytes(STREAM_BYTES))
    with volume.connect("--direct", "--allow-discards") as client:
        client.pread(8 * MIB, 0)
        client.trim(4096, 8 * MIB)
        seen = client.pread(4096, 8 * MIB)
    assert seen == volume.read()[8 * MIB :][:4096]


@STREAMED
def test_streams_never_see_less_than_was_acknowledged(tmp, shape, full):
    """Writers race with the reading ahead. Each stamps its own blocks with rising numbers."""
    block, writers = 128 * KIB, 2
    volume = Volume.format(tmp / "a", *shape, size=STREAM_BYTES)
    need_direct_rings(volume)
    volume.write(bytes(STREAM_BYTES))
    acknowledged = [0] * (STREAM_BYTES // block)
    head, done = 0, threading.Event()

    def write(client, number):
        dice = random.Random(number)
        for stamp in itertools.takewhile(lambda _: not done.is_set(), itertools.count(1)):
            index = ((head + dice.randint(1, 12)) // writers * writers + number) % len(acknowledged)
            client.pwrite(stamp.to_bytes(8) * (dice.choice([4096, block]) // 8), index * block)
            acknowledged[index] = stamp

    def stream(client, count):
        nonlocal head
        for _ in range(100 if full else 3):
            for head in range(0, len(acknowledged), count):
                least = acknowledged[head : head + count]
                data = client.pread(count * block, head * block)
                for index, stamp in enumerate(least):
                    assert int.from_bytes(data[index * block :][:8]) >= stamp

    def connected(work, number):
        with connect(server.uri) as client:
            work(client, number)

    with volume.serve("--direct") as server, ThreadPoolExecutor(writers) as pool:
        runs = [pool.submit(connected, write, number) for number in range(writers)]
        try:
            connected(stream, 1)
            connected(stream, 4)
        finally:
            done.set()
        for each in runs:
            each.result()
    assert any(acknowledged)


@pytest.mark.parametrize("size", [128 * KIB, MIB, 3 * MIB + 4096])
def test_deep_queues_share_few_buffers(tmp, size):
    count = 16 * MIB // size
    volume = Volume.format(tmp / "a", size=count * size)
    need_direct_rings(volume)
    parts = [random.Random(index).randbytes(4096) * (size // 4096) for index in range(count)]
    buffers = [nbd.Buffer(size) for _ in parts]
    with volume.connect("--direct") as client:
        for begin, sources in ((client.aio_pwrite, parts), (client.aio_pread, buffers)):
            cookies = [begin(source, index * size) for index, source in enumerate(sources)]
            while client.aio_in_flight():
                client.poll(-1)
            assert all(map(client.aio_command_completed, cookies))
    assert [buffer.to_bytearray() for buffer in buffers] == parts


def test_a_ring_takes_the_place_of_one_that_has_ended(tmp, capfd):
    """The writes' workers make their rings late, when the reader's have come and gone."""
    image, data = sparse(tmp / "image", 9 * 4096), random.Random(1).randbytes(4096)
    arguments = ("--filter=delay", PLUGIN, image, "engine=io_uring", "delay-write=500ms")
    with nbdkit(tmp, *arguments) as uri, connect(uri) as writer:
        for sector in range(1, 9):
            writer.aio_pwrite(data, sector * 4096)
        with connect(uri) as reader:
            assert all(reader.pread(4096, 0) == bytes(4096) for _ in range(16))
        while writer.aio_in_flight():
            writer.poll(-1)
    assert image.read_bytes() == bytes(4096) + 8 * data
    assert "Sanitizer" not in capfd.readouterr().err
