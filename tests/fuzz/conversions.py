"""Metadata of conversions under way, valid but for their digests, that fit the rig's store."""

from luks.header import sample_metadata
from support import KIB

STORE = 768 * KIB  # HEADER_RIG_BYTES
ADIANTUM, XTS = "xchacha12,aes-adiantum-plain64", "aes-xts-plain64"
IN_FLIGHT = "in-reencryption"
TEMPLATES = ("backup-previous", "backup-final", "backup-moved-segment")
CONVERSION_WORDS = [
    *(IN_FLIGHT, *TEMPLATES, "online-reencrypt", "-v2", "-v3", "linear", "crypt"),
    *("encrypt", "decrypt", "forward", "backward", "shift_size", "nbdcrypt_replaces"),
    *("none", "checksum", "journal", "datashift", "datashift-checksum", "datashift-journal"),
    *("nbdcrypt-conversion", "store_size", "vacated_offset", "vacated_size", "final_size", "fixed"),
    *(str(count * 64 * KIB) for count in range(1, 13)),
]


def segment(cipher, offset, size=None, position=0, flag=None):
    """The part from a position on of a volume that begins at offset. Plaintext has no cipher."""
    made = {"type": "linear", "offset": str(offset + position), "size": str(size or "dynamic")}
    if cipher:
        made |= {"type": "crypt", "iv_tweak": str(position // 512), "encryption": cipher}
        made["sector_size"] = 4096 if cipher == ADIANTUM else 512
    return made | ({"flags": [flag]} if flag else {})


def volume(header_bytes, segments):
    """Each cipher in the segments gets a keyslot and a digest."""
    metadata = sample_metadata()
    ciphers = sorted({s["encryption"] for s in segments if "encryption" in s})
    digest = metadata["digests"].pop("0")
    metadata["segments"] = {str(number): s for number, s in enumerate(segments)}
    metadata["keyslots"] = {str(n): metadata["keyslots"][str(n)] for n in range(len(ciphers))}
    for number, cipher in enumerate(ciphers):
        users = [name for name, s in metadata["segments"].items() if s.get("encryption") == cipher]
        metadata["digests"][str(number)] = digest | {"keyslots": [str(number)], "segments": users}
    metadata["config"]["keyslots_size"] = str(header_bytes - 32 * KIB)
    return metadata


def running(mode, direction, area, header_bytes, live, templates):
    """The record's area is the header's last 32 KiB."""
    flagged = [s | {"flags": [flag]} for s, flag in zip(templates, TEMPLATES, strict=False)]
    metadata = volume(header_bytes, live + flagged)
    area = area | {"offset": str(header_bytes - 32 * KIB), "size": str(32 * KIB)}
    record = {"type": "reencrypt", "key_size": 1, "priority": 0, "area": area}
    metadata["keyslots"]["2"] = record | {"mode": mode, "direction": direction}
    metadata["digests"]["2"] = metadata["digests"]["0"] | {"keyslots": ["2"], "segments": []}
    version = 3 if area["type"].startswith("datashift-") else 2
    metadata["config"]["requirements"] = {"mandatory": [f"online-reencrypt-v{version}"]}
    return metadata


def reencryption(area, done, flight):
    offset = 640 * KIB
    live = [segment(ADIANTUM, offset, done)] if done else []
    live += [segment(ADIANTUM, offset, flight, done, IN_FLIGHT)] if flight else []
    live += [segment(XTS, offset, None, done + flight)]
    templates = [segment(XTS, offset), segment(ADIANTUM, offset)]
    metadata = running("reencrypt", "forward", area, 320 * KIB, live, templates)
    metadata["keyslots"]["1"]["nbdcrypt_replaces"] = "0"
    return metadata


def encryption():
    """Backward, with the first piece waiting at the store's end."""
    shift, total, done = 192 * KIB, 384 * KIB, 64 * KIB
    moved = segment(None, STORE - shift, shift)
    live = [
        moved,
        segment(None, 0, total - done - shift, shift),
        segment(ADIANTUM, shift, done, total - done),
    ]
    templates = [segment(None, 0, total), segment(ADIANTUM, shift), moved]
    area = {"type": "datashift", "shift_size": str(shift)}
    return running("encrypt", "backward", area, shift, live, templates)


def decryption(area):
    """Forward, under an exported header, with the first piece waiting at the store's start."""
    shift, first, done = 512 * KIB, 32 * KIB, 96 * KIB
    moved = segment(ADIANTUM, 0, first)
    live = [moved, segment(None, 0, done, first), segment(ADIANTUM, shift, None, first + done)]
    templates = [segment(ADIANTUM, shift), segment(None, 0), moved]
    area = area | {"type": f"datashift-{area['type']}", "shift_size": str(shift)}
    return running("decrypt", "forward", area, 192 * KIB, live, templates)


def with_token(mode, data, vacated_bytes):
    metadata = volume(192 * KIB, [data])
    sizes = {"data_hash": 0, "store_size": STORE, "vacated_offset": STORE - vacated_bytes}
    sizes["vacated_size"] = vacated_bytes
    token = {"type": "nbdcrypt-conversion", "keyslots": [], "mode": mode, "final_size": "dynamic"}
    metadata["tokens"]["0"] = token | {name: str(size) for name, size in sizes.items()}
    return metadata


def conversions():
    """By name. Each can be run to its end."""
    journal = {"type": "journal"}
    checksum = {"type": "checksum", "hash": "sha256", "sector_size": 4096}
    return {
        "reencrypt-untouched": reencryption({"type": "none"}, 0, 0),
        "reencrypt-journal": reencryption(journal, 64 * KIB, 32 * KIB),
        "reencrypt-checksum": reencryption(checksum, 64 * KIB, 32 * KIB),
        "encrypt-datashift": encryption(),
        "decrypt-checksum": decryption(checksum),
        "decrypt-journal": decryption(journal),
        "exported": with_token("decrypt", segment(ADIANTUM, 640 * KIB), 0),
        "tidying-encrypt": with_token("encrypt", segment(XTS, 192 * KIB, 384 * KIB), 192 * KIB),
        "tidying-decrypt": with_token("decrypt", segment(None, 0, 576 * KIB), 192 * KIB),
    }
