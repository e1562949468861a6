"""Blocks that the disk cannot read, among those that opening a volume needs."""

import contextlib
import json

import pytest
from auth.image import SECTOR, Image, noise, replaced
from auth.reader import GROUPS, SIZE_RECORDS, SLOTS
from stack.helpers import nbdkit
from support import Volume, nbdcrypt

SIZE = 16 * SECTOR
OLD, NEW = noise(SIZE, 1), noise(SIZE, 2)


@pytest.fixture
def image(tmp):
    image = Image.new(tmp / "a.img", size=SIZE)
    image.write(OLD)
    return image


@contextlib.contextmanager
def failing(image, *offsets):
    """The image on a disk that cannot read the 512 bytes at each of these offsets."""
    starts = [0, *(image.start + offset + 512 for offset in offsets)]
    ends = [*(image.start + offset for offset in offsets), image.path.stat().st_size]
    readable = image.path.with_name("readable")
    lines = (f"{start:#x} {end - start:#x} +\n" for start, end in zip(starts, ends, strict=True))
    readable.write_text("0x0 +\n" + "".join(lines))
    plugin = ("--filter=ddrescue", "file", image.path, f"ddrescue-mapfile={readable}")
    with nbdkit(image.path.parent, *plugin) as uri:
        yield Volume(uri, image.key_file)


def salvage(volume, status):
    return nbdcrypt("export", *volume.arguments, "--salvage", "--to", "-", status=status)


def verify(volume, status):
    return json.loads(nbdcrypt("verify", *volume.arguments, "--json", status=status).out)


def assert_only_salvage_opens(volume):
    for verb in ("export", "--to", "-"), ("serve", "--readonly", "--run", "true"):
        done = nbdcrypt(*verb, *volume.arguments, status=4)
        assert "export --salvage" in done.err and done.stdout == b""


def crash_after_writing(image, in_place):
    """Leave NEW committed to slot 0, and in its place or not."""
    groups = image.peek(GROUPS)
    with image.connect() as disk:
        disk.pwrite(NEW, 0)
        disk.flush()
        front = image.journal_after_commit(2)
    image.poke(0, front if in_place else front + groups)


@pytest.mark.parametrize("offsets", [SLOTS[:1], SLOTS[1:], SLOTS])
def test_a_closed_volume_is_saved_whole_without_its_journal(image, offsets):
    with failing(image, *offsets) as volume:
        done = salvage(volume, 6)
        assert done.stdout == OLD and "unreadable: the journal" in done.err
        report = verify(volume, 6)
        assert report["journal_unreadable"] and not report["intact"] and report["damaged"] == []
        assert_only_salvage_opens(volume)


def test_writes_lost_with_the_journal_are_not_passed_over_in_silence(image):
    crash_after_writing(image, in_place=False)
    with failing(image, SLOTS[0]) as volume:
        done = salvage(volume, 6)
        assert done.stdout == OLD and "may lack its last writes" in done.err
        assert "may lack its last writes" in nbdcrypt("verify", *volume.arguments, status=6).out
    with failing(image, SLOTS[1]) as volume:
        assert salvage(volume, 6).stdout == NEW


def test_unreadable_ciphertext_in_the_journal_costs_its_own_sector(image):
    crash_after_writing(image, in_place=False)
    with failing(image, SLOTS[0] + 4 * SECTOR) as volume:
        assert salvage(volume, 6).stdout == replaced(NEW, 3 * SECTOR, bytes(SECTOR))
        report = verify(volume, 6)
        assert report["damaged"] == [{"offset": 3 * SECTOR, "length": SECTOR}]
        assert not report["journal_unreadable"]


def test_it_costs_nothing_once_the_sector_is_in_its_place(image):
    crash_after_writing(image, in_place=True)
    with failing(image, SLOTS[0] + 4 * SECTOR) as volume:
        assert volume.read() == NEW


def test_without_a_size_record_the_volume_fills_its_image(image):
    with failing(image, SIZE_RECORDS[0]) as volume:
        assert volume.read() == OLD
    with failing(image, *SIZE_RECORDS) as volume:
        done = salvage(volume, 6)
        assert done.stdout == OLD and "unreadable: the record of the size" in done.err
        assert verify(volume, 6)["size_unreadable"]
        assert_only_salvage_opens(volume)
