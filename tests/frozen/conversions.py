"""Conversions that nbdcrypt once left unfinished, and that every later version must finish.

Never remake one. Run with PYTHONPATH=tests, this file makes those that are missing.
"""

import itertools
import lzma
import tempfile
from pathlib import Path

from convert.drives import Drive
from frozen.volumes import plaintext
from luks import header
from luks.oracle import key_file
from support import PASSPHRASE, QUICK_KDF, nbdcrypt

FOLDER = Path(__file__).resolve().parent / "paused"

# Each is killed at the first flush after which its header has this in it.
CONVERSIONS = {
    "encrypt-staged": None,
    "reencrypt-in-flight": "in-reencryption",
    "reencrypt-tidying": "nbdcrypt-conversion",
    "decrypt-exported": "nbdcrypt-conversion",
    "decrypt-moved": "backup-moved-segment",
}


def verb_of(name):
    return name.partition("-")[0]


def drive_in(folder, name):
    exported = folder / f"{name}.header" if verb_of(name) == "decrypt" else None
    return Drive(
        folder / f"{name}.img", key_file(folder / "key", PASSPHRASE), plaintext(name), exported
    )


def thaw(folder, name):
    for frozen in FOLDER.glob(f"{name}.*.xz"):
        (folder / frozen.stem).write_bytes(lzma.decompress(frozen.read_bytes()))
    return drive_in(folder, name)


def is_there(drive, sign):
    if not sign:
        return header.read_at(drive.path, 0, 4) == b"LUKS"
    path = drive.header or drive.path
    return path.exists() and sign in str(header.metadata(path))


def freeze(folder, name):
    drive = drive_in(folder, name)
    if verb_of(name) == "encrypt":
        drive.path.write_bytes(drive.data)
    else:
        place = (drive.path, "--key-file", drive.key)
        nbdcrypt("format", *place, "--size", len(drive.data), *QUICK_KDF)
        nbdcrypt("import", *place, "--from", "-", "--force", input=drive.data)
    for flush in itertools.count(1):
        with drive.restored():
            assert drive.stop_ours(drive.command(verb_of(name)), flush)
            if is_there(drive, CONVERSIONS[name]):
                for path in folder.glob(f"{name}.*"):
                    (FOLDER / f"{path.name}.xz").write_bytes(lzma.compress(path.read_bytes()))
                break


if __name__ == "__main__":
    for missing in CONVERSIONS:
        if not (FOLDER / f"{missing}.img.xz").exists():
            with tempfile.TemporaryDirectory() as scratch:
                freeze(Path(scratch), missing)
                print(missing)
