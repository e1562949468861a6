"""dm-crypt's names for AES, Serpent and Twofish, and plain volumes that use them."""

from luks.oracle import key_file
from support import Volume

# Each spelling, and the usual name of what it means.
SPELLINGS = {
    "aes": "aes-cbc-plain",
    "twofish-plain": "twofish-cbc-plain",
    "serpent:1": "serpent-cbc-plain",
    "aes:01-xts-benbi": "aes-xts-benbi",
    "aes-xts-plain64:sha256": "aes-xts-plain64",
    "aes-cbc-plain:": "aes-cbc-plain",
    "serpent-xts-benbi:sha3-512:x": "serpent-xts-benbi",
    "capi:cbc(aes-generic)-essiv:sha256-generic": "aes-cbc-essiv:sha256",
    "capi:xts(serpent)-plain64": "serpent-xts-plain64",
    "capi:xts(aes)-plain:sha-1": "aes-xts-plain",
    "capi:xts(ecb(twofish-generic))-benbi": "twofish-xts-benbi",
    "capi:cbc(aes-generic)-plain64": "aes-cbc-plain64",
    "capi:xts-aes-aesni-plain64": "aes-xts-plain64",
    "capi:cbc(twofish)-essiv:sha3-256": "twofish-cbc-essiv:sha3-256",
    "capi:essiv(xts(serpent),wp256)-plain64": "serpent-xts-essiv:wp256",
    "xchacha12,aes:1-adiantum-plain64:sha256": "xchacha12,aes-adiantum-plain64",
    "capi:adiantum(xchacha20,aes)-plain:x": "xchacha20,aes-adiantum-plain",
}
REFUSED_BY_BOTH = [
    *("aes-", "aes-cbc", "aes-plain64", "aes-plain:x", "aes:-cbc-plain", "aes:0-cbc-plain"),
    *("AES-XTS-PLAIN64", "aesx-cbc-plain", "aes-cbcx-plain", "aes-xts-plain64-x"),
    *("aes-cbc-essiv:", "aes-xts-essiv", "aes-cbc-essiv:sha1", "twofish-cbc-essiv:sha224"),
    *("serpent-cbc-essiv:sha512", "aes-cbc-essiv:sha256)", "aes-xts-plain64:(", "xts(aes)-plain64"),
    *("capi:xts(aes-plain64", "capi:xts(aes))-plain64", "capi:xts(aes)-plain64:a:b"),
]
REFUSED_BY_US = [
    *("aes:2-cbc-plain64", "aes-ecb", "aes-cbc-null", "aes-xts-plain64be", "aes-ctr-plain64"),
    *("camellia-xts-plain64", "capi:cbc(aes)", "xchacha12,aes-adiantum-benbi"),
]


def plain_volume(path, cipher, key, *options, sector_bytes=512):
    """All of the key is used, unless the options give a size."""
    if "serpent" in cipher and len(key) not in (32, 64):
        options += ("--key-size", 8 * len(key)) if len(key) >= 16 else ("-l", len(key))
    described = ("--type", "plain", "--cipher", cipher, "--sector-size", sector_bytes, *options)
    return Volume(path, key_file(path.with_suffix(".raw-key"), key), described)


def encrypted(folder, cipher, key, plaintext, *options, sector_bytes=512):
    """What nbdcrypt stores for it."""
    volume = plain_volume(folder / "scratch", cipher, key, *options, sector_bytes=sector_bytes)
    volume.path.write_bytes(bytes(len(plaintext)))
    volume.write(plaintext)
    return volume.path.read_bytes()
