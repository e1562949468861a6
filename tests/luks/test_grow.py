import os
from threading import Thread

import pytest
from luks import header
from luks.oracle import DATA_BYTES, fingerprint, info, luks_format, noise, opens, refused
from stack.mishaps import interrupted, meddled, small_filesystem
from support import GIB, KIB, MIB, NBDCRYPT, QUICK_KDF, Volume, nbdcrypt, run, tool

KINDS = pytest.mark.parametrize("kind", [(), ("--authenticated",)], ids=["wide", "authenticated"])


def filled(path, *options, size=MIB):
    volume = Volume.format(path, *options, size=size)
    volume.write(noise(MIB))
    return volume


def check(volume, size):
    """The old data is there, and all of the new size can be written."""
    assert info(volume.path, *volume.options)["size"] == size
    plaintext = volume.read()
    assert len(plaintext) == size and plaintext[:MIB] == noise(MIB)
    volume.write(noise(size, 1))
    assert volume.read() == noise(size, 1)


@KINDS
def test_size_lengthens_the_file(kind, tmp):
    volume = filled(tmp / "disk.img", *kind)
    assert "to 3 MiB" in nbdcrypt("grow", *volume.arguments, "--size", 3 * MIB - 100).out
    assert not info(volume.path)["fixed_size"]
    check(volume, 3 * MIB)


def resized_at_the_prompt(volume, size, *words):
    """Run a verb, and give the file that size while the key is awaited."""
    fifo = volume.path.with_suffix(".fifo")
    os.mkfifo(fifo)

    def answer():
        with fifo.open("wb") as key:
            os.truncate(volume.path, size)
            key.write(volume.key_file.read_bytes())

    Thread(target=answer, daemon=True).start()
    return nbdcrypt(*words, volume.path, "--key-file", fifo)


def test_room_that_comes_while_the_key_is_awaited_is_taken(tmp):
    volume = filled(tmp / "disk.img", "--authenticated")
    assert "Grew" in resized_at_the_prompt(volume, volume.path.stat().st_size + 2 * MIB, "grow").out
    assert len(volume.read()) > 2 * MIB


@pytest.mark.parametrize("size", [MIB, 20 * MIB, 60 * MIB])
def test_format_goes_by_the_size_after_the_prompt(tmp, size):
    volume = Volume.format(tmp / "disk.img", size=24 * MIB)
    resized_at_the_prompt(volume, size, "format", "--force", "--size", MIB, *QUICK_KDF)
    assert volume.path.stat().st_size == 17 * MIB and len(volume.read()) == MIB


@KINDS
def test_without_size_it_fills_a_file_that_has_grown(kind, tmp):
    volume = filled(tmp / "disk.img", *kind)
    entries = 8 * KIB if kind else 0
    os.truncate(volume.path, volume.path.stat().st_size + MIB + entries)
    nbdcrypt("grow", *volume.arguments)
    check(volume, 2 * MIB)
    assert "all that there is room for" in nbdcrypt("grow", *volume.arguments).out


@KINDS
def test_it_never_shrinks_and_never_touches_an_open_volume(kind, tmp):
    volume = filled(tmp / "disk.img", *kind)
    refused(volume, "grow", "--size", "512K", status=1, saying="never shrinks")
    refused(volume, "grow", "--size", 2**63 - 1, status=1, saying="too large")
    with volume.serve("--readonly"):
        refused(volume, "grow", "--size", "2M", status=5, saying="in use")


def test_only_an_authenticated_volume_needs_its_key(tmp):
    nbdcrypt("grow", filled(tmp / "wide.img").path, "--size", "2M")
    volume = filled(tmp / "disk.img", "--authenticated")
    volume.key_file.write_bytes(b"wrong")
    refused(volume, "grow", "--size", "2M", status=2, saying="wrong passphrase")


def test_odd_length_gets_a_fixed_size_until_it_is_even_again(tmp):
    volume = filled(tmp / "disk.img")
    os.truncate(volume.path, 18 * MIB + 512)
    assert "before 2.7" in nbdcrypt("grow", volume.path).err
    assert header.metadata(volume.path)["segments"]["0"]["size"] == str(2 * MIB)
    assert opens(volume.path, volume.key_file)
    nbdcrypt("grow", volume.path, "--size", "3M")
    assert header.metadata(volume.path)["segments"]["0"]["size"] == "dynamic"
    check(volume, 3 * MIB)


