"""Room for the header and a size for the sectors, whatever the drive holds."""

import os
import re

import pytest
from convert.drives import TAG, plaintext
from luks import header
from luks.oracle import info, key_file, refused
from stack.helpers import loop_device, sparse
from support import MIB, PASSPHRASE, QUICK_KDF, Volume, nbdcrypt, run, tool

ROOM = 32 * MIB
ENCRYPT = ("encrypt", "--force", *QUICK_KDF)

# The command, the least size that it takes in MiB, and the largest sector that it mounts with.
FILESYSTEMS = {
    "ext4": (("mkfs.ext4", "-qF", "-b4096"), 8, 4096),
    "ext2": (("mkfs.ext2", "-qF", "-b1024"), 8, 1024),
    "vfat": (("mkfs.vfat",), 8, 512),
    "exfat": (("mkfs.exfat",), 8, 512),
    "f2fs": (("mkfs.f2fs", "-q"), 64, 4096),
    "btrfs": (("mkfs.btrfs", "-q", "--mixed"), 16, 4096),
    "xfs": (("mkfs.xfs", "-q", "-ssize=2048"), 300, 2048),
}


def filesystem(tmp, kind, *options, size=None):
    (program, *words), mib, _ = FILESYSTEMS[kind]
    path = sparse(tmp / f"{kind}.img", size or mib * MIB)
    run(tool(program), *words, *options, path)
    return Volume(path, key_file(tmp / "key", PASSPHRASE))


def partitioned(path, table, *lines):
    run(tool("sfdisk"), "-q", path, input="\n".join((f"label: {table}", *lines)).encode())


def in_partition(tmp, content, size):
    """A partition cannot grow, just as a disk cannot, and needs no root."""
    disk = sparse(tmp / "disk.img", size + 2 * MIB)
    partitioned(disk, "dos", f"2048,{size // 512}")
    run("dd", f"if={content.path}", f"of={disk}", "bs=1M", "seek=1", "conv=notrunc,sparse")
    return Volume(disk, content.key_file, ("--partition", 1))


@pytest.mark.parametrize("kind", FILESYSTEMS)
def test_each_filesystem_s_own_size_and_sector_size_are_known(tmp, kind):
    _, mib, sector = FILESYSTEMS[kind]
    content = filesystem(tmp, kind)
    disk = in_partition(tmp, content, (mib + 29) * MIB)
    said = nbdcrypt(*ENCRYPT, *disk.arguments, status=4).err
    assert (
        f"shrink that by 3 MiB, to at most {(mib - 3) * MIB} bytes" in said and "--header" in said
    )
    disk = in_partition(tmp, content, mib * MIB + ROOM)
    assert f"{sector}-byte sectors" in nbdcrypt("encrypt", *disk.arguments, status=1).err


def test_content_that_leaves_the_room_is_encrypted_and_its_neighbours_spared(tmp):
    content = filesystem(tmp, "vfat")
    data = content.path.read_bytes()
    size = len(data) + ROOM + 1536
    disk = in_partition(tmp, content, size)
    header.write_at(disk.path, MIB + len(data), plaintext(ROOM + 1536) + b"neighbour")
    table = header.read_at(disk.path, 0, MIB)
    nbdcrypt(*ENCRYPT, *disk.arguments)
    assert disk.read()[: len(data)] == data and TAG not in disk.path.read_bytes()
    assert header.read_at(disk.path, 0, MIB) == table
    assert header.read_at(disk.path, MIB + size, 9) == b"neighbour"
    nbdcrypt("decrypt", *disk.arguments, "--force", "--header", tmp / "header")
    assert header.read_at(disk.path, MIB, len(data)) == data
    assert header.read_at(disk.path, MIB + size, 9) == b"neighbour"


def test_unknown_content_on_a_disk_needs_a_detached_header(tmp):
    content = Volume(tmp / "raw", key_file(tmp / "key", PASSPHRASE))
    content.path.write_bytes(data := plaintext(33 * MIB))
    disk = in_partition(tmp, content, len(data))
    refused(disk, *ENCRYPT, status=4, saying="--header FILE, which moves nothing")
    disk.options += ("--header", tmp / "header")
    nbdcrypt(*ENCRYPT, *disk.arguments)
    assert disk.read() == data


def test_a_sector_size_that_the_content_cannot_mount_with_is_refused(tmp):
    volume = filesystem(tmp, "ext2")
    refused(volume, *ENCRYPT, "--sector-size", 4096, status=1, saying="needs 1024-byte sectors")
    nbdcrypt(*ENCRYPT, *volume.arguments)
    assert info(volume.path)["sector_size"] == 1024
    refused(volume, "reencrypt", "-q", "--sector-size", 2048, status=1, saying="needs 1024-byte")


