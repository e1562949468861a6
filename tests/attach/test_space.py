"""--allocate, and the warning of a host that cannot hold a sparse image."""

import shlex

import pytest
from stack.helpers import sparse, untouched
from stack.mishaps import meddled, plain_filesystem, small_filesystem
from support import MIB, NBDCRYPT, QUICK_KDF, Volume, nbdcrypt, run, tool


def is_reserved(volume):
    status = volume.path.stat()
    return status.st_blocks * 512 >= status.st_size


@pytest.mark.parametrize("kind", [(), ("--authenticated",)], ids=["wide", "authenticated"])
def test_the_space_stays_reserved_through_mkfs_and_growth(place, kind):
    disk = Volume.format(place / "disk.img", "--allocate", "--filesystem", "ext4", *kind)
    assert is_reserved(disk)
    nbdcrypt("grow", *disk.arguments, "--size", "+8M", "--allocate", "--resize-filesystem")
    assert is_reserved(disk)
    assert "not reserved" in nbdcrypt("grow", *disk.arguments, "--size", "+8M").err
    assert not is_reserved(disk)


@pytest.mark.full
def test_a_host_without_fallocate_gets_the_holes_written(place):
    with plain_filesystem(place) as directory:
        volume = Volume.format(directory / "disk.img", size=4 * MIB)
        volume.write(b"data")
        nbdcrypt("grow", volume.path, "--allocate")
        assert is_reserved(volume) and volume.read().startswith(b"data")


def test_without_room_nothing_is_left_half_made(place):
    with small_filesystem(place, 40 * MIB) as small:
        options = ("--allocate", "--size", "100M")
        format_ = ("format", *options, *QUICK_KDF, "--force")
        assert "only 40 MiB free" in nbdcrypt(*format_, small / "a", input=b"key", status=4).err
        assert not list(small.iterdir())
        nbdcrypt(*format_, sparse(small / "a", MIB), input=b"key", status=4)
        assert ((small / "a").stat().st_size, (small / "a").stat().st_blocks) == (MIB, 0)
        volume = Volume.format(small / "disk.img")
        with untouched(volume.path):
            nbdcrypt("grow", volume.path, *options, status=4)
            nbdcrypt(*format_, *volume.arguments, status=4)
            prefix = meddled(place, "fallocate:error=EDQUOT")
            run(*prefix, NBDCRYPT, "grow", volume.path, "--allocate", "--size=+1M", status=4)


def test_discards_would_undo_it(tmp):
    options = ("--size", "1M", "--allocate", "--allow-discards")
    assert "give back" in nbdcrypt("format", tmp / "a", *options, status=1).err


def test_mount_warns_of_a_small_host_until_the_space_is_reserved(place, name):
    with small_filesystem(place, 30 * MIB) as small:
        disk = Volume.format(small / f"{name}.img", "--filesystem", "ext4", size=32 * MIB)

        def mount(*options):
            said = nbdcrypt("mount", *disk.arguments, place / "mnt", *options).err
            nbdcrypt("close", name)
            return said

        assert "warning" not in mount("--readonly")
        warning = mount()
        assert "but its disk has only" in warning
        run("mount", "-o", "remount,size=49M", small)
        nbdcrypt(*shlex.split(warning.split("nbdcrypt ")[1].splitlines()[0]))
        assert is_reserved(disk) and "warning" not in mount()


def test_holes_outside_the_partition_do_not_count(place, name):
    with small_filesystem(place, 40 * MIB) as small:
        image = sparse(small / f"{name}.img", 500 * MIB)
        run(tool("sfdisk"), image, input=b"size=26MiB\n")
        partition = ("--partition", 1)
        options = (*partition, "--allocate", "--filesystem", "ext4", "--force")
        volume = Volume.format(image, *options, size=None)
        assert "warning" not in nbdcrypt("mount", *volume.arguments, *partition, place / "mnt").err
        nbdcrypt("close", place / "mnt")
        nbdcrypt("grow", image, *partition, "--allocate")
