"""What format makes, and what it refuses to destroy."""

import os
import random
import signal
import subprocess

import pytest
from stack.helpers import HEADER_BYTES, converse, eventually, loop_device, sparse, untouched
from stack.mishaps import interrupted, small_filesystem
from support import KIB, MIB, NBDCRYPT, PASSPHRASE, QUICK_KDF, Volume, nbdcrypt, run, tool


def format_(path, *options, **more):
    return nbdcrypt("format", path, *QUICK_KDF, *options, input=PASSPHRASE + b"\n", **more)


def usable_bytes(path, *options):
    ask = ("--run", 'nbdinfo --size "$uri"')
    return int(nbdcrypt("serve", path, *options, *ask, input=PASSPHRASE).out)


@pytest.mark.parametrize(
    ("size", "usable"), [("1", 4096), ("8M", 8 * MIB), ("1.5 MiB", 1536 * KIB), ("1MB", 1003520)]
)
def test_size_is_the_usable_size(tmp, size, usable):
    format_(tmp / "a", "--size", size)
    assert usable_bytes(tmp / "a") == usable
    assert (tmp / "a").stat().st_size == HEADER_BYTES + usable
    assert (tmp / "a").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    "options",
    [
        [],
        *(["--size", size] for size in ("0", "-1", "big", "1X", "9E", "9223372036854775807")),
        ["--size", "1M", "--sector-size", "1000"],
        ["--size", "1M", "--cipher", "cipher_null-ecb"],
        ["--size", "1M", "--cipher", "adiantum", "--authenticated"],
        ["--size", "1M", "--key-size", "136"],
        ["--size", "1M", "--label", "x" * 48],
        ["--size", "1M", "--offset", "8"],
        ["--size", "1M", "--type", "plain"],
        ["--size", "1M", "--key-file", "/nonexistent"],
        ["--size", "1M", "--key-file", "/dev/null"],
        ["--size", "1M", "--key-file", "/dev/zero"],
    ],
    ids=" ".join,
)
def test_bad_requests_leave_no_file(tmp, options):
    assert "error:" in format_(tmp / "a", *options, status=1).err
    assert not list(tmp.iterdir())


def test_a_failure_removes_the_new_file(tmp):
    limit = ("prlimit", f"--fsize={MIB}")
    command = (*limit, NBDCRYPT, "format", tmp / "a", "--size", "1M")
    assert "too large" in run(*command, *QUICK_KDF, input=b"key", status=4).err
    assert not list(tmp.iterdir())


def test_a_file_is_rounded_up_and_resized(tmp):
    image = sparse(tmp / "a", HEADER_BYTES + 5000)
    format_(image)
    assert usable_bytes(image) == 8192
    for size in (4 * MIB, MIB):
        format_(image, "--size", size, "--force")
        assert usable_bytes(image) == size


def test_too_small(tmp):
    with untouched(sparse(tmp / "a", 8 * MIB)):
        assert "too small" in format_(tmp / "a", status=4).err


def write_far_inside(path):
    with open(path, "r+b") as file:
        file.seek(30 * MIB)
        file.write(b"notes")


@pytest.mark.parametrize(
    ("fill", "name"),
    [
        (lambda p: run(tool("mkfs.ext4"), "-L", "photos", p), 'ext4 filesystem labelled "photos"'),
        (lambda p: run(tool("sfdisk"), p, input=b"label: gpt\n,\n"), "gpt partition table"),
        (format_, "LUKS volume"),
        (write_far_inside, "data of an unknown kind"),
    ],
)
def test_what_would_be_lost_is_named(tmp, fill, name):
    image = sparse(tmp / "a", 32 * MIB)
    fill(image)
    with untouched(image):
        done = format_(image, status=1)
    assert name in done.err and "--force" in done.err
    format_(image, "--force")
    found = run(tool("wipefs"), "--noheadings", "--output", "TYPE", image).out
    assert set(found.split()) == {"crypto_LUKS"}


def test_a_volume_overwritten_by_a_filesystem_stays_dead(volume):
    run(tool("mkswap"), "--force", volume.path)
    with untouched(volume.path):
        assert "it holds a swap" in nbdcrypt("serve", *volume.arguments, status=4).err


def test_terminal_asks_before_destroying_and_for_the_passphrase_twice(volume):
    command = ("format", volume.path, *QUICK_KDF)
    with untouched(volume.path):
        assert converse(command, ("Type yes", "no\n"))[0] == 1
        status, screen = converse(
            command, ("Type yes", "yes\n"), ("New passphrase", "one\n"), ("again", "two\n")
        )
        assert status == 2 and "do not match" in screen
    status, screen = converse(
        command, ("Type yes", "YES\n"), ("New passphrase", "s3cret\n"), ("again", "s3cret\n")
    )
    assert status == 0 and "s3cret" not in screen
    nbdcrypt("serve", volume.path, "--run", "true", input=b"s3cret\n")


