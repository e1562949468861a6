"""What cryptsetup makes opens here, and the reverse. Adiantum keyslots need test_dm_crypt.py."""

import os
import shutil

import pytest
from luks import header
from luks.oracle import (
    DATA_BYTES,
    QUICK_ARGON2,
    aes_sectors,
    cryptsetup,
    info,
    key_add,
    key_file,
    luks_add_key,
    luks_format,
    noise,
    opens,
    volume_key,
)
from support import BUILD, KIB, MIB, PASSPHRASE, QUICK_KDF, Volume, nbdcrypt, run, tool

HASHES = [
    "sha1",
    "sha224",
    "sha384",
    "sha512",
    "ripemd160",
    "whirlpool",
    "sha3-256",
    "blake2b-512",
    "sm3",
]
ESSIV = "aes-cbc-essiv:sha256"
FORMATS = [
    *(f"--sector-size {size}" for size in (512, 1024, 2048, 4096)),
    *(f"--hash {name}" for name in HASHES),
    *(f"--cipher {ESSIV} --key-size {bits} --sector-size 512" for bits in (128, 192, 256)),
    f"--cipher {ESSIV} --key-size 256 --sector-size 4096",
    f"--keyslot-cipher {ESSIV} --keyslot-key-size 128",
    "--cipher aes-xts-plain --key-size 256",
    "--key-slot 31",
    "--type luks1",
    "--type luks1 --key-slot 7 --hash sha512 --cipher aes-xts-plain --key-size 256",
    f"--type luks1 --hash sha1 --cipher {ESSIV} --key-size 128",
]


def check_data(volume, first_iv=0, like=None):
    """Both ways against the Python modes, under the key that cryptsetup finds."""
    about = info(volume.path, *volume.options)
    cipher, offset = like or about["luks_cipher"], about["data_offset"]
    key, first, second = volume_key(volume), noise(DATA_BYTES, 1), noise(DATA_BYTES, 2)

    def stored(plaintext):
        return aes_sectors(cipher, key, plaintext, about["sector_size"], first_iv)

    header.write_at(volume.path, offset, stored(first))
    assert volume.read() == first
    volume.write(second)
    assert header.read_at(volume.path, offset, DATA_BYTES) == stored(second)


@pytest.mark.parametrize("options", FORMATS)
def test_their_volume_opens(options, tmp):
    check_data(luks_format(tmp / "disk.img", *options.split()))


@pytest.mark.parametrize("kind, lanes", [("argon2id", 1), ("argon2id", 2), ("argon2i", 2)])
def test_their_argon2_keyslot_opens(kind, lanes, tmp):
    kdf = ("--pbkdf", kind, "--pbkdf-parallel", lanes, "--pbkdf-memory", 2051)
    check_data(luks_format(tmp / "disk.img", kdf=(*kdf, "--pbkdf-force-iterations", 5)))


@pytest.mark.parametrize("kib", [16 << shift for shift in range(9)])
def test_every_metadata_size_is_read_changed_and_found_by_its_second_copy(kib, tmp):
    size = ("--luks2-metadata-size", f"{kib}k")
    volume = luks_format(tmp / "disk.img", *size, offset=2 * kib * KIB + 512 * KIB)
    header.write_at(volume.path, 0, bytes(512))
    assert "first copy" in info(volume.path)["damage"]
    new = key_add(volume, "new")
    assert info(volume.path)["damage"] is None
    assert header.copy_bytes(volume.path) == kib * KIB
    assert opens(volume.path, new)


@pytest.mark.parametrize("version", ["luks1", "luks2"])
@pytest.mark.parametrize("offset", [0, 4 * MIB])
def test_their_detached_header_opens(version, offset, tmp):
    options = ("--header", tmp / "header")
    small = ("--luks2-keyslots-size", "512k") * (version == "luks2")
    volume = luks_format(tmp / "disk.img", *options, *small, "--type", version, offset=offset)
    volume.options = options
    check_data(volume)
    assert info(tmp / "header")["detached"] == (offset == 0)


