"""Volumes that hold something other than a filesystem. Every hint is followed."""

import os
import re
import shutil
import tempfile
from pathlib import Path

import pytest
from attach.driving import assert_nothing_left, status
from attach.guest import KDF
from stack.helpers import loop_device, sparse
from stack.layered import PACKERS, filesystem, follow, packed, partitioned, script_from
from support import MIB, PASSPHRASE, Volume, nbdcrypt, run, sampled, tool
from vm.machine import boot


def holding(place, name, content, sector_bytes=512):
    volume = Volume.format(place / f"{name}.img", "--sector-size", sector_bytes, size=len(content))
    volume.write(content)
    return volume


def table_with_files(place, table, sector_bytes):
    parts = [(MIB, MIB, b""), (2 * MIB, MIB, filesystem(place))]
    return partitioned(place / "table", table, sector_bytes, *parts, size=4 * MIB).read_bytes()


def refusal(volume, route):
    arguments = (*volume.arguments, volume.path.parent / "mnt", "--route", route)
    return nbdcrypt("mount", *arguments, status=4).err


@pytest.fixture
def loop():
    if not os.access("/dev/loop-control", os.W_OK):
        pytest.skip("needs root and the loop driver")
    return "loop"


@pytest.mark.parametrize(("table", "sector_bytes"), [("gpt", 512), ("dos", 4096)])
def test_partitions_appear_and_are_closed_while_mounted(place, name, loop, table, sector_bytes):
    volume = holding(place, name, table_with_files(place, table, sector_bytes), sector_bytes)
    opened = nbdcrypt("open", *volume.arguments, "--route", loop)
    assert opened.out == f"/dev/nbdcrypt/{name}\n"
    assert "holds a partition table; partition 2 is an ext2 filesystem" in opened.err
    assert Path(f"/dev/nbdcrypt/{name}@1").is_block_device()
    follow(opened.err, volume.key_file, "echo new > mnt/hello")
    assert status(name)["mount_points"] == [str(place / "mnt")]
    nbdcrypt("close", name)
    assert_nothing_left(place, volume)
    assert not list(Path("/dev/nbdcrypt").glob(f"{name}*"))
    (place / "part").write_bytes(volume.read()[2 * MIB :])
    assert run(tool("debugfs"), "-R", "cat hello", place / "part").out == "new\n"


@pytest.mark.parametrize(
    ("table", "made_for", "own"),
    [("gpt", 512, 4096), pytest.param("dos", 4096, 512, marks=pytest.mark.full)],
)
def test_a_table_for_another_sector_size(place, name, loop, table, made_for, own):
    volume = holding(place, name, table_with_files(place, table, made_for), own)
    said = refusal(volume, loop)
    assert f"a partition table for {made_for}-byte sectors, though its own have {own}" in said
    assert follow(said, volume.key_file, "cat mnt/hello").out.endswith("there")
    # An MBR that fits is also shown as Linux reads it.
    assert bool(list(Path("/dev/nbdcrypt").glob(f"{name}@*"))) == (table == "dos")
    said = nbdcrypt("close", name, status=5).err
    assert re.search(r"in use by the device /dev/loop\d", said)
    follow(said, volume.key_file, f"nbdcrypt close {name}")
    assert_nothing_left(place, volume)


@pytest.mark.full
def test_a_partition_is_read_without_a_block_device(place, name):
    volume = holding(place, name, table_with_files(place, "gpt", 512), 4096)
    done = follow(refusal(volume, "fuse"), volume.key_file, "cat mnt/hello")
    assert done.out.endswith("there")
    with loop_device(status(name)["device"]) as device:
        assert f"losetup --detach {device}" in nbdcrypt("close", name, status=5).err
    with (place / "mnt/hello").open():
        assert "fuse2fs" not in nbdcrypt("close", name, status=5).err
    nbdcrypt("close", name)
    assert_nothing_left(place, volume)


@pytest.mark.full
@pytest.mark.parametrize("in_partition", [False, True])
def test_a_volume_in_a_volume(place, name, route, in_partition):
    inner = holding(place, "inner", filesystem(place)).path
    if in_partition:
        inner = partitioned(place / "table", "gpt", 512, (MIB, 17 * MIB, inner.read_bytes()))
    volume = holding(place, name, inner.read_bytes())
    said = refusal(volume, route)
    assert "a LUKS volume" in said
    assert follow(said, volume.key_file, "cat mnt/hello").out.endswith("there")
    said = nbdcrypt("close", name, status=5).err
    assert f"{name} is in use by the volume " in said and "--force" not in said
    follow(said, volume.key_file, f"nbdcrypt close {name}")
    assert_nothing_left(place, volume)


