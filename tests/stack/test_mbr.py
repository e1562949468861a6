"""An MBR does not name its sector size. A partition's number means what Linux takes it to mean."""

import contextlib
import json
import os
import random
import struct

import pytest
from stack.helpers import loop_device, sparse, untouched
from stack.layered import filesystem, follow
from stack.web import web_server
from support import MIB, QUICK_KDF, Volume, nbdcrypt

DATA = random.Random(1).randbytes(MIB)
COUNT = 34816  # sectors of 512 bytes for a volume of 1 MiB
DOUBT = "but may be made for 4096-byte sectors"


def disk(path, *entries, size=200 * MIB, contents=()):
    """entries are (first sector, sector count); contents are (offset, bytes)."""
    table = b"".join(struct.pack("<4xB3xII", 0x83, *entry) for entry in entries)
    path.unlink(missing_ok=True)
    with sparse(path, size).open("r+b") as file:
        for offset, data in ((446, table.ljust(64, b"\0") + b"\x55\xaa"), *contents):
            file.seek(offset)
            file.write(data)
    return path


def bytes_at(path, offset, count):
    with path.open("rb") as file:
        file.seek(offset)
        return file.read(count)


@pytest.fixture(scope="module")
def headers(tmp_path_factory):
    """Two volumes' UUIDs, with both copies of their headers."""
    directory = tmp_path_factory.mktemp("headers")
    paths = [Volume.format(directory / name, size=MIB).path for name in "ab"]
    return [(bytes_at(path, 168, 36).decode(), bytes_at(path, 0, 32768)) for path in paths]


@pytest.fixture
def plain(tmp):
    (tmp / "raw").touch(0o600)
    (tmp / "raw").write_bytes(DATA[:32])
    return ("--type", "plain", "--key-file", tmp / "raw")


def uuid_in(image, number):
    done = nbdcrypt("info", image, "--partition", number, "--json", status=None)
    assert done.returncode in (0, 4), done.err
    return json.loads(done.out)["uuid"] if done.returncode == 0 else None


def test_one_partition_is_never_taken_for_another(tmp):
    image = disk(tmp / "disk", (256, 1792), (2048, COUNT))
    key = Volume.format(image, "--partition", 2, size=None).key_file
    assert bytes_at(image, MIB, 4) == b"LUKS"
    assert "--partition 2 for a LUKS volume" in nbdcrypt("info", image, status=4).err
    said = nbdcrypt("key", "erase", image, "--partition", 1, "--force", status=4).err
    assert "losetup" not in said
    assert "warning" not in nbdcrypt("key", "test", image, "--partition", 2, "-d", key).err


@pytest.mark.parametrize(
    "entries",
    [[(256, COUNT)], [(2048, COUNT)], [(63, 8000), (8063, COUNT)], [(40000, COUNT), (256, COUNT)]],
    ids=["usual", "over-its-header", "over-its-neighbour", "out-of-order-and-cut-short"],
)
def test_a_volume_under_the_other_reading_is_not_written_over(tmp, plain, entries):
    volume, offset = Volume.format(tmp / "volume", size=MIB), entries[-1][0] * 4096
    image = disk(tmp / "disk", *entries, contents=[(offset, volume.path.read_bytes())])
    place, key = (image, "--partition", len(entries)), ("-d", volume.key_file)
    nbdcrypt("header", "backup", volume.path, tmp / "copy")
    assert "for 4096-byte sectors" in nbdcrypt("info", *place, status=None).err
    with untouched(image):
        for command in (
            ("header", "restore", *place, tmp / "copy", "--force"),
            ("serve", *place, "--header", tmp / "copy", *key, "--run=true"),
            ("serve", *place, *plain, "--run=true"),
            ("format", *place, *key, "--force"),
        ):
            said = nbdcrypt(*command, status=1).err
            assert "on a guess" in said and f"--offset {offset} " in said


def test_a_writer_refuses_at_the_start_and_not_once_a_filesystem_is_gone(tmp, plain, headers):
    contents = [(MIB, filesystem(tmp)), (8 * MIB, headers[0][1])]
    image = disk(tmp / "disk", (2048, COUNT), contents=contents)
    place = (image, "--partition", 1)
    with untouched(image):
        for verb in ("encrypt", "format"):
            command = (verb, *place, "--header", tmp / "header", *plain[2:], *QUICK_KDF, "--force")
            assert "the partition's own device" in nbdcrypt(*command, status=1).err
    assert len(nbdcrypt("export", *place, *plain, "--to", "-").stdout) == COUNT * 512


def test_an_address_that_is_only_read_counts_as_a_reader(tmp, plain, headers):
    image = disk(tmp / "disk", (256, 512), size=4 * MIB, contents=[(MIB, headers[0][1])])
    with web_server(image.read_bytes()) as url:
        place = (url, "--partition", 1, *plain)
        direct = os.environ | {"no_proxy": "127.0.0.1"}
        done = nbdcrypt("serve", *place, "--run", 'nbdinfo --size "$uri"', env=direct)
    assert int(done.out) == 512 * 512


def test_a_stale_header_does_not_beat_a_filesystem(tmp, headers):
    contents = [(256 * 512, filesystem(tmp)), (MIB, headers[0][1])]
    image = disk(tmp / "disk", (256, COUNT), contents=contents)
    said = nbdcrypt("info", image, "--partition", 1, status=4).err
    assert "ext2" in said and DOUBT in said


