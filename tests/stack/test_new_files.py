"""A new file appears under its name only when it is whole, on any filesystem."""

import random
import signal

import pytest
from stack.helpers import untouched
from stack.mishaps import (
    STOP_SIGNALS,
    interrupted,
    meddled,
    names,
    paused,
    plain_filesystem,
    small_filesystem,
)
from support import MIB, NBDCRYPT, QUICK_KDF, Volume, nbdcrypt, run

DATA = random.Random(1).randbytes(2 * MIB)
NO_LINKS = ("linkat:error=EPERM",)


@pytest.fixture(params=["O_TMPFILE", "fuse"])
def directory(request, tmp):
    if request.param == "fuse":
        with plain_filesystem(tmp) as mounted:
            yield mounted
    else:
        (tmp / "here").mkdir()
        yield tmp / "here"


@pytest.fixture
def volume(tmp):
    volume = Volume.format(tmp / "disk.img", size=len(DATA))
    volume.write(DATA)
    return volume


def test_an_unfinished_export_leaves_the_old_file_and_nothing_else(volume, tmp, directory):
    old = directory / "old"
    old.write_bytes(b"last week's copy")
    command = ("export", *volume.arguments, "--force", "--to")
    with untouched(old):
        for out in (old, directory / "new"):
            run("prlimit", f"--fsize={MIB}", NBDCRYPT, *command, out, status=4)
            for number in STOP_SIGNALS:
                interrupted(tmp, "write:when=1", *command, out, number=number)
            assert names(directory) == {"old"}
    nbdcrypt(*command, old)
    assert old.read_bytes() == DATA and old.stat().st_mode & 0o777 == 0o600
    assert names(directory) == {"old"}


def test_a_killed_export_leaves_at_most_a_private_draft(volume, tmp, directory):
    command = ("export", *volume.arguments, "--to", directory / "out")
    interrupted(tmp, "write:when=1", *command, number=signal.SIGKILL)
    left = [(n[:-8], (directory / n).stat().st_mode & 0o777) for n in names(directory)]
    assert left == ([("nbdcrypt-unfinished-", 0o600)] if directory.is_mount() else [])


def test_a_draft_is_removed_before_it_is_closed(volume, tmp):
    """The other order races in libfuse, which then keeps the plaintext under a hidden name."""
    with plain_filesystem(tmp) as directory:
        command = ("export", *volume.arguments, "--to", directory / "out")
        with paused(tmp, "/^unlink:when=1", *command, also=["fdatasync:error=EIO"]) as process:
            assert list(directory.glob(".fuse_hidden*"))
        assert process.returncode == 4 and not names(directory)


def test_an_ignored_hangup_stays_ignored(volume, tmp, directory):
    prefix = (*meddled(tmp, "write,pwrite64:when=1:signal=HUP"), "nohup", NBDCRYPT)
    run(*prefix, "export", *volume.arguments, "--to", directory / "out")
    assert (directory / "out").read_bytes() == DATA
    run(*prefix, "format", directory / "new", "--size", "1M", "-d", volume.key_file, *QUICK_KDF)
    assert "SIGHUP" in (tmp / "trace").read_text() and names(directory) == {"out", "new"}


def test_a_file_that_appears_meanwhile_is_never_replaced(volume, tmp, directory):
    out = directory / "out"
    for also in ((), NO_LINKS) if directory.is_mount() else ((),):
        command = ("export", *volume.arguments, "--to", out)
        with paused(tmp, "fdatasync:when=1", *command, also=also) as process:
            assert not out.exists()
            out.write_bytes(b"theirs")
        assert process.returncode == 4 and "taken the name" in process.err
        assert out.read_bytes() == b"theirs" and names(directory) == {"out"}
        out.unlink()


def test_neither_links_nor_a_careful_rename_are_needed(volume, tmp):
    with plain_filesystem(tmp) as directory:
        out = directory / ("n" * 255)
        run(*meddled(tmp, *NO_LINKS), NBDCRYPT, "export", *volume.arguments, "--to", out)
        assert "INJECTED" in (tmp / "trace").read_text()
        assert out.read_bytes() == DATA and names(directory) == {out.name}


def test_replacing_says_that_it_takes_room_for_both(volume, tmp):
    with small_filesystem(tmp, 3 * MIB) as directory:
        (directory / "out").write_bytes(DATA[::-1])
        with untouched(directory / "out"):
            done = nbdcrypt("export", *volume.arguments, "-q", "--to", directory / "out", status=4)
    assert "room for both" in done.err


def format_command(volume, directory):
    place = (directory / "new", "--header", directory / "header")
    return ("format", *place, "--size", "8M", "--authenticated", "-d", volume.key_file, *QUICK_KDF)


def test_an_interrupted_format_leaves_no_files(volume, tmp, directory):
    command = format_command(volume, directory)
    for moment in ("ftruncate:when=2", "pwrite64:when=2", "fdatasync:when=4"):
        interrupted(tmp, moment, *command)
        assert not names(directory)
    assert f"Formatted {directory}/new:" in nbdcrypt(*command).out
    assert names(directory) == {"new", "header"}
    made = Volume(directory / "new", volume.key_file, ("--header", directory / "header"))
    assert made.read() == bytes(8 * MIB)


def test_format_leaves_no_header_for_an_image_whose_name_was_taken(volume, tmp, directory):
    with paused(tmp, "fdatasync:when=1", *format_command(volume, directory)) as process:
        assert not {"new", "header"} & names(directory)
        (directory / "new").write_bytes(b"theirs")
    assert process.returncode == 4 and "taken the name" in process.err
    assert names(directory) == {"new"} and (directory / "new").read_bytes() == b"theirs"


def test_a_new_image_cannot_be_its_own_detached_header(tmp):
    command = ("format", "a", "--header", tmp / "a", "--size", "1M", *QUICK_KDF)
    assert "different files" in nbdcrypt(*command, cwd=tmp, input=b"key", status=1).err
    assert not names(tmp)


def test_an_interrupted_header_backup_leaves_no_file(volume, tmp, directory):
    command = ("header", "backup", volume.path, directory / "backup")
    interrupted(tmp, "pwrite64:when=1", *command)
    assert not names(directory)
    nbdcrypt(*command)
    assert names(directory) == {"backup"}
    nbdcrypt("key", "test", *volume.arguments, "--header", directory / "backup")


def test_an_interrupted_enable_leaves_no_file(volume, tmp, directory, monkeypatch):
    monkeypatch.setenv("NBDCRYPT_CONFIG_DIR", str(directory))
    interrupted(tmp, "write:when=1", "enable", volume.path, "v")
    assert not names(directory)
    nbdcrypt("enable", volume.path, "v")
    assert names(directory) == {"v.conf"}
