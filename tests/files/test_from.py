"""format --from, and format --filesystem where there is no route."""

import json
import os
import random
import re
import shutil

import pytest
from files.trees import assert_sound, describe, extract, ls, plant
from support import GIB, MIB, NBDCRYPT, PASSPHRASE, QUICK_KDF, TIB, Volume, nbdcrypt, run, tool

NOBODY = 65534


class Container:
    """An ordinary user, with a /dev that has no FUSE."""

    def __init__(self, home):
        self.home, self.setup = home, "true"
        self.volume = Volume(home / "disk.img", home / "key")
        self.volume.key_file.touch(0o600)
        self.volume.key_file.write_bytes(PASSPHRASE)
        shutil.copy(NBDCRYPT, home)

    def nbdcrypt(self, *arguments, **options):
        run("chown", "-hR", f"{NOBODY}:{NOBODY}", self.home)
        script = f"""
            mount -t tmpfs none /dev
            mknod -m 666 /dev/null c 1 3
            mknod -m 666 /dev/urandom c 1 9
            {self.setup}
            exec setpriv --reuid {NOBODY} --regid {NOBODY} --clear-groups ./nbdcrypt "$@"
        """
        shell = ("unshare", "--mount", "sh", "-ec", script, "sh")
        return run(*shell, *arguments, cwd=self.home, **options)

    def format(self, *arguments, **options):
        return self.nbdcrypt("format", *self.volume.arguments, *QUICK_KDF, *arguments, **options)

    def fake(self, path, text):
        (self.home / "fake").write_text(text)
        self.setup = f"mount --bind fake {path}"


@pytest.fixture
def container(tmp):
    if os.geteuid() != 0:
        pytest.skip("hiding /dev/fuse takes root")
    return Container(tmp)


@pytest.fixture
def small(tmp):
    (tmp / "small").mkdir()
    (tmp / "small/file").write_bytes(random.Random(1).randbytes(3 * MIB))
    return tmp / "small"


def size_of(volume):
    return json.loads(nbdcrypt("info", volume.path, "--json").out)["size"]


@pytest.mark.parametrize("options", ["", "--filesystem ext2", "--filesystem ext3 --authenticated"])
def test_a_tree_goes_in_and_comes_out_without_root_or_fuse(container, tmp, options):
    tree = plant(tmp / "tree")
    container.format("--from", "tree", *options.split())
    container.nbdcrypt("extract", *container.volume.arguments, "/", "--to", "out")
    assert describe(tmp / "out") == describe(tree)
    assert (tmp / "out/holes").stat().st_blocks * 512 < MIB
    assert size_of(container.volume) < 12 * MIB
    assert_sound(container.volume)


def test_a_route_gives_the_same(tmp, monkeypatch):
    monkeypatch.setenv("NBDCRYPT_RUNTIME_DIR", str(tmp / "run"))
    tree = plant(tmp / "tree")
    if os.geteuid() == 0:
        os.chown(tree / "a/60", 70000, 80000)
        os.lchown(tree / "near", 1, 2)
    volume = Volume.format(tmp / "disk.img", "--from", tree, size=None)
    extract(volume, "/", tmp / "out")
    assert describe(tmp / "out") == describe(tree)
    assert_sound(volume)


def test_memory_serves_where_a_route_fails(container):
    container.setup = "mknod -m 666 /dev/fuse c 1 3"
    done = container.format("--size=8M", "--filesystem=ext4")
    assert "in memory, since attaching failed" in done.err
    assert ls(container.volume).out == "lost+found\n"


def test_what_mke2fs_zeroed_is_not_left_as_noise(container):
    """With its groups' descriptors gone, e2fsck reads every inode table."""
    container.format("--size=136M", "--filesystem=ext4", "--label=photos")
    plain = assert_sound(container.volume)
    shown = run(tool("dumpe2fs"), plain).out
    tables = re.findall(r"Inode table at (\d+)-(\d+)", shown)
    assert "photos" in shown and len(tables) == 2
    with plain.open("rb") as file:
        for first, last in tables:
            file.seek((int(first) + 1) * 4096)
            assert not file.read((int(last) - int(first)) * 4096).strip(b"\0")


def test_too_little_memory_is_found_before_anything_is_written(container, small):
    container.fake("/proc/meminfo", "MemAvailable: 26000 kB\n")
    done = container.format("--from", small, status=3)
    assert "built in memory, which takes 27." in done.err and "/dev/fuse" in done.err
    assert not container.volume.path.exists()


@pytest.mark.parametrize(("device", "warns"), [("/swapfile", True), ("/dev/zram0", False)])
def test_swap_on_a_disk_draws_a_warning(container, small, device, warns):
    container.fake("/proc/swaps", f"Filename Type Size Used Priority\n{device} file 1024 0 -2\n")
    assert ("has swap" in container.format("--from", small).err) == warns


