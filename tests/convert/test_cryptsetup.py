"""Either tool finishes what the other began."""

import itertools
import os
import signal

import pytest
from convert.drives import OFFLINE, XTS, Drive, moments
from luks import header
from luks.oracle import cryptsetup, info, key_file, luks_add_key, noise, opens, refused
from support import KIB, MIB, QUICK_KDF, nbdcrypt, sampled

SIZE = 7 * MIB
SHORT_STEPS = ("--hotzone-size", "1M")


def begun(tmp, verb, *options, detached=False, size=SIZE):
    """A drive on which cryptsetup has recorded a conversion, and converted nothing."""
    if verb == "encrypt":
        drive = Drive.plain(tmp, size, detached)
        if not detached:
            os.truncate(drive.path, size + 4 * MIB)
        small = ("--luks2-keyslots-size", "2M") if detached else ("--reduce-device-size", "4M")
        options = ("--encrypt", *XTS, *small, *options)
    else:
        drive = Drive.encrypted(tmp, size, detached=detached)
    if verb == "decrypt":
        drive.header = tmp / "header"
        options = ("--decrypt", *options)
    if "--reduce-device-size" in options and verb == "reencrypt":
        os.truncate(drive.path, drive.path.stat().st_size + MIB)
    cryptsetup(*OFFLINE, "--init-only", *drive.arguments, *QUICK_KDF, *options)
    return drive


def is_in_flight(drive):
    return "in-reencryption" in str(header.metadata(drive.header or drive.path))


THEIR_RUNS = {
    "checksum": ("reencrypt", (), False),
    "journal": ("reencrypt", ("--resilience", "journal", "--sector-size", 512), False),
    "cbc": ("reencrypt", ("--cipher", "aes-cbc-essiv:sha256", "--key-size", 256), True),
    "same-key": ("reencrypt", ("--keep-key", "--sector-size", 512), False),
    "shift": ("reencrypt", ("--reduce-device-size", "1M"), False),
    "encrypt": ("encrypt", (), False),
    "encrypt-detached": ("encrypt", (), True),
    "decrypt": ("decrypt", (), False),
    "decrypt-journal": ("decrypt", ("--resilience", "datashift-journal", *SHORT_STEPS), False),
    "decrypt-detached": ("decrypt", (), True),
}


@pytest.mark.parametrize(
    "name", sampled(THEIR_RUNS, "checksum", "shift", "encrypt", "decrypt-journal")
)
def test_we_finish_what_cryptsetup_began(tmp, name, full):
    verb, options, detached = THEIR_RUNS[name]
    drive = begun(tmp, verb, *options, detached=detached)
    shifts = name in ("shift", "encrypt", "decrypt", "decrypt-journal")
    done, in_flight = set(), 0
    for number, few in ((signal.SIGINT, [5]), (signal.SIGKILL, [6, 8])):
        for flush in moments(full, *few):
            with drive.restored():
                was_stopped = drive.stop_cryptsetup(flush, number, *SHORT_STEPS * (not shifts))
                if conversion := drive.conversion():
                    in_flight += is_in_flight(drive)
                    done.add(conversion["done_bytes"])
                    drive.convert(verb)
                drive.assert_holds_its_data(verb)
            if not was_stopped or (in_flight and not full):
                break
    assert any(0 < count < SIZE for count in done) and in_flight


@pytest.mark.parametrize("size", [MIB, 2 * MIB, 2 * MIB + 4096])
@pytest.mark.parametrize("verb", ["encrypt", "decrypt"])
def test_we_finish_a_volume_no_larger_than_its_moved_piece(tmp, verb, size):
    drive = begun(tmp, verb, size=size)
    drive.convert(verb)
    drive.assert_holds_its_data(verb)


@pytest.mark.parametrize("verb", ["reencrypt", "decrypt"])
def test_we_finish_once_cryptsetup_has_wiped_the_old_keyslot(tmp, verb):
    drive = begun(tmp, verb, size=MIB)
    for flush in itertools.count(6):
        with drive.restored():
            assert drive.stop_cryptsetup(flush, signal.SIGKILL)
            if drive.conversion()["done_bytes"] == MIB:
                header.write_at(drive.header or drive.path, 32 * KIB, noise(8 * KIB))
                drive.convert(verb)
                drive.assert_holds_its_data(verb)
                break


