"""Data is never written over a header, whatever --header or plain mode say."""

import contextlib
import os

import nbd
import pytest
from luks import header
from luks.oracle import DATA_BYTES, cryptsetup, key_file, luks_format, noise, refused
from stack.helpers import FILTER, loop_device, nbdkit, sparse, untouched
from support import KIB, MIB, Volume, connect, nbdcrypt, run, tool

IMPORT = ("import", "--from", "-", "--force")
OVERWRITE = "would overwrite its header"


@pytest.fixture
def detached(tmp):
    """A volume whose data starts at 0, and whose header is a file of 1 MiB."""
    options = ("--header", tmp / "d.hdr")
    volume = luks_format(tmp / "d.img", *options, "--luks2-keyslots-size", "992k", offset=0)
    volume.options = options
    return volume


@pytest.fixture(params=["header", "plain"])
def intruder(request, detached, tmp):
    """Opens any file as data that starts at 0."""
    if request.param == "header":
        return lambda path, *more: Volume(path, detached.key_file, (*detached.options, *more))
    key = key_file(tmp / "raw.key", noise(32))
    return lambda path, *more: Volume(path, key, ("--type", "plain", *more))


def write_refused(volume, saying=OVERWRITE):
    with untouched(volume.path):
        done = nbdcrypt(*IMPORT, *volume.arguments, input=noise(DATA_BYTES), status=1)
    assert saying in done.err


def partitioned(path, *contents):
    """An image with a partition of 3 MiB for each content."""
    sparse(path, (1 + 3 * len(contents)) * MIB)
    run(tool("sfdisk"), "--no-reread", "--no-tell-kernel", path, input=b",3M\n" * len(contents))
    for index, content in enumerate(contents):
        header.write_at(path, (1 + 3 * index) * MIB, content)
    return path


def test_no_verb_takes_a_header_for_its_own_data(detached, tmp):
    itself = Volume(tmp / "d.hdr", detached.key_file, detached.options)
    for verb in (IMPORT, ("serve", "--run", "true"), ("grow", "--size", "2M")):
        assert "detached header" in refused(itself, *verb, status=1, saying=OVERWRITE).err


@pytest.mark.parametrize("alias", ["symlink", "link", "server", "loop"])
def test_another_name_for_the_header_is_seen_through(alias, detached, tmp):
    path = tmp / "d.hdr"
    with untouched(path), contextlib.ExitStack() as stack:
        if alias == "server":
            other = stack.enter_context(nbdkit(tmp, "file", path))
        elif alias == "loop":
            other = stack.enter_context(loop_device(path))
        else:
            getattr(os, alias)(path, other := tmp / "alias")
        done = nbdcrypt(*IMPORT, other, *detached.arguments[1:], input=noise(4096), status=1)
    assert OVERWRITE in done.err


@pytest.mark.parametrize(
    "version, damage",
    [
        ("luks2", {}),
        ("luks2", {0: bytes(4096)}),
        ("luks2", {5000: b"x", 16 * KIB + 5000: b"x"}),
        ("luks1", {}),
        ("luks1", {108: bytes(4)}),
        ("luks1", {4: b"\xde\xad"}),
    ],
    ids=["luks2", "first-copy", "both-copies", "luks1", "luks1-damaged", "luks1-reencrypting"],
)
def test_an_image_with_its_own_header_is_only_read(version, damage, intruder, tmp):
    path = luks_format(tmp / "own.img", "--type", version).path
    for offset, data in damage.items():
        header.write_at(path, offset, data)
    write_refused(intruder(path))
    assert len(intruder(path).read()) == path.stat().st_size


def test_headers_in_partitions_are_protected(intruder, tmp):
    card = partitioned(tmp / "card.img", b"", luks_format(tmp / "own.img").path.read_bytes())
    write_refused(intruder(card, "--partition", 2), f"partition 2 of {card}: it is a LUKS")
    write_refused(intruder(card), "header in its partition 2")
    beside = intruder(card, "--partition", 1)
    beside.write(noise(DATA_BYTES))
    assert beside.read()[:DATA_BYTES] == noise(DATA_BYTES)


def test_a_partition_table_alone_stops_nothing(intruder, tmp):
    volume = intruder(partitioned(tmp / "card.img", b""))
    volume.write(noise(DATA_BYTES))
    assert volume.read()[:DATA_BYTES] == noise(DATA_BYTES)