def test_a_deleted_partitions_header_does_not_lock_a_volume_out(tmp, plain, headers):
    image = disk(tmp / "disk", (2048, 2048), contents=[(8 * MIB, headers[0][1])])
    volume = Volume(image, tmp / "raw", ("--partition", 1, *plain[:2]))
    volume.write(DATA)
    assert volume.read() == DATA and bytes_at(image, MIB, 16) != bytes(16)
    assert DOUBT in nbdcrypt("info", image, "--partition", 1, status=4).err


def test_a_number_that_may_be_another_partitions_earns_a_warning(tmp, headers):
    contents = [(MIB, headers[0][1]), (8 * MIB, headers[1][1])]
    image = disk(tmp / "disk", (256, 1792), (2048, COUNT), contents=contents)
    done = nbdcrypt("info", image, "--partition", 2)
    assert headers[0][0] in done.out and DOUBT in done.err


def test_a_detached_header_goes_with_the_disks_own_reading(tmp):
    image, header = disk(tmp / "disk", (256, 2048)), ("--header", tmp / "header")
    key = Volume.format(image, "--partition", 1, *header, size=None).key_file
    Volume(image, key, ("--partition", 1, *header)).write(DATA)
    (tmp / "alone").write_bytes(bytes_at(image, 256 * 512, MIB))
    assert Volume(tmp / "alone", key, header).read() == DATA
    done = nbdcrypt("export", image, "--partition", 1, *header, "-d", key, "--to", "-")
    assert done.stdout == DATA and done.err.count(DOUBT) == 1


def test_a_stale_signature_only_earns_a_warning(tmp, plain):
    image = disk(tmp / "disk", (2048, COUNT), contents=[(8 * MIB, filesystem(tmp))])
    done = nbdcrypt("export", image, "--partition", 1, *plain, "--to", "-")
    assert len(done.stdout) == COUNT * 512 and DOUBT in done.err
    assert f"--offset {8 * MIB} --sizelimit {COUNT * 4096} " in done.err
    Volume.format(image, "--partition", 1, "--force", size=None)
    assert bytes_at(image, MIB, 4) == b"LUKS"


def test_a_header_is_spared_under_either_reading(tmp, plain, headers):
    for offset in (MIB, 8 * MIB):
        stale = (9 * MIB - offset, filesystem(tmp))
        image = disk(tmp / "disk", (2048, COUNT), contents=[(offset, headers[0][1]), stale])
        said = nbdcrypt("serve", image, *plain, "--run=true", status=1).err
        assert "overwrite the header in its partition 1" in said


def test_nothing_is_written_on_a_guess(tmp, plain):
    image = disk(tmp / "disk", (2048, COUNT), size=20 * MIB)
    with loop_device(image, "--sector-size", 4096) as device:
        place = (device, "--partition", 1)
        with untouched(image):
            for command in (
                ("import", *place, *plain, "--from", tmp / "raw", "--force"),
                ("encrypt", *place, *plain[2:], "--force"),
                ("format", *place, *plain[2:], "--force"),
            ):
                said = nbdcrypt(*command, status=1).err
                assert "made for 512-byte sectors" in said and "on a guess" in said
            read = nbdcrypt("export", *place, *plain, "--to", "-")
            assert len(read.stdout) == COUNT * 512 and "made for 512-byte sectors" in read.err
        formatting = f"nbdcrypt format {{}} -d raw {' '.join(QUICK_KDF)}; losetup -d {{}}"
        follow(said, tmp / "raw", formatting)
    assert bytes_at(image, MIB, 4) == b"LUKS"


@pytest.mark.parametrize(
    ("own", "seeds"),
    [
        (512, range(12)),
        pytest.param(512, range(12, 150), marks=pytest.mark.full),
        pytest.param(4096, range(150), marks=pytest.mark.full),
    ],
)
def test_where_a_number_leads(tmp, plain, headers, own, seeds):
    """Starts are 8 times each other, so that the two readings fall on one another."""
    other, stale = 512 + 4096 - own, filesystem(tmp)[:4096]
    for seed in seeds:
        rng = random.Random(seed)
        starts = rng.sample([256, 2048, 16384, 131072, 200704], rng.randint(1, 3))
        # The second size cuts off the last partition, if it counts in 4096 bytes.
        size = (max(starts) + COUNT) * 4096 - rng.choice([0, 0, 4096])
        spots = sorted({start * unit for start in starts for unit in (own, other)})
        volumes = dict(zip(rng.sample(spots, rng.randint(1, 2)), headers, strict=False))
        contents = [(spot, stale) for spot in spots if spot not in volumes and rng.random() < 0.4]
        contents += [(spot, header) for spot, (_, header) in volumes.items()]
        entries = [(start, COUNT) for start in starts]
        image = disk(tmp / "disk", *entries, size=size, contents=contents)
        as_disk = loop_device(image, "--sector-size", own)
        with contextlib.nullcontext(image) if own == 512 else as_disk as device:
            for number, start in enumerate(starts, 1):
                ours, theirs = (
                    volumes.get(start * unit, [None])[0] if (start + COUNT) * unit <= size else None
                    for unit in (own, other)
                )
                is_free = start * other not in [start * own for start in starts]
                is_vacant = min(starts) * other == MIB and (start * own, stale) not in contents
                is_free &= is_vacant or (start + COUNT) * own > size
                found = uuid_in(device, number)
                if own == 512 and min(starts) != 256 and size < (max(starts) + COUNT) * 4096:
                    assert found == ours, seed
                else:
                    assert found == (ours or (theirs if is_free else None)), seed
            if (starts[0] + COUNT) * own <= size:
                last = ("--partition", 1, *plain, "--offset", COUNT * own // 512 - 8)
                assert len(nbdcrypt("export", device, *last, "--to", "-").stdout) == 4096, seed