@pytest.mark.full
def test_an_image_on_a_removable_volume(place, name, loop):
    """Whatever lies on FUSE counts as removable."""
    outer = Volume.format(place / "outer.img", "--filesystem=ext4", size=16 * MIB)
    nbdcrypt("mount", *outer.arguments, place / "outer", "--route=fuse", "--name", name)
    header = ("--header", place / "header")
    image = place / "outer/inner.img"
    key = Volume.format(image, *header, size=4 * MIB).key_file
    inner = Volume(image, key, header)
    inner.write(table_with_files(place, "gpt", 4096))
    said = nbdcrypt("open", *inner.arguments, f"{name}-in", "--route", loop).err
    flags = follow(said, outer.key_file, "findmnt -no OPTIONS mnt").out
    assert {"nosuid", "nodev"} <= {*flags.strip().split(",")}
    said = nbdcrypt("close", name, status=5).err
    assert f"nbdcrypt close {name}-in" in said
    follow(said, outer.key_file, f"nbdcrypt close {name}")


@pytest.mark.parametrize("program", sampled(PACKERS, "gzip"))
def test_a_compressed_disk_in_a_volume(place, name, route, program):
    files = filesystem(place)
    volume = Volume.format(place / f"{name}.img", size=MIB)  # the rest reads as noise
    volume.write(packed(program, place / "fs.raw"))
    said = refusal(volume, route)
    assert PACKERS[program] in said and "may hold plaintext" in said and "import" not in said
    run("sh", "-c", script_from(said, volume.key_file), cwd=place, status=None)
    (copy,) = place.glob("disk-*.img")
    assert copy.stat().st_size == MIB and copy.read_bytes() == files


def test_a_damaged_start_is_not_probed(place, name, route):
    volume = Volume.format(place / f"{name}.img", "--authenticated", size=MIB)
    volume.write(os.urandom(MIB))
    with volume.path.open("r+b") as file:
        file.seek(-2 * MIB, os.SEEK_END)
        file.write(b"\xaa" * 2 * MIB)
    said = nbdcrypt("open", *volume.arguments, "--route", route).err
    looks = {"fuse": 1, "loop": 2}[route]  # a block device is also searched for partitions
    assert said.count("failed its authentication") == status(name)["failed_checks"] == looks


@pytest.mark.parametrize("kind", sampled(["qcow2", "vmdk", "vdi", "vpc"], "qcow2"))
def test_a_virtual_disk_in_a_volume(place, name, route, kind):
    files = filesystem(place)
    run("qemu-img", "convert", "-f", "raw", "-O", kind, place / "fs.raw", place / "wrapped")
    volume = holding(place, name, (place / "wrapped").read_bytes())
    said = nbdcrypt("open", *volume.arguments, "--route", route).err
    assert follow(said, volume.key_file, "cat {}").stdout[:MIB] == files
    (copy,) = place.glob("disk-*.img")
    assert copy.stat().st_mode & 0o777 == 0o600


def test_what_has_no_files_is_named(place, name):
    run(tool("mkswap"), sparse(place / "swap", MIB))
    volume = holding(place, name, (place / "swap").read_bytes())
    assert re.search("a swap area\n.*swap has no files", refusal(volume, "fuse"))
    assert (
        "is not a filesystem: a swap area" in nbdcrypt("check", *volume.arguments, status=None).out
    )
    assert nbdcrypt("open", *volume.arguments, "--route", "fuse", "--quiet").err == ""
    nbdcrypt("close", name)
    volume.write(filesystem(place))
    assert "holds" not in nbdcrypt("open", *volume.arguments, "--route", "fuse").err


@pytest.fixture(scope="module")
def vm():
    share = Path(tempfile.mkdtemp(prefix="nbdcrypt-test-"))
    (share / "key").touch(0o600)
    (share / "key").write_bytes(PASSPHRASE)
    with boot(share) as machine:
        machine.run("modprobe -a dm_mod raid1 loop")
        yield machine
    shutil.rmtree(share)


def in_guest(test):
    return pytest.mark.full(pytest.mark.vm(pytest.mark.xdist_group("guests")(test)))


def follow_in(vm, said, then=""):
    return vm.run(script_from(said, "key", then))


