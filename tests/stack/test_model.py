"""Random requests from several connections, against a model in memory."""

import random
from concurrent.futures import ThreadPoolExecutor

import nbd
import pytest
from stack.helpers import CIPHERS, ENGINES, PLUGIN, nbdkit, sparse
from support import KIB, Volume, connect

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
