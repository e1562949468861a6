"""Linux mounts what format --from made, and extract reads what Linux wrote."""

import contextlib
import os
import random
from pathlib import Path

import pytest
from files.trees import describe, extract, plant
from support import GIB, MIB, NBDCRYPT, QUICK_KDF, Volume, nbdcrypt, run, tool

pytestmark = [
    pytest.mark.full,
    pytest.mark.skipif(
        not (os.access("/dev/loop-control", os.W_OK) and Path("/dev/fuse").exists()),
        reason="needs root, FUSE and the loop driver",
    ),
]


@pytest.fixture(autouse=True)
def registry(tmp, monkeypatch):
    monkeypatch.setenv("NBDCRYPT_RUNTIME_DIR", str(tmp / "run"))


@contextlib.contextmanager
def mounted(volume):
    point = volume.path.with_name("mnt")
    nbdcrypt("mount", *volume.arguments, point, "--route", "loop")
    try:
        yield point
    finally:
        nbdcrypt("close", point)


def add_far_file(path):
    with path.open("wb") as file:
        for place in (0, 2 * GIB - 5, 4 * GIB - 5, 5 * GIB + 1):
            file.seek(place)
            file.write(b"at %d" % place)


@pytest.mark.parametrize("kind", ["ext2", "ext4"])
def test_linux_mounts_what_was_built_in_memory(tmp, kind):
    tree = plant(tmp / "tree")
    add_far_file(tree / "far")
    volume = Volume.format(tmp / "disk.img", size=64 * MIB)
    hidden = (
        "unshare",
        "--mount",
        "sh",
        "-ec",
        'mount -t tmpfs none /dev; : >/dev/null; "$@"',
        "-",
    )
    options = ("--force", "--size=300M", "--from", tree, "--filesystem", kind, *QUICK_KDF)
    run(*hidden, NBDCRYPT, "format", *volume.arguments, *options)
    with mounted(volume) as point:
        found = describe(point)
        (point / "new").write_bytes(bytes(200 * MIB))
    del found["lost+found"]
    assert found == describe(tree)
    nbdcrypt("check", *volume.arguments)


@pytest.mark.parametrize("options", ["-t ext4 -O inline_data,large_dir", "-t ext3"])
def test_extract_reads_what_linux_wrote(tmp, options):
    volume, dice = Volume.format(tmp / "disk.img", size=6 * GIB), random.Random(1)
    device = nbdcrypt("open", *volume.arguments, "--name", f"t{os.getpid()}").out
    run(tool("mke2fs"), "-q", *options.split(), device.strip())
    nbdcrypt("close", device.strip())
    with mounted(volume) as point:
        top = plant(point / "tree")
        add_far_file(top / "far")
        for size in range(200):
            (top / f"a/b/c/{size}").write_bytes(dice.randbytes(size))
            (top / f"a/b/link{size}").symlink_to("t" * (size + 1))
        for count in range(8):
            (top / f"few{count}").mkdir()
            for number in range(count):
                (top / f"few{count}/name{number}").touch()
        (top / "large").mkdir()
        for number in range(30000):
            (top / f"large/{number:0100}").touch()
        for number in range(0, 30000, 3):
            (top / f"large/{number:0100}").unlink()
        with (top / "scattered").open("wb") as file:
            for number in range(3000):
                file.seek(number * 8192)
                file.write(dice.randbytes(10))
        with (top / "reserved").open("wb") as file:
            os.posix_fallocate(file.fileno(), 0, 4 * MIB)
            os.pwrite(file.fileno(), b"middle", 2 * MIB)
        if "ext4" in options:
            block = dice.randbytes(MIB)
            with (point / "dense").open("wb") as file:
                file.writelines(b"%8d" % number + block[8:] for number in range(4100))
        written = describe(top)
    extract(volume, "tree", tmp / "out")
    assert describe(tmp / "out") == written
    if "ext4" in options:
        extract(volume, "dense", tmp / "dense", timeout=900)
        with (tmp / "dense").open("rb") as file:
            assert all(file.read(MIB) == b"%8d" % number + block[8:] for number in range(4100))
            assert not file.read()
