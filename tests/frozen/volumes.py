"""Volumes that nbdcrypt made once, and that every later version must open.

Never remake one. For a new cipher or format, add a row to VOLUMES and run this file with
PYTHONPATH=tests: it makes those that are missing.
"""

import hashlib
import lzma
import tempfile
from pathlib import Path

from support import KIB, PASSPHRASE, Volume, nbdcrypt

FOLDER = Path(__file__).resolve().parent
SHARED_CIPHERS = ["adiantum", "adiantum20", "aes-xts"]
AUTHENTICATED_CIPHERS = ["adiantum-ae", "riv", "otr"]
CIPHERS = [
    *SHARED_CIPHERS,
    *("adiantum8", "hpolyc", "hpolyc8", "hpolyc20", "vcv", "tct1", "tct2"),
    *AUTHENTICATED_CIPHERS,
]

# Each name, and its options for `format`.
VOLUMES = {
    **{cipher: f"--cipher {cipher}" for cipher in (*CIPHERS, "aes-cbc-essiv")},
    "adiantum-detached": "--sector-size 512 --pbkdf argon2i",
    "adiantum-ae-512": "--cipher adiantum-ae --sector-size 512",
}
# Ciphers that only open, and the bytes of their keys. The IVs pass 2^32 within the volume.
NARROW_VOLUMES = {
    "plain-aes-192-xts": ("aes-xts-plain64", 48),
    "plain-aes-cbc": ("aes-cbc-plain", 32),
    "plain-serpent-xts": ("serpent-xts-plain64", 64),
    "plain-serpent-cbc": ("serpent-cbc-essiv:sha1", 21),
    "plain-twofish-xts": ("twofish-xts-benbi", 32),
    "plain-twofish-cbc": ("twofish-cbc-essiv:wp256", 32),
}
NARROW_SKIP = 2**32 - 2
# Plain mode has no header, and so takes its options every time.
PLAIN_VOLUMES = {
    f"plain-{cipher}-512": f"--type plain --cipher {cipher} --sector-size 512 --skip 4294967292"
    for cipher in CIPHERS
    if cipher not in AUTHENTICATED_CIPHERS
} | {"plain": "--type plain"}
PLAIN_VOLUMES |= {
    name: f"--type plain --cipher {cipher} --sector-size 512 --skip {NARROW_SKIP} -l {size}"
    for name, (cipher, size) in NARROW_VOLUMES.items()
}


def raw_key(name):
    return bytes(range(NARROW_VOLUMES[name][1] if name in NARROW_VOLUMES else 32))


def plaintext(name):
    """A few sectors; with small authenticated ones, enough to reach a second block of entries."""
    size = 68 * KIB if "ae-512" in name else 2 * KIB if name in NARROW_VOLUMES else 12 * KIB
    return hashlib.shake_128(name.encode()).digest(size)


def files(name):
    return [f"{name}.img", *[f"{name}.header"] * ("detached" in name)]


def volume_in(folder, name):
    image, *header = (folder / file for file in files(name))
    key = folder / "key"
    key.touch(0o600)
    key.write_bytes(raw_key(name) if name in PLAIN_VOLUMES else PASSPHRASE)
    options = ("--header", *header) if header else PLAIN_VOLUMES.get(name, "").split()
    return Volume(image, key, tuple(options))


def thaw(folder, name):
    for file in files(name):
        (folder / file).write_bytes(lzma.decompress((FOLDER / f"{file}.xz").read_bytes()))
    return volume_in(folder, name)


def freeze(folder, name):
    volume, content = volume_in(folder, name), plaintext(name)
    if name in PLAIN_VOLUMES:
        volume.path.write_bytes(bytes(len(content)))
    else:
        kdf = ("--pbkdf-memory", 64, "--pbkdf-force-iterations", 4)
        nbdcrypt("format", *volume.arguments, "--size", len(content), *kdf, *VOLUMES[name].split())
    volume.write(content)
    for file in files(name):
        (FOLDER / f"{file}.xz").write_bytes(lzma.compress((folder / file).read_bytes(), preset=2))


if __name__ == "__main__":
    for missing in VOLUMES | PLAIN_VOLUMES:
        if not (FOLDER / f"{missing}.img.xz").exists():
            with tempfile.TemporaryDirectory() as scratch:
                freeze(Path(scratch), missing)
                print(missing)
