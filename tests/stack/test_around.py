"""What lies around a volume: a partition table for any sector size, or a wrapping."""

import random
import re
import struct
import subprocess

import pytest
from stack.helpers import eventually, loop_device, nbdkit, sparse
from stack.layered import PACKERS, follow, packed, partitioned
from support import MIB, Volume, nbdcrypt, run, tool

DATA = random.Random(1).randbytes(MIB)
VOLUME_BYTES = 17 * MIB


@pytest.fixture(scope="module")
def inner(tmp_path_factory):
    volume = Volume.format(tmp_path_factory.mktemp("inner") / "inner.img", size=MIB)
    volume.write(DATA)
    return volume


def disk_with(inner, path, table, sector_bytes):
    first = MIB if sector_bytes == 4096 else 2 * MIB  # or, 8 times as far, it falls on the second
    parts = [(first, MIB, b""), (8 * MIB, VOLUME_BYTES, inner.path.read_bytes())]
    return partitioned(path, table, sector_bytes, *parts, size=26 * MIB)


def second(image, inner):
    return Volume(image, inner.key_file, ("--partition", 2))


@pytest.mark.parametrize(
    ("table", "made_for", "seen_with"),
    [("gpt", 4096, 512), ("gpt", 512, 4096), ("dos", 4096, 512), ("dos", 512, 4096)],
)
def test_a_table_for_another_sector_size(inner, tmp, table, made_for, seen_with):
    image = disk_with(inner, tmp / "disk", table, made_for)
    said = nbdcrypt("info", image, status=4).err
    assert "add --partition 2 for a LUKS volume" in said
    assert second(image, inner).read() == DATA
    with nbdkit(tmp, "file", image) as uri:
        assert second(uri, inner).read() == DATA
    before = image.read_bytes()
    with loop_device(image, "--sector-size", seen_with) as device:
        second(device, inner).write(DATA[::-1])
    assert second(image, inner).read() == DATA[::-1]
    after = image.read_bytes()
    assert after[: 24 * MIB] == before[: 24 * MIB] and after[25 * MIB :] == before[25 * MIB :]


def test_a_gpt_is_found_by_its_backup_and_formatted_in(inner, tmp):
    image = partitioned(tmp / "disk", "gpt", 2048, (MIB, VOLUME_BYTES, b""))
    with image.open("r+b") as file:
        file.seek(2048)
        file.write(bytes(2048))
    Volume.format(image, "--partition", 1, size=None)
    assert image.read_bytes().find(b"LUKS") == MIB


def test_a_raid_member_is_to_be_named_read_only(tmp):
    superblock = struct.pack("<II136xQ", 0xA92B4EFC, 1, 8)  # of version 1.2, in its sector 8
    (tmp / "member").write_bytes((bytes(4096) + superblock).ljust(2 * MIB, b"\0"))
    said = nbdcrypt("info", tmp / "member", status=4).err
    assert "then name /dev/md/found, with --readonly" in said


def test_plain_mode_spares_a_header_in_a_foreign_table(inner, tmp):
    image = disk_with(inner, tmp / "disk", "gpt", 4096)
    (tmp / "raw").write_bytes(DATA[:32])
    said = nbdcrypt(
        "serve", image, "--type", "plain", "-d", tmp / "raw", "--run=true", status=1
    ).err
    assert "overwrite the header in its partition 2" in said


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        ("qcow2", "a qcow2 image"),
        ("gzip", PACKERS["gzip"]),
        *(pytest.param(*it, marks=pytest.mark.full) for it in PACKERS.items() if it[0] != "gzip"),
        *(
            pytest.param(kind, f"a {name} image", marks=pytest.mark.full)
            for kind, name in {"vmdk": "VMDK", "vdi": "VDI", "vpc": "VHD", "vhdx": "VHDX"}.items()
        ),
    ],
)
def test_the_way_out_of_a_wrapping(inner, tmp, kind, name):
    image, key = tmp / "it's a, disk", tmp / "key"
    key.write_bytes(inner.key_file.read_bytes())
    if kind in PACKERS:
        image.write_bytes(packed(kind, inner.path))
    else:
        run("qemu-img", "convert", "-f", "raw", "-O", kind, inner.path, image)
    assert f"it is {name}" in nbdcrypt("info", image, "--partition", 1, status=4).err
    said = nbdcrypt("info", image, status=4).err
    assert f"it is {name}" in said
    assert follow(said, key, "nbdcrypt export {} -d key --to -").stdout[:MIB] == DATA
    (tmp / "raw").write_bytes(DATA[:32])
    headless = nbdcrypt("export", image, "--type", "plain", "-d", tmp / "raw", "--to", "/dev/null")
    assert f"seems to be {name}" in headless.err
    if kind in PACKERS:
        return
    command, address = re.search(r"running: (.*); then name '(.*)'", said).groups()
    with subprocess.Popen(["sh", "-c", f"exec {command}"], cwd=tmp) as server:
        try:
            eventually(lambda: nbdcrypt("info", address, cwd=tmp, status=None).returncode == 0)
            assert nbdcrypt("export", address, "-d", key, "--to", "-", cwd=tmp).stdout[:MIB] == DATA
        finally:
            server.terminate()
    with nbdkit(tmp, "file", image) as uri:
        assert "copy it to a FILE" in nbdcrypt("info", uri, status=4).err


@pytest.mark.full
def test_the_way_out_of_qemus_own_encryption(tmp):
    key, image = tmp / "KEY_FILE", tmp / "a,b.qcow2"
    key.write_text("secret")
    (tmp / "plain").write_bytes(DATA + bytes(MIB))
    run(
        *("qemu-img", "convert", "--object", f"secret,id=s,file={key}", "-O", "qcow2", "-o"),
        *("encrypt.format=luks,encrypt.key-secret=s,encrypt.iter-time=10", tmp / "plain", image),
    )
    said = nbdcrypt("info", image, status=4).err
    assert "a qcow2 image with qemu's own encryption" in said
    assert follow(said, key, "nbdcrypt export {} -d KEY_FILE --to -").stdout == DATA + bytes(MIB)


def test_a_table_without_a_volume(tmp):
    run(tool("sfdisk"), sparse(tmp / "disk", 4 * MIB), input=b",\n")
    assert "--partition NUMBER" in nbdcrypt("info", tmp / "disk", status=4).err