@in_guest
@pytest.mark.parametrize("route", ["kernel", "loop"])
def test_lvm_in_a_partition_inside(vm, route):
    parts = [(MIB, MIB, b""), (2 * MIB, 16 * MIB, b"")]
    holding(vm.share, route, partitioned(vm.share / "table", "gpt", 512, *parts).read_bytes())
    device, opening = f"/dev/nbdcrypt/{route}", f"{route}.img -d key --route {route}"
    vm.run(f"""
        nbdcrypt open {opening}
        vgcreate my-group {device}@2
        lvcreate -Zn -L 4M -n my-files my-group
        lvcreate -Zn -L 4M -n swap my-group
        mkfs.ext2 -q /dev/my-group/my-files
        mkswap /dev/my-group/swap
        vgchange -an my-group
        nbdcrypt close {route}
    """)
    said = vm.run(f"nbdcrypt open {opening}").err
    assert "partition 2 is an LVM physical volume" in said
    assert "/dev/my-group/my-files" in follow_in(vm, said).out
    vm.run("mount --mkdir /dev/my-group/my-files /mnt/lv; swapon /dev/my-group/swap")
    said = vm.run(f"nbdcrypt close {route}", status=5).err
    assert "the logical volume my-group/my-files" in said
    follow_in(vm, said, f"nbdcrypt close {route} && ! ls {device}*")


@in_guest
def test_lvm_on_raid_inside(vm):
    Volume.format(vm.share / "raid.img", size=16 * MIB)
    vm.run("""
        nbdcrypt open raid.img -d key
        mdadm --create --run /dev/md0 -l1 -n2 /dev/nbdcrypt/raid missing
        vgcreate upper /dev/md0
        lvcreate -Zn -L 4M -n files upper
    """)
    said = vm.run("nbdcrypt close raid", status=5).err
    assert "the RAID array /dev/md0" in said
    follow_in(vm, said, "nbdcrypt close raid")
    said = vm.run("nbdcrypt mount raid.img /mnt/raid -d key --route fuse", status=4).err
    assert "a member of a RAID array" in said
    assert "LVM2_member" in follow_in(vm, said, "blkid {}").out
    follow_in(vm, vm.run("nbdcrypt close raid", status=5).err, "nbdcrypt close raid")


@in_guest
def test_a_volume_in_lvm_or_raid(vm):
    disk = vm.plug(sparse(vm.share / "pv.img", 32 * MIB))
    sparse(vm.share / "member.img", 20 * MIB)
    vm.run(f"""
        vgcreate lower {disk}
        lvcreate -Zn -L 20M -n secret lower
        loop=$(losetup --find --show member.img)
        mdadm --create --run /dev/md1 -l1 -n2 $loop missing
        for device in /dev/lower/secret /dev/md1; do
            nbdcrypt format $device -d key --force {KDF}
        done
        vgchange -an lower
        mdadm --stop /dev/md1
        losetup --detach $loop
    """)
    said = vm.run(f"nbdcrypt info {disk}", status=4).err
    assert "an LVM physical volume" in said
    follow_in(vm, said, "nbdcrypt key test /dev/lower/secret -d key")
    said = vm.run("nbdcrypt info member.img", status=4).err
    assert "a member of a RAID array" in said
    follow_in(vm, said, "nbdcrypt key test {} -d key && mdadm --stop {}")


@in_guest
def test_a_mirror_that_starts_with_the_volume_gets_a_warning(vm):
    sparse(vm.share / "mirror.img", 20 * MIB)
    vm.run(f"""
        loop=$(losetup --find --show mirror.img)
        mdadm --create --run /dev/md2 --metadata 1.0 -l1 -n2 $loop missing
        nbdcrypt format /dev/md2 -d key --force {KDF}
        mdadm --stop /dev/md2
        losetup --detach $loop
    """)
    said = vm.run("nbdcrypt export mirror.img -d key --to /dev/null").err
    assert "seems to be a member of a RAID array" in said
    done = follow_in(vm, said, "nbdcrypt export {} -d key --to /dev/null && mdadm --stop {}")
    assert "warning" not in done.err


@in_guest
@pytest.mark.parametrize("route", ["kernel", "loop"])
def test_partitions_appear_where_dev_is_a_containers(vm, route):
    """Not on the host, where a new namespace would keep other tests' mounts busy."""
    holding(vm.share, f"{route}-box", table_with_files(vm.share, "dos", 512))
    script = f"""
        mkdir -p /run/dev && mount -t tmpfs none /run/dev
        cp -a /dev/null /dev/fuse /dev/loop-control /dev/urandom /run/dev
        mount --bind /run/dev /dev
        nbdcrypt open {route}-box.img box -d key --route {route}
        mount --mkdir /dev/nbdcrypt/box@2 /mnt/box
        cat /mnt/box/hello
        nbdcrypt close box
        ls -A /dev/nbdcrypt /mnt/box
    """
    done = vm.run("modprobe -a fuse nbd; unshare --mount sh -e", input=script.encode())
    assert done.out == "/dev/nbdcrypt/box\nthere/dev/nbdcrypt:\n\n/mnt/box:\n"