def test_volume_converted_from_luks1_opens_and_takes_keys(tmp):
    volume = luks_format(tmp / "disk.img", "--type", "luks1", "--hash", "sha1", offset=4 * MIB)
    volume.write(noise(DATA_BYTES))
    cryptsetup("convert", "--type", "luks2", "--disable-locks", volume.path)
    assert opens(volume.path, key_add(volume, "new"))
    assert volume.read() == noise(DATA_BYTES)


@pytest.mark.parametrize("cipher", ["aes-xts-plain64", "aes-xts-plain", ESSIV])
def test_iv_tweak_carries_past_32_bits_unless_the_iv_is_plain(cipher, tmp):
    volume = luks_format(tmp / "disk.img", "--cipher", cipher, "--key-size", 256)
    with header.editing(volume.path) as metadata:
        metadata["segments"]["0"]["iv_tweak"] = str(2**32 - 16)
    check_data(volume, first_iv=2**32 - 16)


def test_ciphertext_made_by_cryptsetup_itself_opens(tmp):
    (tmp / "disk.img").write_bytes(noise(MIB))
    options = ("--header", tmp / "header")
    volume = Volume(tmp / "disk.img", key_file(tmp / "key", PASSPHRASE), options)
    encrypt = ("reencrypt", "--encrypt", "--force-offline-reencrypt", "--resilience", "none")
    cryptsetup(*encrypt, *volume.arguments, *QUICK_KDF, "--luks2-keyslots-size", "1M")
    assert volume.path.read_bytes() != noise(MIB)
    assert volume.read() == noise(MIB)


def test_volume_in_a_partition_opens_and_takes_keys(tmp):
    inner = luks_format(tmp / "inner.img")
    inner.write(noise(DATA_BYTES))
    card = tmp / "card.img"
    card.write_bytes(bytes(2 * MIB) + inner.path.read_bytes() + noise(MIB))
    table = f"2048,2048,c\n4096,{inner.path.stat().st_size // 512},83\n"
    run(tool("sfdisk"), "--no-reread", "--no-tell-kernel", card, input=table.encode())
    before = card.read_bytes()
    volume = Volume(card, inner.key_file, ("--partition", 2))
    volume.key_file = key_add(volume, "new")
    assert volume.read() == noise(DATA_BYTES)
    after = card.read_bytes()
    assert (after[: 2 * MIB], after[-MIB:]) == (before[: 2 * MIB], before[-MIB:])


def test_priorities_set_the_order(tmp):
    volume = luks_format(tmp / "disk.img")
    for slot in (5, 9):
        cryptsetup(
            "luksAddKey",
            volume.path,
            volume.key_file,
            *volume.arguments[1:],
            *QUICK_KDF,
            "-S",
            slot,
        )

    def opened(*options):
        return nbdcrypt("key", "test", *volume.arguments, *options).out

    assert "keyslot 0 " in opened()
    cryptsetup("config", volume.path, "--key-slot", 0, "--priority", "ignore")
    assert "keyslot 5 " in opened()
    cryptsetup("config", volume.path, "--key-slot", 9, "--priority", "prefer")
    assert "keyslot 9 " in opened()
    assert "keyslot 0 " in opened("--key-slot", 0)
    assert [k["priority"] for k in info(volume.path)["keyslots"]] == ["ignore", "normal", "prefer"]


def test_unbound_key_never_opens_the_data(tmp):
    volume = luks_format(tmp / "disk.img")
    unbound = luks_add_key(volume, "unbound", "--unbound", "--key-size", 512)
    export = ("export", volume.path, "--to", "-", "--key-file", unbound)
    nbdcrypt(*export, status=2)
    assert "holds no key to the data" in nbdcrypt(*export, "--key-slot", 1, status=1).err
    assert "last key" in nbdcrypt("key", "remove", *volume.arguments, status=1).err
    nbdcrypt("key", "remove", *volume.arguments, "--key-slot", 1)
    assert list(header.metadata(volume.path)["digests"]) == ["0"]
    assert opens(volume.path, volume.key_file)


