"""Cutting a virtual machine's power while it encrypts a disk that is nearly full.

Each cut falls at the first write to a chosen byte of the disk, so no clock decides where.
"""

import hashlib
import json
import random
import re
import shlex
import shutil

import pytest
from attach.driving import eventually
from support import KIB, MIB, PASSPHRASE, QUICK_KDF, nbdcrypt, run, tool
from vm.machine import boot

pytestmark = [pytest.mark.vm, pytest.mark.full, pytest.mark.xdist_group("guests")]

BLOCK = 4 * KIB
DISK = 1280 * MIB
HEADER = 16 * MIB
PLAIN = DISK - 2 * HEADER  # see volume/convert/stage.h
FULLNESS = 0.96
ENCRYPT = f"nbdcrypt encrypt {{device}} --force --key-file key {shlex.join(QUICK_KDF)}"


def debugfs(image, commands, *options):
    return run(tool("debugfs"), *options, "-f", "-", image, input="\n".join(commands).encode()).out


def superblock(image):
    return dict(re.findall(r"(?m)^([^:\n]+): +(.*)$", run(tool("dumpe2fs"), "-h", image).out))


def free_bytes(image):
    return int(superblock(image)["Free blocks"]) * BLOCK


def make_full_disk(folder):
    """Fill it to its end, and then delete the oldest files. The rest are listed in "sums"."""
    image, tree = folder / "disk.img", folder / "tree"
    mkfs = (tool("mke2fs"), "-qF", "-t", "ext4", "-b", BLOCK, "-m", 0)
    run(*mkfs, image, f"{DISK // KIB}k")
    generator, files = random.Random(15), []
    room = free_bytes(image) - MIB
    while room > 2 * MIB:
        data = generator.randbytes(generator.randrange(2 * MIB))
        name = f"{len(files) // 100:02}/{len(files):04}"
        (tree / name).parent.mkdir(parents=True, exist_ok=True)
        (tree / name).write_bytes(data)
        size = len(data) + -len(data) % BLOCK
        files.append((name, size, hashlib.md5(data).hexdigest()))
        room -= size
    run(*mkfs, "-d", tree, image, timeout=600)
    shutil.rmtree(tree)

    spare, deleted = DISK * (1 - FULLNESS) - free_bytes(image) - MIB, []
    while (spare := spare - files[0][1]) > 0:
        deleted.append(files.pop(0)[0])
    debugfs(image, [f"rm {name}" for name in deleted], "-w")
    (folder / "sums").write_text("".join(f"{digest}  {name}\n" for name, _, digest in files))
    (folder / "key").write_bytes(PASSPHRASE)
    (folder / "key").chmod(0o600)

    assert free_bytes(image) <= DISK * (1 - FULLNESS)
    tail = debugfs(image, [f"testb {PLAIN // BLOCK} {(DISK - PLAIN) // BLOCK}"])
    assert tail.count("marked in use") * BLOCK > 24 * MIB
    return image


def encrypt_until(image, offset):
    """Cut the power as the guest is about to write there."""
    folder = image.parent
    with boot(folder) as vm:
        command = ENCRYPT.format(device=vm.plug(image, freeze_at=offset))
        # A guest that froze at once could not answer.
        vm.run(f"""
            (until rm go; do sleep 0.1; done; {command} || :; touch ended) > log 2>&1 &
        """)
        (folder / "go").touch()
        eventually(lambda: vm.is_frozen or (folder / "ended").exists(), seconds=900)
        assert vm.is_frozen, (folder / "log").read_text()
        vm.cut_power()


def conversion(image, status=4):
    return json.loads(nbdcrypt("info", "--json", image, status=status).out)["conversion"]


def finish_and_check(image):
    with boot(image.parent, disks=[image]) as vm:
        device = vm.device(image)
        vm.run(ENCRYPT.format(device=device), timeout=900)
        script = f"""
            cryptsetup open {device} plain --key-file key
            e2fsck -fn /dev/mapper/plain >&2
            mount -o ro /dev/mapper/plain /mnt
            cd /mnt
            find [0-9]* -type f | sort | xargs md5sum
        """
        found = vm.run(script, timeout=900).out
    assert found.splitlines() == (image.parent / "sums").read_text().splitlines()
    assert conversion(image, status=0) is None


def test_a_full_disk_is_encrypted_through_power_cuts(tmp):
    image = make_full_disk(tmp)
    first_piece_copy = DISK - HEADER // 2

    # resize2fs is copying the last blocks into the first free ones, and is halfway.
    free_blocks = debugfs(image, [f"ffb {HEADER // BLOCK}"]).split()
    encrypt_until(image, int(free_blocks[-1]) * BLOCK)
    interrupted = superblock(image)
    assert int(interrupted["Block count"]) * BLOCK == DISK
    assert "errors" in interrupted["Filesystem state"]

    # The filesystem has been shrunk, and its start is being copied to the disk's end.
    encrypt_until(image, first_piece_copy)
    assert int(superblock(image)["Block count"]) * BLOCK == PLAIN
    run(tool("e2fsck"), "-fn", image)

    # The header is taking the place of that start.
    encrypt_until(image, HEADER // 2)
    assert run(tool("dumpe2fs"), "-h", image, status=None).returncode != 0

    # The data goes backward, in steps of the header's size, and the first piece is the last.
    for position in (PLAIN - 100 * MIB - 1, 811 * MIB, 400 * MIB, 47 * MIB, 5 * MIB):
        encrypt_until(image, HEADER + position)
        done = PLAIN - (position // HEADER + 1) * HEADER
        assert 0 < done < PLAIN
        assert conversion(image) == {"mode": "encrypt", "done_bytes": done, "total_bytes": PLAIN}

    # All is encrypted, and the copy is being wiped.
    encrypt_until(image, first_piece_copy)
    assert conversion(image)["done_bytes"] == PLAIN

    finish_and_check(image)