@pytest.mark.parametrize("table", ["dos", "gpt"])
def test_a_partitioned_image_keeps_the_sectors_of_its_table(tmp, table):
    volume = Volume(sparse(tmp / "disk.img", 40 * MIB), key_file(tmp / "key", PASSPHRASE))
    partitioned(volume.path, table, "2048,+")
    with loop_device(volume.path) as device:
        said = nbdcrypt(*ENCRYPT, device, "--key-file", volume.key_file, status=4).err
    assert "name one of its partitions; or shrink that by 32 MiB" in said
    refused(volume, *ENCRYPT, "--sector-size", 4096, status=1, saying="needs 512-byte sectors")
    assert "512-byte sectors" in nbdcrypt("encrypt", *volume.arguments, status=1).err


def free_bytes(path):
    return int(re.search(r"Free blocks:\s+(\d+)", run(tool("dumpe2fs"), "-h", path).out)[1]) * 4096


def full_ext4(tmp, free_mib):
    """Its last blocks are in use, so that shrinking has to move them."""
    volume = filesystem(tmp, "ext4", "-m0", "-N64", "-Jsize=4", size=64 * MIB)
    free = free_bytes(volume.path)
    (tmp / "gone").write_bytes(plaintext(free_mib * MIB, 1))
    (tmp / "photo").write_bytes(plaintext(free - free_mib * MIB - MIB, 2))
    script = f"write {tmp}/gone gone\nwrite {tmp}/photo photo\nrm gone\n"
    run(tool("debugfs"), "-wf-", volume.path, input=script.encode())
    return volume


def test_ext4_on_a_disk_is_checked_and_shrunk(tmp):
    volume = full_ext4(tmp, 40)
    with loop_device(volume.path) as device:
        disk = Volume(device, volume.key_file)
        refused(disk, "encrypt", status=1, saying="shrinks the filesystem by 32 MiB")
        assert "checking the filesystem" in nbdcrypt(*ENCRYPT, *disk.arguments).err
    assert TAG not in volume.path.read_bytes() and volume.path.stat().st_size == 64 * MIB
    (tmp / "plain").write_bytes(volume.read())
    run(tool("e2fsck"), "-fn", tmp / "plain")
    assert run(tool("debugfs"), "-Rcat photo", tmp / "plain").stdout == (tmp / "photo").read_bytes()


def test_a_full_or_damaged_ext4_says_what_to_do(tmp):
    volume = full_ext4(tmp, 10)
    with loop_device(volume.path) as device:
        command = (*ENCRYPT, device, "--key-file", volume.key_file)
        assert "free 29 MiB in it" in nbdcrypt(*command, status=4).err
        run(tool("debugfs"), "-wf-", device, input=b"rm photo\nclri <2>\n")
        assert f"e2fsck -f {device}" in nbdcrypt(*command, status=4).err
    assert header.read_at(volume.path, 0, 4) != b"LUKS"


def test_a_last_group_that_resize2fs_would_drop_is_reckoned_with(tmp):
    volume = filesystem(tmp, "ext4", "-m0", "-N65536", size=152 * MIB)
    (tmp / "photo").write_bytes(b"x" * (free_bytes(volume.path) - 20 * MIB))
    run(tool("debugfs"), "-wR", f"write {tmp}/photo photo", volume.path)
    with loop_device(sparse(volume.path, 168 * MIB)) as device:
        said = nbdcrypt(*ENCRYPT, device, "--key-file", volume.key_file, status=4).err
    assert "too full" in said and "shrinking" not in said


def test_a_leftover_filesystem_does_not_speak_for_a_partitioned_disk(tmp):
    volume = filesystem(tmp, "ext4")
    partitioned(sparse(volume.path, 48 * MIB), "dos", "2048,+")
    assert "512-byte sectors" in nbdcrypt("encrypt", *volume.arguments, status=1).err
    with loop_device(volume.path) as device:
        refused(Volume(device, volume.key_file), *ENCRYPT, status=4, saying="wipefs lists both")


def test_a_mounted_disk_is_refused(tmp):
    volume = filesystem(tmp, "ext4")
    with loop_device(volume.path) as device:
        holder = os.open(device, os.O_RDONLY | os.O_EXCL)
        try:
            refused(Volume(device, volume.key_file), *ENCRYPT, status=5, saying="in use")
        finally:
            os.close(holder)
