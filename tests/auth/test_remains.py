"""A closed volume holds no earlier content of a sector that could be put back."""

import pytest
from auth.image import SECTOR, Image, noise
from auth.reader import GROUPS, SIZE_RECORDS, SLOTS
from support import MIB, nbdcrypt

BODIES = [(SLOTS[0] + SECTOR, SIZE_RECORDS[1]), (SLOTS[1] + SECTOR, GROUPS)]


def remaining_bytes(image):
    """How many bytes of the slots, after their first blocks, are not zero."""
    return sum(end - start - image.peek(start, end - start).count(0) for start, end in BODIES)


@pytest.mark.parametrize("sector_bytes", [512, 4096])
@pytest.mark.parametrize("change", ["write", "discard"])
def test_a_clean_close_leaves_no_earlier_sector(tmp, sector_bytes, change):
    image = Image.new(tmp / "a.img", "--sector-size", sector_bytes, size=5 * MIB)
    last = 5 * MIB // sector_bytes - 1
    with image.connect("--allow-discards") as disk:
        disk.pwrite(noise(5 * MIB), 0)
        disk.flush()
        journal = image.peek(0, GROUPS)
        for _ in range(2):  # a short batch over each long one
            if change == "write":
                disk.pwrite(bytes(sector_bytes), last * sector_bytes)
            else:
                disk.trim(sector_bytes, last * sector_bytes)
            disk.flush()
    assert len(journal) - journal.count(0) > 4 * MIB
    assert remaining_bytes(image) == 0
    assert image.read() == noise(5 * MIB)[:-sector_bytes] + bytes(sector_bytes)


@pytest.mark.parametrize("emptied", [False, True], ids=["crashed", "emptied-but-not-erased"])
def test_the_next_writer_erases_what_another_left(tmp, emptied):
    image = Image.new(tmp / "a.img")
    with image.connect() as disk:
        disk.pwrite(noise(MIB), 0)
        disk.flush()
        front = image.journal_after_commit(1)
    for start, end in BODIES if emptied else [(0, GROUPS)]:
        image.poke(start, front[start:end])
    assert image.read() == noise(MIB) and remaining_bytes(image) > MIB / 2

    nbdcrypt("serve", *image.arguments, "--run", "true")
    assert image.read() == noise(MIB) and remaining_bytes(image) == 0


def test_erasing_takes_no_new_room_in_a_sparse_image(tmp):
    image = Image.new(tmp / "a.img")
    before = image.path.stat().st_blocks
    nbdcrypt("serve", *image.arguments, "--run", "true")
    assert image.path.stat().st_blocks == before
