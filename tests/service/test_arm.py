"""The whole product on emulated ARM boards, against the host's build."""

import json
import random

import pytest
from service.guests import arm_board
from support import GIB, KIB, MIB, PASSPHRASE, QUICK_KDF, TIB, Volume, nbdcrypt

pytestmark = [pytest.mark.full, pytest.mark.vm, pytest.mark.arm, pytest.mark.unsanitized]

KEY = "--key-file key"
BLOCK = 4 * KIB


@pytest.fixture
def share(tmp):
    (tmp / "key").touch(0o600)
    (tmp / "key").write_bytes(PASSPHRASE)
    (tmp / "data").write_bytes(random.Random(1).randbytes(MIB))
    return tmp


@pytest.mark.parametrize(
    ("target", "cpu", "kernel"),
    [
        ("arm64", "cortex-a53", "neon"),
        ("armhf", "cortex-a7", "neon"),
        ("armhf", "cortex-a7,neon=off", "armv6"),
        ("pi-os", "cortex-a7", "neon"),
        ("pi-os", "cortex-a7,neon=off", "armv6"),
    ],
)
def test_a_drive_from_format_to_close(share, target, cpu, kernel):
    drive = share / "drive.img"
    with drive.open("wb") as file:
        file.truncate(64 * MIB)
    with arm_board(target, cpu, share) as board:
        device = board.plug(drive)
        board.run(f"nbdcrypt format {device} {KEY} --filesystem ext4 --iter-time 200", timeout=300)
        board.run(f"nbdcrypt mount {device} /mnt/usb {KEY}; cp data /mnt/usb")
        print(board.run("nbdcrypt status").out)
        (status,) = json.loads(board.run("nbdcrypt status --json").out)["volumes"]
        assert kernel in status["kernel"] and status["route"] == "kernel"
        board.run(f"""
            nbdcrypt close /mnt/usb
            nbdcrypt mount {device} /mnt/usb {KEY} --route loop
            cmp data /mnt/usb/data
            nbdcrypt close /mnt/usb
        """)
    assert (share / "data").read_bytes()[:BLOCK] in Volume(drive, share / "key").read()


@pytest.mark.parametrize(
    ("architecture", "cpu"), [("arm64", "cortex-a72"), ("armhf", "cortex-a15")]
)
def test_every_cipher_travels_both_ways(share, architecture, cpu):
    rows = json.loads(nbdcrypt("benchmark", "--json").out)["ciphers"]
    volumes = [
        Volume.format(share / f"{name}.img", "--cipher", name, size=MIB)
        for name in sorted({row["name"] for row in rows})
    ]
    assert len(volumes) >= 13
    theirs = random.Random(2).randbytes(MIB)
    for volume in volumes:
        volume.write(theirs)
    with arm_board(architecture, cpu, share) as board:
        for volume in volumes:
            script = f"""
                nbdcrypt serve {volume.path} {KEY} --socket /run/socket \
                    --run 'nbdcopy "$uri" - | cat && nbdcopy --flush data "$uri"'
            """
            assert board.run(script).stdout == theirs, volume.path
    for volume in volumes:
        assert volume.read() == (share / "data").read_bytes(), volume.path


def edges(size):
    """Where a write of two blocks straddles what 31 or 32 bits count in bytes or sectors."""
    limits = (2 * GIB, 4 * GIB, TIB, 2 * TIB, size - BLOCK)
    return [limit - BLOCK for limit in limits if limit < size]


def stamp(offset, writer):
    return random.Random(f"{writer} {offset}").randbytes(2 * BLOCK)


def exchange(board, volume, image, size, *options):
    """The host writes at each edge and the board reads it; then the other way round."""
    with volume.connect() as client:
        assert client.get_size() == size
        for offset in edges(size):
            client.pwrite(stamp(offset, "host"), offset)
    board.run("echo 3 > /proc/sys/vm/drop_caches")
    device = board.run(f"nbdcrypt open {image} big {KEY} {' '.join(options)}").out.strip()
    assert json.loads(board.run("nbdcrypt status --json").out)["volumes"][0]["size"] == size
    for offset in edges(size):
        dd, block = f"dd bs={BLOCK} count=2 iflag=fullblock", offset // BLOCK
        assert board.run(f"{dd} if={device} skip={block}").stdout == stamp(offset, "host")
        board.run(f"{dd} of={device} seek={block} conv=notrunc", input=stamp(offset, options))
    board.run("nbdcrypt close big")
    with volume.connect() as client:
        for offset in edges(size):
            assert client.pread(2 * BLOCK, offset) == stamp(offset, options), offset


def test_32_bits_reach_past_4_gib_and_2_tib(share):
    size = 3 * TIB
    format_ = f"cp key /run; cd /run; nbdcrypt format {KEY} {' '.join(QUICK_KDF)}"
    hand_over = f"mv big xts checked {share}"
    big, checked, xts = (Volume(share / name, share / "key") for name in ("big", "checked", "xts"))
    with arm_board("armhf", "cortex-a7", share) as board:
        board.run(f"{format_} big --size 3G; nbdcrypt grow big {KEY} --size 3T")
        board.run(f"{format_} xts --size 3T --cipher aes-xts --sector-size 512")
        board.run(f"{format_} checked --size 5G --authenticated; {hand_over}", timeout=300)
        assert board.run("nbdcrypt info big --json").out == nbdcrypt("info", big.path, "--json").out
        exchange(board, big, "big", size, "--route kernel --engine io_uring")
        exchange(board, big, "big", size, "--route loop --engine pread")
        exchange(board, big, "big", size, "--route fuse")

        exchange(board, xts, "xts", size)
        exchange(board, checked, "checked", 5 * GIB)

        # QEMU locks what it has plugged in, so the host looks only afterwards.
        disk, last = board.plug(big.path), size // BLOCK - 2
        script = f"""
            dd of=$(nbdcrypt open {disk} big {KEY} --direct) bs={BLOCK} seek={last} iflag=fullblock
            nbdcrypt close big
        """
        board.run(script, input=stamp(last, "disk"))
    with big.connect() as client:
        assert client.pread(2 * BLOCK, last * BLOCK) == stamp(last, "disk")
