"""What the fuse route vouches for in fuse2fs, and what it warns of."""

import os
import random
import re
import sys
import textwrap

import pytest
from attach.driving import (
    children,
    eventually,
    plain_copy,
    status,
    stopped,
    stored,
    stored_after_a_cut,
)
from stack.helpers import sparse
from support import MIB, NBDCRYPT, ROOT, nbdcrypt, run, tool

# Between them, every feature that mounts for writing without a warning.
KEPT_CORRECT = [
    "has_journal,metadata_csum_seed,orphan_file,fast_commit,stable_inodes",
    "^extent,^64bit,^flex_bg,^metadata_csum,^resize_inode,uninit_bg,meta_bg,sparse_super2",
]


def make_filesystem(place, volume, features, *options):
    plain = sparse(place / "plain", 16 * MIB)
    run(tool("mkfs.ext4"), "-qF", "-b", "4096", "-O", features, *options, plain)
    volume.write(plain.read_bytes())
    return set(re.search("features: +(.*)", run(tool("dumpe2fs"), "-h", plain).out)[1].split())


def mount(place, volume, *options):
    return nbdcrypt("mount", *volume.arguments, place / "mnt", "--route", "fuse", *options).err


def listed(name):
    source = (ROOT / "daemon/mount/fuse2fs.c").read_text()
    return set(re.findall(r'"(\w+)"', source.split(f"{name}[] = {{")[1].split("}")[0]))


def churn(directory):
    """Make, change, move and remove files, and return those that remain."""
    dice, files = random.Random(1), {}
    (directory / "sub").mkdir(parents=True)
    for number in range(80):
        name = f"{number}" + "x" * dice.randrange(100)
        files[name] = dice.randbytes(dice.choice([0, 50, 150, 5000, 60000]))
        (directory / name).write_bytes(files[name])
    for number, name in enumerate(list(files)):
        if number % 4 == 0:
            (directory / name).unlink()
            del files[name]
        elif number % 4 == 1:
            os.truncate(directory / name, 4500)
            files[name] = files[name][:4500].ljust(4500, b"\0")
        elif number % 4 == 2:
            (directory / name).rename(directory / "sub" / name)
            files[f"sub/{name}"] = files.pop(name)
    return files


def contents(directory):
    found = (file for file in directory.rglob("*") if file.is_file())
    return {str(file.relative_to(directory)): file.read_bytes() for file in found}


def stored_names(volume):
    listing = run(tool("debugfs"), "-R", "ls -p", plain_copy(volume)).out
    entries = (line.split("/") for line in listing.split())
    return {entry[5] for entry in entries if entry[1] != "0"} - {".", ".."}


def test_the_installed_fuse2fs_keeps_every_listed_feature_correct(place, blank, name):
    tried = set()
    for features in KEPT_CORRECT:
        tried |= make_filesystem(place, blank, features)
        assert "warning" not in mount(place, blank)
        files = churn(place / "mnt/tree")
        nbdcrypt("close", name)
        copy = place / features
        copy.mkdir()
        run(tool("debugfs"), "-R", f"rdump tree {copy}", plain_copy(blank))
        assert contents(copy / "tree") == files
    assert tried == listed("kept_correct")


def test_it_reads_more_than_it_keeps_correct(place, blank, name):
    files = {f"{size}": random.Random(size).randbytes(size) for size in (0, 50, 150, 5000, 90000)}
    (place / "tree").mkdir()
    for file, data in files.items():
        (place / "tree" / file).write_bytes(data)
    features = listed("read_correctly") - {"orphan_present"}  # which only a kernel sets
    make_filesystem(place, blank, ",".join(features), "-N", "256", "-d", place / "tree")
    assert "warning" not in mount(place, blank, "--readonly")
    assert contents(place / "mnt") == files


@pytest.mark.parametrize(
    ("feature", "options"),
    [("casefold", ()), ("casefold", ("--readonly",)), ("encrypt", ()), ("quota", ())],
    ids=str,
)
def test_any_other_feature_is_named(place, blank, feature, options):
    make_filesystem(place, blank, feature)
    assert f"this filesystem's {feature}: files may be" in mount(place, blank, *options)


def test_a_file_that_is_deleted_just_after_closing_leaves_no_hidden_copy(place, disk):
    # Root's mount checks permissions before each unlink, which gives the close time to finish.
    unprivileged = ("unshare", "--map-root-user", "--mount") if os.geteuid() == 0 else ()
    if run(*unprivileged, "true", status=None).returncode != 0:
        pytest.skip("needs a user namespace, to mount as an ordinary user would")
    work = textwrap.dedent("""
        import os
        for number in range(100):
            with open(f"mnt/{number}", "wb") as file:
                file.write(bytes(9000))
            os.unlink(file.name)
    """)
    script = '"$0" mount "$3" mnt --key-file "$4" --route fuse; "$1" -c "$2"; "$0" close "$3"'
    words = (NBDCRYPT, sys.executable, work, disk.path, disk.key_file)
    run(*unprivileged, "sh", "-ec", script, *words, cwd=place)
    assert stored_names(disk) == {"lost+found"}


def test_a_deleted_file_lasts_just_as_long_as_it_is_open(place, disk, name):
    mount(place, disk)
    with (place / "mnt/gone").open("w+b", buffering=0) as file:
        (place / "mnt/gone").unlink()
        file.write(b"still here")
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        assert os.fstat(file.fileno()).st_size == 10
        assert os.pread(file.fileno(), 99, 0) == b"still here"
    eventually(lambda: os.listdir(place / "mnt") == ["lost+found"])
    nbdcrypt("close", name)
    assert stored_names(disk) == {"lost+found"}


def test_a_name_that_is_too_long_is_refused(place, disk, name):
    mount(place, disk)
    (place / "mnt" / ("x" * 255)).touch()
    for length in (256, 300):
        with pytest.raises(OSError, match="too long"):
            (place / "mnt" / ("y" * length)).touch()
    nbdcrypt("close", name)
    assert stored_names(disk) == {"lost+found", "x" * 255}


def test_a_preallocated_file_can_be_filled_in_any_order(place, disk, name):
    mount(place, disk)
    data = random.Random(7).randbytes(4 * MIB)
    with (place / "mnt/file").open("w+b", buffering=0) as file:
        os.posix_fallocate(file.fileno(), 0, len(data))
        for number in range(1024):
            offset = number * 389 % 1024 * 4096
            os.pwrite(file.fileno(), data[offset : offset + 4096], offset)
    nbdcrypt("close", name)
    assert stored(disk, "file") == data


@pytest.mark.parametrize("synced", [".", "lost+found", "old"])
def test_any_fsync_writes_everything_out(place, disk, name, synced):
    mount(place, disk)
    (place / "mnt/old").touch()
    run("sh", "-ec", f"mkdir new; sync {synced}", cwd=place / "mnt")
    with stopped(children(status(name)["pid"])["fuse2fs"]):
        assert "Type: directory" in (stored_after_a_cut(disk, "stat new") or "")


def test_a_fuse2fs_that_has_not_loaded_the_mends_is_warned_of(place, disk):
    (place / "fuse2fs").write_text(f'#!/bin/sh\nLD_PRELOAD= exec {tool("fuse2fs")} "$@"\n')
    (place / "fuse2fs").chmod(0o755)
    environment = os.environ | {"PATH": f"{place}:{os.environ['PATH']}"}
    done = nbdcrypt("mount", *disk.arguments, place / "mnt", "--route", "fuse", env=environment)
    assert "has not loaded the library" in done.err
