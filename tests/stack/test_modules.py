"""The filter and the plugin under nbdkit alone, and what they do with its memory."""

import random
import socket
from pathlib import Path

import nbd
import pytest
from stack.helpers import (
    ENGINES,
    FILTER,
    PLUGIN,
    background,
    child_of,
    eventually,
    nbdkit,
    sparse,
    untouched,
)
from support import KIB, MIB, PASSPHRASE, Volume, connect, nbdcrypt, run

CRYPT = f"--filter={FILTER}"


@pytest.mark.parametrize("direct", ["false", "true"])
@pytest.mark.parametrize("engine", ["auto", *ENGINES])
def test_the_plugin_serves_any_range(tmp, engine, direct):
    dice, model = random.Random(1), bytearray(12 * MIB)
    image = sparse(tmp / "a", len(model))
    with nbdkit(tmp, PLUGIN, image, f"engine={engine}", f"direct={direct}") as uri:
        with connect(uri) as client:
            for size in (1, 511, 4096, 70000, MIB, 5 * MIB + 3) * 2:
                offset = dice.randrange(6 * MIB) & dice.choice([-1, -4096])
                model[offset : offset + size] = data = dice.randbytes(size)
                client.pwrite(data, offset, dice.choice([0, nbd.CMD_FLAG_FUA]))
                assert client.pread(size + 9, offset) == model[offset : offset + size + 9]
            client.trim(MIB, MIB, nbd.CMD_FLAG_FUA)
            model[MIB : 2 * MIB] = bytes(MIB)
    assert image.read_bytes() == model


@pytest.mark.parametrize("module", [FILTER, PLUGIN], ids=["filter", "plugin"])
def test_a_module_has_no_thread_local_storage(module):
    """glibc frees it from another thread, which ThreadSanitizer now and then calls a race."""
    segments = run("readelf", "--program-headers", "--wide", module).out.split()
    assert "LOAD" in segments and "TLS" not in segments


@pytest.mark.parametrize("module", [FILTER, PLUGIN], ids=["filter", "plugin"])
def test_a_module_is_never_unmapped(module):
    """A thread that is still ending would crash in it, now and then, as nbdkit exits."""
    assert "NODELETE" in run("readelf", "--dynamic", module).out.split()


def test_the_plugin_locks(volume, tmp):
    with nbdkit(tmp, PLUGIN, volume.path) as uri, connect(uri):
        assert "in use by nbdkit" in nbdcrypt("serve", *volume.arguments, status=5).err
        assert "in use" in run("nbdkit", "-U", "-", PLUGIN, volume.path, status=1).err


@pytest.mark.parametrize("kind", [(), ("--authenticated",)])
@pytest.mark.parametrize("plugin", [[PLUGIN], ["file"], ["--filter=noparallel", "file"]])
def test_the_filter_works_over_any_plugin(tmp, plugin, kind):
    volume = Volume.format(tmp / "a", *kind)
    arguments = (CRYPT, *plugin, volume.path, f"key-file={volume.key_file}")
    with nbdkit(tmp, *arguments) as uri, connect(uri) as one, connect(uri) as other:
        one.pwrite(b"shared", 4093)
        assert other.pread(6, 4093) == b"shared"
    assert volume.read()[4093:4099] == b"shared"
    with untouched(volume.path), nbdkit(tmp, "-r", *arguments) as uri, connect(uri) as client:
        assert client.is_read_only() and client.pread(6, 4093) == b"shared"


def test_the_filter_takes_its_key_in_the_usual_ways(tmp):
    volume = Volume.format(tmp / "a", "--header", tmp / "h")
    command = ("nbdkit", "-U", "-", CRYPT, PLUGIN, volume.path, f"header={tmp}/h")
    ask = ("--run", 'nbdinfo --can write "$uri" && nbdinfo --can trim "$uri"')
    (tmp / "line").write_bytes(PASSPHRASE + b"\n")
    run(*command, f"passphrase=+{tmp}/line", "allow-discards=true", *ask)
    run(*command, "key-file=-", "key-slot=0", *ask, input=PASSPHRASE, status=2)
    assert "needs a key" in run(*command, status=1).err
    assert "visible" in run(*command, "passphrase=horse", status=1).err
    assert "(LF)" in run(*command, "-f", f"key-file={tmp}/line", status=1).err


def test_plaintext_is_not_served_over_tcp(volume, tmp):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    command = ("nbdkit", "-f", "-i", "127.0.0.1", "-p", port, "-P", tmp / "pid", CRYPT, PLUGIN)
    key = f"key-file={volume.key_file}"
    with background(*command, volume.path, key, ready=(tmp / "pid").exists):
        with pytest.raises(nbd.Error, match="handshake"), connect(f"nbd://127.0.0.1:{port}"):
            pass


def resident_bytes(pid):
    return int(Path(f"/proc/{pid}/status").read_text().split("VmRSS:")[1].split()[0]) * KIB


@pytest.mark.unsanitized
def test_the_memory_of_large_requests_is_given_back(tmp):
    volume = Volume.format(tmp / "a", size=64 * MIB)
    data = random.Random(1).randbytes(MIB + 1) * 63
    with volume.serve() as server:
        pid = child_of(server.pid)
        limit = resident_bytes(pid) + 8 * MIB
        with connect(server.uri) as client:
            client.pwrite(data, 7)
            assert resident_bytes(pid) < limit
            assert client.pread(len(data), 7) == data
            # Until the worker that sent it has had another turn.
            eventually(lambda: client.pread(1, 0) and resident_bytes(pid) < limit)
        for _ in range(2):
            with connect(server.uri) as client:
                assert client.pread(16 * MIB, 7) == data[: 16 * MIB]
            eventually(lambda: resident_bytes(pid) < limit)


def test_giving_memory_back_spares_requests_under_way(tmp):
    volume = Volume.format(tmp / "a", size=24 * MIB)
    half = 12 * MIB
    data = random.Random(1).randbytes(half)
    with volume.connect() as client:
        client.pwrite(data, 0)
        reads = []
        for size in [half, half - 4097, 9 * MIB + 1, 5000, 1] * 3:
            reads.append((nbd.Buffer(size), size))
            client.aio_pread(reads[-1][0], 0)
            client.aio_pwrite(nbd.Buffer.from_bytearray(bytearray(data[:size])), half)
        while client.aio_in_flight():
            client.poll(-1)
        assert all(buffer.to_bytearray() == data[:size] for buffer, size in reads)
    assert volume.read() == data * 2