def test_bad_sources_are_refused_before_anything_is_written(container, small, tmp):
    def refusal(*arguments, status):
        done = container.format(*arguments, status=status)
        assert not container.volume.path.exists()
        return done.err

    assert "No such file" in refusal("--from=missing", status=4)
    assert "nbdcrypt import" in refusal("--from=key", status=4)
    assert "cannot hold itself" in refusal("--from=.", status=1)
    assert "only ext2" in refusal("--from=small", "--filesystem=vfat", status=1)
    assert "only ext2" in refusal("--size=8M", "--filesystem=vfat", status=4)
    assert "a volume of 12 MiB has room" in refusal("--from=small", "--size=2M", status=4)
    assert "put the header" in refusal("--from=small", "--header=small/header", status=1)
    (small / "shut").mkdir(0o444)
    assert "small/shut: Permission denied" in refusal("--from=small", status=2)
    (small / "shut").rmdir()
    os.truncate(small / "file", 5 * TIB)
    assert "choose ext4" in refusal("--from=small", "--filesystem=ext3", status=4)
    (small / "file").chmod(0)
    os.truncate(small / "file", 0)
    assert "small/file: Permission denied" in refusal("--from=small", status=2)
    (tmp / "deep" / ("d/" * 257)).mkdir(parents=True)
    assert "more than 256 directories deep" in refusal("--from=deep", status=4)


def after_mke2fs(tmp, command):
    """An environment in which that command runs as mke2fs ends."""
    (tmp / "bin").mkdir()
    (tmp / "bin/mkfs.ext4").write_text(f'#!/bin/sh\n{tool("mkfs.ext4")} "$@" && {command}\n')
    (tmp / "bin/mkfs.ext4").chmod(0o755)
    return os.environ | {"PATH": f"{tmp}/bin:{os.environ['PATH']}"}


@pytest.mark.parametrize(
    ("command", "named"),
    [("printf x 1<>small/file", "small/file"), ("rm small/file", "small")],
)
def test_a_source_that_changes_fails(container, small, tmp, command, named):
    done = container.format("--from=small", status=4, env=after_mke2fs(tmp, command))
    assert f": {named} changed while" in done.err
    assert "holds no filesystem" in ls(container.volume, status=4).err


@pytest.mark.full
def test_a_source_that_changes_leaves_no_filesystem_by_a_route(small, tmp):
    volume = Volume.format(tmp / "disk.img", size=12 * MIB)
    env = after_mke2fs(tmp, f"touch {small}/new") | {"NBDCRYPT_RUNTIME_DIR": str(tmp / "run")}
    command = ("format", *volume.arguments, *QUICK_KDF, "--force", "--from", small)
    assert "small/new changed while" in nbdcrypt(*command, status=4, env=env).err
    assert "holds no filesystem" in ls(volume, status=4).err


def test_a_source_may_hold_the_runtime_directory(small, tmp, monkeypatch):
    monkeypatch.setenv("NBDCRYPT_RUNTIME_DIR", str(small / "run"))
    volume = Volume.format(tmp / "disk.img", "--from", small, size=None)
    assert ls(volume, "-R").out.split() == ["file", "lost+found", "run"]


def test_inode_numbers_may_change_meanwhile(container, small, tmp):
    """An overlay of two filesystems numbers its directories anew after a remount."""
    for name in ("lower", "work", "merged"):
        (tmp / name).mkdir()
    script = """
        mount -t tmpfs none lower; mkdir -p lower/a/b
        layers=lowerdir=lower,upperdir=small,workdir=work
        mount -t overlay -o $layers,xino=off none merged || exit 77
        NBDCRYPT_RUNTIME_DIR=$PWD/merged/run exec "$@" --from merged
    """
    command = (NBDCRYPT, "format", *container.volume.arguments, *QUICK_KDF)
    env = after_mke2fs(tmp, "mount -o remount merged")
    done = run("unshare", "-m", "sh", "-ec", script, "sh", *command, cwd=tmp, env=env, status=None)
    if done.returncode == 77:
        pytest.skip("the temporary directory cannot be part of an overlay")
    assert done.returncode == 0, done.err
    assert ls(container.volume, "a").out == "b\n"


def test_inline_data_in_the_configuration_is_overruled(container, small, tmp):
    os.truncate(small / "file", 4 * MIB)
    settings = "features = extent,ext_attr,inline_data\ninode_size = 256"
    (tmp / "conf").write_text(f"[fs_types]\next4 = {{\n{settings}\n}}\n")
    container.format("--from=small", env=os.environ | {"MKE2FS_CONFIG": str(tmp / "conf")})
    assert extract(container.volume, "file", "-").stdout == (small / "file").read_bytes()


def test_a_tight_size_fails_with_one_that_works(container, small):
    done = container.format("--from", small, "--size=3100K", status=4)
    assert "has no filesystem" in done.err
    assert "holds no filesystem" in ls(container.volume, status=4).err
    container.format("--from", small, *re.search(r"--force --size \S+", done.err)[0].split())


def test_a_file_that_exists_grows_to_fit_and_never_shrinks(container, small):
    container.volume.path.touch()
    container.format("--from", small)
    assert size_of(container.volume) == 12 * MIB
    os.truncate(container.volume.path, 36 * MIB)
    container.format("--from", small, "--force")
    assert size_of(container.volume) == 20 * MIB


@pytest.mark.parametrize(
    ("kind", "count", "size"),
    [
        ("ext4", 2500, 0),
        *(
            pytest.param(kind, count, size, marks=pytest.mark.full)
            for kind in ("ext2", "ext4")
            for count, size in [(60000, 0), (30000, 1), (1, 92 * MIB), (5, 79 * MIB), (1, GIB)]
        ),
    ],
)
def test_the_size_that_is_picked_fits(container, tmp, kind, count, size):
    for number in range(count):
        path = tmp / f"tree/{number // 100}/{number}"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"x" * size)
    container.format("--from=tree", "--filesystem", kind)
    assert len(re.findall(r"^\d+/", ls(container.volume, "-R").out, re.M)) == count
