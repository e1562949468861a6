"""Inputs that are already valid, and words to splice into them, for each target."""

import copy
import json
import re
import struct

from fuzz.conversions import CONVERSION_WORDS, conversions
from luks.header import luks1_header, luks2_binary, sample_metadata
from support import ROOT

CIPHERS = [
    "adiantum",
    "vcv",
    "aes-xts-plain",
    "aes-cbc-essiv:sha256",
    "xchacha20,aes-adiantum-plain64",
    "capi:xts(aes)-plain64",
    "capi:adiantum(xchacha12,aes)-plain",
    "capi:essiv(cbc(aes),sha256)-plain",
    "twofish",
    "serpent:1-xts-benbi:sha256",
    "capi:xts(ecb(twofish-generic))-essiv:sha3-256",
    "capi:cbc-aes-aesni-plain64",
    "nbdcrypt-otr-auth1",
    "cipher_null-ecb",
]
SIZES = ["0", "4096", "64M", "1.5GiB", "2 GB", "7.99999E", "18446744073709551615"]


def luks1():
    return [luks1_header(), luks1_header() + b"+", luks1_header("aes", "cbc-essiv:sha256") + b"+"]


def compact(metadata):
    return json.dumps(metadata, separators=(",", ":")).encode()


def luks2_input(text, flags):
    """See luks2.c for the flags."""
    return bytes([flags]) + luks2_binary()[:264] + text


def luks2():
    plain = sample_metadata()
    rich = copy.deepcopy(plain)
    rich["keyslots"]["1"]["priority"] = 2
    rich["tokens"]["3"] = {"type": "other", "keyslots": ["0", "1"], "more": [1.5, None, {}]}
    rich["segments"]["0"]["size"] = "8192"
    rich["config"]["flags"] = ["allow-discards"]
    refused = copy.deepcopy(rich)
    refused["config"]["requirements"] = {"mandatory": ["online-reencrypt-v2"]}
    refused["segments"]["0"] |= {"integrity": {"type": "hmac(sha256)"}, "flags": ["backup-final"]}
    refused["segments"]["1"] = {"type": "linear", "offset": "0", "size": "dynamic"}
    unbound = copy.deepcopy(rich)
    unbound["digests"]["0"]["keyslots"] = ["1"]
    unbound["digests"]["1"] = plain["digests"]["0"] | {"keyslots": ["0"], "segments": []}
    texts = [compact(metadata) for metadata in (plain, rich, refused, unbound)]
    texts.append(texts[0] + b"\xff" + texts[1])
    inputs = [luks2_input(text, flags) for text in texts for flags in (0, 1, 9)]
    return inputs + [luks2_input(compact(m), f) for m in conversions().values() for f in (0, 1)]


def journal():
    def slot(sequence):
        return struct.pack("<QII" + "QII" * 2, sequence, 2, 3, 126, 3, 1, 7, 20, 2)

    return [bytes([flags]) + struct.pack("<Q", 200) + slot(1) + slot(2) for flags in (0, 3, 4, 16)]


SEEDS = {
    "luks1": luks1,
    "luks2": luks2,
    "journal": journal,
    "cipher_name": lambda: [name.encode() for name in CIPHERS],
    "size": lambda: [size.encode() for size in SIZES],
    "config": lambda: [
        text := (ROOT / "config/example.conf").read_bytes(),
        re.sub(rb"(?m)^#.*\n", b"", text),
        b'[volume]\nimage = "/a b"\nkey-command = cat x\nkey-timeout = 2min\ntype = plain\n',
    ],
}
NUMBERS = ["0", "1", "31", "32", "4000", "4096", "32768", "4294967295", "9223372036854775807"]
WORDS = {
    "luks1": ["sha1", "sha512", "whirlpool", "xchacha12,aes", "adiantum-plain64", "xts-plain"],
    "luks2": [
        *CIPHERS,
        *NUMBERS,
        *CONVERSION_WORDS,
        *("argon2i", "reencrypt", "dynamic", "sha512", "null", "[]", "{}"),
    ],
    "cipher_name": [
        *("-plain", "-plain64", "capi:", "xchacha8", "hpolyc", "tct1", "-auth1"),
        *("-benbi", "-essiv:", "essiv(", "serpent", "cbc", ":1", "md5", "sha1", "-generic"),
    ],
    "config": re.findall(r'"([a-z-]{3,})"', (ROOT / "tests/fuzz/config.c").read_text()),
}
