"""Real NBD clients against a served volume."""

import json
import os
import random
from concurrent.futures import ThreadPoolExecutor

import nbd
import pytest
from stack.helpers import ENGINES, FIO_JOBS, HEADER_BYTES, child_of
from support import BUILD, KIB, MIB, TIB, Volume, connect, run


def stored(volume, offset, size):
    with open(volume.path, "rb") as file:
        return os.pread(file.fileno(), size, offset)


def test_what_is_advertised(volume):
    with volume.serve() as server:
        (export,) = json.loads(run("nbdinfo", "--json", server.uri).out)["exports"]
        extents = json.loads(run("nbdinfo", "--json", "--map", server.uri).out)
    assert (export["block_size_minimum"], export["block_size_preferred"]) == (1, 4096)
    assert export["can_multi_conn"] and export["can_fua"] and export["can_flush"]
    assert not export["can_trim"]
    assert [extent["type"] for extent in extents] == [0]


def test_nbdcopy_and_only_ciphertext_in_the_file(volume, tmp):
    data = b"plain as day    " * (MIB // 2)
    (tmp / "plain").write_bytes(data)
    with volume.serve() as server:
        run("nbdcopy", tmp / "plain", server.uri)
        assert run("nbdcopy", server.uri, "-").stdout == data
    assert b"plain as day" not in volume.path.read_bytes()
    assert len({stored(volume, HEADER_BYTES + i * 4096, 16) for i in range(2048)}) == 2048


def test_qemu_io(volume):
    steps = ["write -P 7 1 70000", "write -z 3 5000", "write -f -P 9 4095 2", "flush"]
    steps += ["read -P 7 1 2", "read -P 0 3 4092", "read -P 9 4095 2", "read -P 7 5003 64998"]
    with volume.serve() as server:
        done = run("qemu-io", "-f", "raw", *(f"-c{step}" for step in steps), server.uri)
    assert done.out.count("read ") == 4 and "failed" not in done.out


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("direct", [(), ("--direct",)])
def test_fio_verifies(tmp, engine, direct):
    with Volume.format(tmp / "a", size=32 * MIB).serve("--engine", engine, *direct) as server:
        job = ("fio", "--output", tmp / "out", "--output-format=json", FIO_JOBS / "verify.fio")
        run(*job, env={**os.environ, "uri": server.uri})
    (report,) = json.loads((tmp / "out").read_text())["jobs"]
    assert report["error"] == 0 and report["read"]["io_bytes"] > 30 * MIB


@pytest.mark.parametrize("kind", [(), ("--authenticated",), ("--sector-size", 512)])
def test_concurrent_writes_into_one_sector(tmp, kind):
    def hammer(index):
        with connect(server.uri) as client:
            for value in range(100):
                client.pwrite(bytes([value]) * 37, 4000 + index * 37)
                assert client.pread(37, 4000 + index * 37) == bytes([value]) * 37

    with Volume.format(tmp / "a", *kind).serve("--direct") as server, ThreadPoolExecutor(8) as pool:
        list(pool.map(hammer, range(8)))


def test_zeroes_are_encrypted_and_the_header_is_out_of_reach(volume):
    header = stored(volume, 0, HEADER_BYTES)
    with volume.connect("--allow-discards") as client:
        client.trim(8 * MIB, 0)
        client.zero(8 * MIB, 0)
        assert client.pread(8 * MIB, 0) == bytes(8 * MIB)
        for offset in (8 * MIB - 1, 2**63, 2**64 - 1):
            with pytest.raises(nbd.Error):
                client.pwrite(b"xx", offset)
    assert bytes(32) not in stored(volume, HEADER_BYTES, 8 * MIB)
    assert stored(volume, 0, HEADER_BYTES) == header
    assert volume.path.stat().st_size == HEADER_BYTES + 8 * MIB


def test_discards_cover_whole_sectors_only(volume):
    with volume.connect("--allow-discards") as client:
        client.pwrite(b"x" * 16 * KIB, 0)
        client.trim(12 * KIB - 2, 1)
        data = client.pread(16 * KIB, 0)
    assert data[: 4 * KIB] + data[8 * KIB :] == b"x" * 12 * KIB
    assert stored(volume, HEADER_BYTES + 4 * KIB, 4 * KIB) == bytes(4 * KIB)


def test_offsets_past_2_tib(tmp):
    volume = Volume.format(tmp / "a", size=3 * TIB)
    offsets = (0, 2**32, 2 * TIB - 4096, 2 * TIB, 3 * TIB - 4096)
    with volume.connect() as client:
        for offset in offsets:
            client.pwrite(b"same" * 1024, offset)
        client.pwrite(b"across", 2 * TIB - 3)
        assert client.pread(14, 2 * TIB - 7) == b"amesacrossesam"
        assert client.pread(4, offsets[-1]) == b"same"
    assert len({stored(volume, HEADER_BYTES + offset, 16) for offset in offsets}) == len(offsets)


def test_the_largest_request(tmp):
    data = random.Random(1).randbytes(MIB) * 64
    with Volume.format(tmp / "a", size=65 * MIB).connect() as client:
        client.pwrite(data, 1, nbd.CMD_FLAG_FUA)
        assert client.pread(len(data), 1) == data


@pytest.mark.parametrize("call", ["setup", "enter"])
def test_io_uring_denied(volume, call):
    deny = (BUILD / "tests/stack/deny-uring", call)
    with volume.serve("--engine", "io_uring", prefix=deny) as server, connect(server.uri) as client:
        client.pwrite(b"fallback", 9, nbd.CMD_FLAG_FUA)
        assert client.pread(8, 9) == b"fallback"
    assert "using pread" in server.err


@pytest.mark.parametrize("engine", ENGINES)
def test_the_engine_is_the_one_asked_for(volume, engine):
    if os.geteuid() != 0:
        pytest.skip("only root can look into a process that holds keys")
    with volume.serve("--engine", engine) as server, connect(server.uri) as client:
        client.pread(1, 0)
        files = run("ls", "-l", f"/proc/{child_of(server.pid)}/fd", status=None).out
    if "denied" in server.err:
        pytest.skip("io_uring is denied here")
    assert ("io_uring" in files) == (engine == "io_uring")


def test_direct_falls_back_with_a_message(volume):
    os.truncate(volume.path, volume.path.stat().st_size + 100)
    with volume.serve("--direct") as server, connect(server.uri) as client:
        client.pwrite(b"x", 8 * MIB - 1)
    assert "using the page cache" in server.err