def test_no_plaintext_stays_between_a_small_header_and_the_data(tmp):
    drive = begun(tmp, "encrypt", "--luks2-keyslots-size", "512K")
    drive.convert("encrypt")
    drive.assert_holds_its_data("encrypt")


def test_a_half_written_step_is_told_apart_by_its_checksums(tmp):
    drive = begun(tmp, "reencrypt")
    with drive.restored():
        drive.stop_cryptsetup(5, signal.SIGKILL, *SHORT_STEPS)
        converted = header.read_at(drive.path, 2 * MIB, MIB)
    drive.stop_cryptsetup(4, signal.SIGKILL, *SHORT_STEPS)
    assert is_in_flight(drive)
    assert header.read_at(drive.path, 2 * MIB, MIB) != converted
    for at in range(0, MIB, 12 * KIB):
        header.write_at(drive.path, 2 * MIB + at, converted[at : at + 4 * KIB])
    assert "only checksums guard" in drive.convert("reencrypt").err
    drive.assert_holds_its_data("reencrypt")


def test_we_go_on_with_a_journal_and_cryptsetup_takes_that_back(tmp):
    drive = begun(tmp, "reencrypt")
    drive.stop_ours(drive.command("reencrypt"), 12, signal.SIGINT)
    assert header.metadata(drive.path)["keyslots"]["2"]["area"]["type"] == "journal"
    cryptsetup(*OFFLINE, "--resume-only", *drive.arguments)
    drive.assert_holds_its_data("reencrypt")


def test_a_run_without_resilience_is_finished_only_after_a_warning(tmp):
    drive = begun(tmp, "reencrypt", "--resilience", "none")
    refused(drive.volume, "reencrypt", status=1, saying="if it was killed")
    assert "if it was killed" in drive.convert("reencrypt").err
    drive.assert_holds_its_data("reencrypt")


OUR_RUNS = {
    "encrypt": ("encrypt", 37 * MIB, False, [12], [11]),
    "encrypt-detached": ("encrypt", 20 * MIB, True, [14], [13]),
    "reencrypt": ("reencrypt", SIZE, False, [14], [17]),
    "decrypt": ("decrypt", SIZE, False, [16], [16, 28]),
    "decrypt-detached": ("decrypt", SIZE, True, [14], [17]),
}


@pytest.mark.parametrize("name", sampled(OUR_RUNS, "encrypt", "reencrypt", "decrypt"))
def test_cryptsetup_finishes_what_we_began(tmp, name, full):
    verb, size, detached, pauses, kills = OUR_RUNS[name]
    drive = (Drive.plain if verb == "encrypt" else Drive.encrypted)(tmp, size, detached=detached)
    if verb == "decrypt":
        drive.header = tmp / "header"
    command = drive.command(verb, *(XTS if verb == "encrypt" else ()))
    finished = 0
    for number, few in ((signal.SIGINT, pauses), (signal.SIGKILL, kills)):
        for flush in moments(full, *few):
            with drive.restored():
                if not drive.stop_ours(command, flush, number):
                    break
                # In the moments before and after the record, only we can go on.
                if drive.conversion() and is_running(drive):
                    if number == signal.SIGKILL:
                        cryptsetup("repair", *drive.arguments)
                    # cryptsetup 2.6 would take all done for nothing done, as in its own runs.
                    if is_running(drive) and drive.conversion()["done_bytes"] == size:
                        drive.convert(verb)
                    elif is_running(drive):
                        cryptsetup(*OFFLINE, "--resume-only", *drive.arguments)
                    assert drive.conversion() is None
                    drive.assert_holds_its_data(verb)
                    finished += 1
    assert finished >= len(pauses + kills)


def is_running(drive):
    return "online-reencrypt" in cryptsetup("luksDump", drive.header or drive.path, status=None).out