@pytest.mark.parametrize(
    "damage", [b"", noise(32 * KIB), b"LUKS\xba\xbe\0\2" + bytes(20 * KIB)], ids=len
)
def test_a_backup_writes_to_its_own_volume(damage, tmp):
    volume = luks_format(tmp / "own.img")
    nbdcrypt("header", "backup", volume.path, tmp / "bak")
    header.write_at(volume.path, 0, damage)
    Volume(volume.path, volume.key_file, ("--header", tmp / "bak")).write(noise(DATA_BYTES))
    nbdcrypt("header", "restore", volume.path, tmp / "bak")
    assert volume.read() == noise(DATA_BYTES)


def test_a_backup_does_not_write_to_another_volume(tmp):
    one, other = luks_format(tmp / "one.img"), luks_format(tmp / "other.img")
    cryptsetup("luksHeaderBackup", one.path, "--header-backup-file", tmp / "bak")
    write_refused(Volume(other.path, one.key_file, ("--header", tmp / "bak")), "ruin its data")


def test_a_leftover_header_goes_with_format_or_as_the_hint_says(detached, tmp):
    options = ("--header", tmp / "new.hdr")
    formatted = Volume.format(luks_format(tmp / "a.img").path, *options, "--force", size=None)
    formatted.options = options
    wiped = Volume(luks_format(tmp / "b.img").path, detached.key_file, detached.options)
    write_refused(wiped, "wipefs --all")
    run(tool("wipefs"), "--all", wiped.path)
    for volume in (formatted, wiped):
        volume.write(noise(DATA_BYTES))
        assert volume.read()[:DATA_BYTES] == noise(DATA_BYTES)


def filter_over(path, volume, header_file):
    return (
        f"--filter={FILTER}",
        "file",
        path,
        f"header={header_file}",
        f"key-file={volume.key_file}",
    )


@pytest.mark.parametrize("image", ["d.hdr", "own.img"])
def test_the_filter_alone_protects_a_header(image, detached, tmp, capfd):
    luks_format(tmp / "own.img")
    arguments = filter_over(tmp / image, detached, tmp / "d.hdr")
    client = nbd.NBD()
    with untouched(tmp / image), pytest.raises(nbd.Error):
        client.connect_command(["nbdkit", "-s", "--log=stderr", *map(str, arguments)])
        client.pwrite(noise(4096), 0)
    assert OVERWRITE in capfd.readouterr().err
    with nbdkit(tmp, "-r", *arguments) as uri, connect(uri) as reader:
        assert len(reader.pread(4096, 0)) == 4096


def test_the_filter_alone_writes_with_a_backup(tmp):
    volume = luks_format(tmp / "own.img")
    nbdcrypt("header", "backup", volume.path, tmp / "bak")
    with nbdkit(tmp, *filter_over(volume.path, volume, tmp / "bak")) as uri, connect(uri) as client:
        client.pwrite(noise(DATA_BYTES), 0)
    assert volume.read() == noise(DATA_BYTES)


def with_bad_block(path, offset):
    """A server of the image that cannot read the byte at this offset."""
    sound = f"[ {offset} -lt $4 ] || [ {offset} -ge $(($3 + $4)) ]"
    read = f"{sound} && dd if={path} skip=$4 count=$3 iflag=skip_bytes,count_bytes status=none"
    write = f"dd of={path} seek=$4 oflag=seek_bytes conv=notrunc bs=64k status=none"
    methods = (f"get_size=stat -c %s {path}", f"pread={read}", f"pwrite={write}", "flush=true")
    return nbdkit(path.parent, "eval", *methods)


@pytest.mark.unsanitized  # the plugin's dd would inherit the sanitizer
@pytest.mark.parametrize("offset", [8 * KIB + 512, 3 * MIB - 1], ids=["start", "end"])
def test_a_bad_block_does_not_stop_writing(offset, detached):
    os.truncate(detached.path, 3 * MIB)
    with with_bad_block(detached.path, offset) as address:
        said = nbdcrypt(*IMPORT, address, *detached.arguments[1:], input=noise(DATA_BYTES)).err
    assert ("not checked for headers in partitions" in said) == (offset < MIB)
    assert detached.read()[:DATA_BYTES] == noise(DATA_BYTES)


@pytest.mark.unsanitized
def test_a_bad_block_does_not_hide_a_header_in_a_partition(intruder, tmp):
    card = partitioned(tmp / "card.img", luks_format(tmp / "own.img").path.read_bytes(), b"")
    with untouched(card), with_bad_block(card, 7 * MIB - 1) as address:
        done = nbdcrypt(*IMPORT, *intruder(address).arguments, input=noise(4096), status=1)
    assert "header in its partition 1" in done.err