def test_label_and_flags_are_shown_and_the_discard_flag_is_honoured(tmp):
    volume = luks_format(tmp / "disk.img", "--label", "é\x1b[2J", "--subsystem", "sub")
    with header.editing(volume.path) as metadata:
        metadata["config"]["flags"] = ["no-read-workqueue", "allow-discards"]
    about = info(volume.path)
    assert (about["label"], about["subsystem"]) == ("é\x1b[2J", "sub")
    assert about["flags"] == ["no-read-workqueue", "allow-discards"]
    assert about["uuid"] == cryptsetup("luksUUID", volume.path).out.strip()
    assert "é\\x1b[2J" in nbdcrypt("info", volume.path).out
    with volume.connect() as disk:
        assert disk.can_trim()


@pytest.mark.parametrize(
    "options",
    [
        ("--cipher", "aes-xts", "--label", "x" * 47, "--allow-discards", *QUICK_KDF),
        ("--cipher", "aes-xts", "--key-size", 256, "--hash", "sha512", *QUICK_KDF),
        ("--cipher", ESSIV, "--sector-size", 512, "--key-slot", 17, *QUICK_ARGON2),
        ("--cipher", "aes-xts-plain", "--pbkdf", "argon2i", "--hash", "sha1", *QUICK_ARGON2),
    ],
    ids=["xts", "xts-256", "essiv", "plain-iv"],
)
def test_our_volume_opens_in_cryptsetup(options, tmp):
    volume = Volume(tmp / "disk.img", key_file(tmp / "key", PASSPHRASE))
    nbdcrypt("format", *volume.arguments, "--size", DATA_BYTES, *options)
    copies = header.read_at(volume.path, 0, 32 * KIB)
    check_data(volume)
    assert header.read_at(volume.path, 0, 32 * KIB) == copies, "cryptsetup mended something"
    assert "crypto_LUKS" in run(tool("blkid"), "-p", volume.path).out


@pytest.mark.parametrize("cipher", ["adiantum", "adiantum20", "hpolyc", "vcv", "adiantum-ae"])
def test_cryptsetup_manages_keys_whatever_our_cipher(cipher, tmp):
    volume = Volume.format(tmp / "disk.img", "--cipher", cipher, size=DATA_BYTES)
    volume.write(noise(DATA_BYTES))
    assert info(volume.path)["luks_cipher"] in cryptsetup("luksDump", volume.path).out
    volume.key_file = luks_add_key(volume, "theirs")
    assert volume.read() == noise(DATA_BYTES)


def test_new_header_is_as_the_specification_says(tmp):
    path, other = (Volume.format(tmp / name).path for name in ("a.img", "b.img"))
    copies = [header.read_copy(path, index) for index in (0, 1)]
    fields = [header.BINARY.unpack_from(copy) for copy in copies]
    for index, (magic, version, size, *_, offset, checksum) in enumerate(fields):
        assert (magic, version, size) == (header.MAGICS[index], 2, 16 * KIB)
        assert (offset, checksum) == (index * size, header.checksum(copies[index]))
        assert not any(copies[index][264:448] + copies[index][512:4096])
    assert fields[0][3] == fields[1][3], "sequence numbers"
    assert fields[0][6] != fields[1][6], "each copy has a salt of its own"
    assert header.metadata(path, 0) == header.metadata(path, 1)
    assert info(path)["uuid"] != info(other)["uuid"]
    assert header.metadata(path)["digests"] != header.metadata(other)["digests"]
    assert os.stat(path).st_blocks * 512 < MIB, "the unused keyslot area stays a hole"


def test_formatting_leaves_nothing_of_an_old_header(tmp):
    old = luks_format(tmp / "old.img", "--luks2-metadata-size", "1M", offset=4 * MIB)
    path = shutil.copy(old.path, tmp / "disk.img")
    Volume.format(path, "--force")
    end = sum(header.keyslot_range(path, 0))
    assert not any(header.read_at(path, end, 16 * MIB - end))


@pytest.mark.parametrize("cipher", ["aes-xts", ESSIV, "twofish-xts-essiv:sha256"])
def test_library_ciphers_are_thread_safe_and_never_allocate(cipher):
    run(BUILD / "tests/luks/sector-cipher-threads", cipher)