def test_abandoning_rescues_a_volume_that_cryptsetup_could_not_go_on_with(tmp):
    drive = Drive.encrypted(tmp, MIB)
    spare = luks_add_key(drive.volume, "spare")
    before = header.metadata(drive.path)
    cryptsetup(*OFFLINE, "--init-only", *drive.arguments, "--key-slot", 0, *QUICK_KDF)
    refused(drive.volume, "reencrypt", "--abandon", status=1, saying="will be dropped")
    wrong = ("--key-file", key_file(tmp / "wrong", b"wrong"))
    nbdcrypt("reencrypt", drive.path, *wrong, "--abandon", "--force", status=2)
    new_keyslot = header.keyslot_range(drive.path, 2)
    material = header.read_at(drive.path, *new_keyslot)[:64]
    drive.convert("reencrypt", "--abandon")
    assert header.metadata(drive.path) == before and material not in drive.path.read_bytes()
    assert opens(drive.path, spare) and drive.volume.read() == drive.data
    refused(drive.volume, "reencrypt", "--abandon", "--force", status=1, saying="no conversion")


def test_a_run_towards_a_cipher_that_we_lack_can_only_be_abandoned(tmp):
    drive = begun(tmp, "reencrypt", "--cipher", "aes-ecb", "--key-size", 256, size=MIB)
    refused(drive.volume, "reencrypt", status=4, saying="--abandon")
    drive.convert("reencrypt", "--abandon")
    assert drive.volume.read() == drive.data and info(drive.path)["cipher"] == "aes-xts"


@pytest.mark.parametrize("verb", ["reencrypt", "encrypt"])
def test_a_run_that_has_changed_the_data_cannot_be_abandoned(tmp, verb):
    drive = begun(tmp, verb)
    if verb == "reencrypt":
        drive.stop_cryptsetup(4, signal.SIGKILL, *SHORT_STEPS)
    said = refused(drive.volume, "reencrypt", "--abandon", "-q", status=4, saying="cannot be aband")
    assert f"nbdcrypt {verb} {drive.path}" in said.err


def forge_decryption(metadata):
    metadata["keyslots"]["2"]["mode"] = "decrypt"
    final = {"type": "linear", "offset": str(2 * MIB), "size": "dynamic"}
    metadata["segments"]["2"] = final | {"flags": ["backup-final"]}
    metadata["digests"]["1"]["segments"] = []


def edit(*path_and_value):
    *path, name, value = path_and_value

    def apply(metadata):
        for step in path:
            metadata = metadata[step]
        metadata[name] = value

    return apply


DIGEST, RECORD = "does not match its digest", "with a record in which"
EDITS = {
    "decryption": (forge_decryption, DIGEST),
    "cipher": (edit("segments", "2", "encryption", "aes-xts-plain"), DIGEST),
    "tweak": (edit("segments", "2", "iv_tweak", "8"), DIGEST),
    "sector": (edit("segments", "2", "sector_size", 512), DIGEST),
    "direction": (edit("keyslots", "2", "direction", "backward"), DIGEST),
    "hash": (edit("keyslots", "2", "area", "hash", "sha1"), DIGEST),
    "version": (edit("config", "requirements", "mandatory", ["online-reencrypt-v3"]), DIGEST),
    "no-digest": (edit("digests", "2", "keyslots", []), RECORD),
    "version-1": (edit("config", "requirements", "mandatory", ["online-reencrypt"]), "repair"),
    "live-offset": (edit("segments", "0", "offset", str(3 * MIB)), RECORD),
    "live-plaintext": (edit("segments", "0", "type", "linear"), RECORD),
    "live-size": (edit("segments", "0", "size", str(2**40)), "beyond the disk's end"),
    "over-header": (edit("segments", "2", "offset", "0"), "within the header"),
}


def test_a_forged_or_edited_record_is_refused(tmp):
    drive = begun(tmp, "reencrypt", size=MIB)
    for name, (apply, saying) in EDITS.items():
        with drive.restored():
            with header.editing(drive.path) as metadata:
                apply(metadata)
            verb = ("reencrypt",)
            if name == "decryption":
                refused(drive.volume, *verb, status=4, saying="decryption in progress")
                verb = ("decrypt", "--header", tmp / "new")
            refused(drive.volume, *verb, "--force", status=4, saying=saying)