def test_detached_header(tmp):
    header = ("--header", tmp / "header")
    made = Volume.format(tmp / "data", *header, size=MIB)
    assert made.path.stat().st_size == MIB
    data = random.Random(1).randbytes(MIB)
    volume = Volume(made.path, made.key_file, header)
    volume.write(data)
    assert volume.read() == data
    nbdcrypt("serve", *made.arguments, status=4)
    with untouched(tmp / "header"):
        assert "LUKS volume" in format_(tmp / "other", "--size", "1M", *header, status=1).err
    assert not (tmp / "other").exists()


def test_a_device_of_odd_length_gets_a_fixed_size(tmp):
    with loop_device(sparse(tmp / "a", HEADER_BYTES + MIB + 512)) as device:
        assert "before 2.7" in format_(device).err
        assert usable_bytes(device) == MIB
        assert "too small" in format_(device, "--size", "2M", "--force", status=4).err
        assert "loop device" in format_(tmp / "a", "--force", status=5).err


def test_a_mounted_device_is_never_touched(tmp):
    run(tool("mkfs.ext4"), sparse(tmp / "a", 32 * MIB))
    os.mkdir(tmp / "mnt")
    with loop_device(tmp / "a") as device:
        run("mount", "-o", "ro", device, tmp / "mnt")
        try:
            with untouched(device):
                assert f"mounted on {tmp}/mnt" in format_(device, "--force", status=5).err
        finally:
            run("umount", tmp / "mnt")


def test_an_open_volume_is_never_touched(volume):
    with volume.serve(), untouched(volume.path):
        format_(volume.path, "--force", status=5)


def test_an_open_volume_is_never_taken_for_a_header(volume, tmp):
    with volume.serve(), untouched(volume.path):
        format_(tmp / "new", "--size", "1M", "--header", volume.path, "--force", status=5)


def test_what_is_too_large_to_check_is_not_taken_for_blank(tmp):
    with loop_device(sparse(tmp / "a", 300 * MIB)) as device:
        assert "perhaps data" in format_(device, status=1).err


@pytest.mark.unsanitized
def test_too_little_memory_leaves_the_file_as_it_was(tmp):
    command = (NBDCRYPT, "format", sparse(tmp / "a", MIB), "--size", "8M")
    with untouched(tmp / "a"):
        cost = ("--pbkdf-memory", 1000000, "--pbkdf-force-iterations", 4)
        run("prlimit", f"--as={500 * MIB}", *command, *cost, input=b"key", status=3)


def test_an_interruption_before_the_first_write_changes_nothing(volume, tmp):
    with untouched(volume.path):
        command = ("format", *volume.arguments, *QUICK_KDF, "--size", "9M", "--force")
        interrupted(tmp, "ftruncate:when=1", *command)


def test_an_interrupted_format_is_not_taken_for_a_volume(volume, tmp):
    old_size = volume.path.stat().st_size
    command = ("format", *volume.arguments, *QUICK_KDF, "--size", "64M", "--authenticated", "-q")
    done = interrupted(tmp, "fdatasync:when=4", *command)
    assert f"cannot format {volume.path}: interrupted" in done.err
    assert "partly overwritten" in done.err
    assert "not a LUKS volume" in nbdcrypt("info", volume.path, status=4).err
    assert volume.path.stat().st_size == old_size


def test_a_format_that_fills_the_disk_gives_the_space_back(tmp):
    with small_filesystem(tmp, 20 * MIB) as directory:
        image = sparse(directory / "a", 0)
        assert "No space" in format_(image, "--size", "4G", "--authenticated", status=4).err
        assert image.stat().st_size == 0


def test_ctrl_c_while_making_the_filesystem_says_what_is_left(volume, tmp):
    if not os.access("/dev/fuse", os.R_OK | os.W_OK):
        pytest.skip("needs /dev/fuse")
    (tmp / "mkfs.ext4").write_text(f"#!/bin/sh\n: >{tmp}/began\nexec sleep 60\n")
    (tmp / "mkfs.ext4").chmod(0o755)
    env = {**os.environ, "PATH": f"{tmp}:{os.environ['PATH']}", "NBDCRYPT_RUNTIME_DIR": f"{tmp}/r"}
    options = ("--size", "8M", "--filesystem", "ext4", "-d", volume.key_file, *QUICK_KDF)
    command = (NBDCRYPT, "format", tmp / "new", *options)
    with subprocess.Popen(command, env=env, stderr=subprocess.PIPE, process_group=0) as process:
        eventually(lambda: process.poll() is not None or (tmp / "began").exists())
        os.killpg(process.pid, signal.SIGINT)
        said = process.communicate(timeout=60)[1].decode()
    assert process.returncode == 4 and f"{tmp}/new is a volume now, but has no filesystem" in said
    assert "repeat the command with --force" in said
    assert len(Volume(tmp / "new", volume.key_file).read()) == 8 * MIB


def test_messages_keep_the_partition_and_the_header(tmp):
    image = sparse(tmp / "card", 24 * MIB)
    run(tool("sfdisk"), image, input=b"2048,\n")
    command = ("format", image, "--partition", 1, "--size", "1M", *QUICK_KDF)
    answers = (f"passphrase for partition 1 of {image}", "a\n"), ("again", "a\n")
    assert converse(command, *answers)[0] == 0
    done = format_(tmp / "new", "--header", tmp / "h", status=1)
    assert f"format {tmp}/new --header {tmp}/h --size" in done.err