@KINDS
def test_partition_bounds_the_growth(kind, tmp):
    card = tmp / "card.img"
    card.write_bytes(b"")
    os.truncate(card, 40 * MIB)
    run(tool("sfdisk"), "--no-reread", "--no-tell-kernel", card, input=b"2048,30M,83\n")
    options = ("--partition", 1)
    volume = Volume.format(card, *options, *kind, size=MIB)
    volume.options = options
    volume.write(noise(MIB))
    refused(volume, "grow", "--size", "15M", status=4, saying="enlarge the partition")
    nbdcrypt("grow", *volume.arguments, "--size", "2M")
    check(volume, 2 * MIB)
    assert card.stat().st_size == 40 * MIB and not any(header.read_at(card, 31 * MIB, 9 * MIB))


def test_header_from_before_growing_is_put_right_by_growing_again(tmp):
    volume = filled(tmp / "disk.img", "--authenticated")
    with header.editing(volume.path) as metadata:
        metadata["segments"]["0"]["size"] = str(volume.path.stat().st_size - 16 * MIB)
    nbdcrypt("header", "backup", volume.path, tmp / "bak")
    nbdcrypt("grow", *volume.arguments, "--size", "2M")
    nbdcrypt("header", "restore", volume.path, tmp / "bak")
    nbdcrypt("grow", *volume.arguments)
    check(volume, 2 * MIB)


def test_luks1_and_detached_volumes_grow_with_their_header_untouched(tmp):
    old = luks_format(tmp / "old.img", "--type", "luks1")
    before = old.path.read_bytes()
    nbdcrypt("grow", old.path, "--size", 2 * DATA_BYTES)
    assert old.path.read_bytes() == before + bytes(DATA_BYTES)

    options = ("--header", tmp / "header")
    volume = Volume.format(tmp / "disk.img", *options, size=MIB)
    volume.options = options
    volume.write(noise(MIB))
    before = fingerprint(tmp / "header")
    nbdcrypt("grow", *volume.arguments, "--size", "2M")
    assert fingerprint(tmp / "header") == before
    check(volume, 2 * MIB)


def shape(volume):
    """What a failed attempt must leave as it was."""
    facts = info(volume.path, *volume.options)
    return facts["size"], facts["fixed_size"], volume.path.stat().st_size


def test_a_full_disk_gets_its_space_back(tmp):
    with small_filesystem(tmp, 32 * MIB) as directory:
        volume = filled(directory / "disk.img", "--authenticated")
        before, blocks = shape(volume), volume.path.stat().st_blocks
        done = nbdcrypt("grow", *volume.arguments, "--size", "8G", status=4)
        assert (shape(volume), volume.path.stat().st_blocks) == (before, blocks)
        assert "No space" in done.err and "still has 1 MiB" in done.err

        os.truncate(volume.path, 8 * GIB)
        nbdcrypt("grow", *volume.arguments, status=4)
        assert volume.path.stat().st_blocks == blocks and volume.read() == noise(MIB)


@pytest.mark.parametrize("fixed", [False, True], ids=["dynamic", "fixed"])
def test_an_interruption_leaves_the_old_size_or_the_new_one(fixed, tmp):
    volume = filled(tmp / "disk.img", "--authenticated")
    if fixed:
        with header.editing(volume.path) as metadata:
            metadata["segments"]["0"]["size"] = str(volume.path.stat().st_size - 16 * MIB)
    before, command = shape(volume), ("grow", *volume.arguments, "--size", "2M")
    for flush in range(1, 20):
        done = interrupted(tmp, f"fdatasync:when={flush}", *command)
        if shape(volume) != before:
            break
        assert "interrupted" in done.err and "still has 1 MiB" in done.err
        assert volume.read() == noise(MIB)
    assert flush > 3 and "still has" not in done.err
    check(volume, 2 * MIB)


def test_the_file_is_never_cut_once_a_size_record_covers_it(tmp):
    volume = filled(tmp / "disk.img", "--authenticated")
    prefix = meddled(tmp, "fdatasync:when=4:error=ENOSPC")  # that of the first new record
    done = run(*prefix, NBDCRYPT, "grow", *volume.arguments, "--size", "2M", status=4)
    assert f"run: nbdcrypt grow {volume.path}" in done.err
    check(volume, 2 * MIB)


def test_a_length_that_cannot_be_stored_is_taken_back(tmp):
    volume = filled(tmp / "disk.img")
    before, prefix = shape(volume), meddled(tmp, "fsync:when=1:error=ENOSPC")
    run(*prefix, NBDCRYPT, "grow", volume.path, "--size", "2M", status=4)
    assert shape(volume) == before
