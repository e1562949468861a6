"""What was once written stays readable, and writable."""

import pytest
from frozen import conversions
from frozen.volumes import (
    AUTHENTICATED_CIPHERS,
    CIPHERS,
    FOLDER,
    PLAIN_VOLUMES,
    VOLUMES,
    files,
    plaintext,
    thaw,
)
from luks.oracle import fingerprint, info
from support import nbdcrypt


@pytest.mark.parametrize("name", VOLUMES | PLAIN_VOLUMES)
def test_volume_opens_whole_and_is_written_as_it_was(name, tmp):
    volume = thaw(tmp, name)
    original = fingerprint(volume.path)
    assert volume.read() == plaintext(name)
    if name in CIPHERS:
        assert info(volume.path)["cipher"] == name

    volume.write(plaintext(name)[::-1])
    assert volume.read() == plaintext(name)[::-1]
    if not name.startswith(tuple(AUTHENTICATED_CIPHERS)):
        volume.write(plaintext(name))
        assert fingerprint(volume.path) == original


def test_no_cipher_lacks_a_volume_and_no_volume_a_test(tmp):
    refusal = nbdcrypt("format", tmp / "disk.img", "--cipher", "?", status=1).err
    assert sorted(refusal.split("the ciphers are ")[1].strip().split(", ")) == sorted(CIPHERS)
    expected = {f"{file}.xz" for name in VOLUMES | PLAIN_VOLUMES for file in files(name)}
    assert {path.name for path in FOLDER.glob("*.xz")} == expected


@pytest.mark.parametrize("name", conversions.CONVERSIONS)
def test_unfinished_conversion_is_carried_on(name, tmp):
    drive, verb = conversions.thaw(tmp, name), conversions.verb_of(name)
    assert f"{verb}ion in progress" in nbdcrypt("info", drive.path, *drive.place, status=4).err
    drive.convert(verb)
    assert (drive.path.read_bytes() if verb == "decrypt" else drive.volume.read()) == drive.data
