"""encrypt, reencrypt and decrypt as their users meet them."""

import os
import random
import re
import signal

import pytest
from convert.drives import OFFLINE, XTS, Drive, moments
from luks import header
from luks.oracle import (
    QUICK_ARGON2,
    cryptsetup,
    follow,
    info,
    key_add,
    key_file,
    luks_format,
    opens,
    refused,
    volume_key,
)
from stack.helpers import PLAIN_CIPHERS, converse, sparse, untouched
from stack.mishaps import Plan, paused, small_filesystem
from support import KIB, MIB, NBDCRYPT, PASSPHRASE, QUICK_KDF, Volume, nbdcrypt, run, sampled, tool

BAD_BLOCK = -4  # as in faults.c
LINE = PASSPHRASE.decode() + "\n"


@pytest.mark.parametrize("seed", sampled(range(4), 1, 3))
def test_any_image_comes_back_through_any_ciphers(tmp, seed):
    generator = random.Random(seed)
    sectors = [1, 7, 32768 + 9, 4096 * 8 + 8][seed]
    drive = Drive.plain(tmp, sectors * 512, detached=seed == 1)
    first, second = generator.sample(PLAIN_CIPHERS, 2)
    drive.convert("encrypt", "--cipher", first)
    assert drive.volume.read() == drive.data and info(drive.path, *drive.place)["cipher"] == first
    drive.assert_holds_its_data("encrypt")
    sector = 512 if sectors % 8 else generator.choice([1024, 2048, 4096])
    drive.convert("reencrypt", "--cipher", second, "--sector-size", sector)
    found = info(drive.path, *drive.place)
    assert (found["cipher"], found["sector_size"], found["fixed_size"]) == (second, sector, False)
    drive.assert_holds_its_data("reencrypt")
    drive.header = tmp / "header"
    drive.convert("decrypt")
    assert drive.path.read_bytes() == drive.data and not drive.header.exists()


def test_each_verb_says_what_it_will_do_asks_and_shows_progress(tmp):
    drive = Drive.plain(tmp, 17 * MIB)
    new = (("New passphrase", LINE), ("again", LINE))
    for verb, options, plan, keys in (
        ("encrypt", QUICK_KDF, "will be encrypted in place", new),
        ("reencrypt", (), "under a new volume key", ()),
        ("decrypt", ("--header", tmp / "header"), "will be decrypted in place", (("Pass", LINE),)),
    ):
        before = (("Passphrase", LINE),) * (verb == "reencrypt")
        with untouched(drive.path):
            refused(drive.volume, verb, *options, status=1, saying="add --force")
            assert converse((verb, drive.path, *options), *before, ("Type yes", "no\n"))[0] == 1
        assert not (tmp / "header").exists()
        status, screen = converse((verb, drive.path, *options), *before, ("yes", "yes\n"), *keys)
        assert status == 0 and plan in screen and PASSPHRASE.decode() not in screen
        assert re.search(rf"{verb}ing .*iB/s .*%, \d:\d\d:\d\d left", screen)
    assert drive.path.read_bytes() == drive.data


@pytest.mark.parametrize("verb", ["encrypt", "reencrypt", "decrypt"])
def test_ctrl_c_pauses_and_every_other_verb_says_how_to_finish(tmp, verb):
    drive = Drive.plain(tmp, 20 * MIB) if verb == "encrypt" else Drive.encrypted(tmp, 6 * MIB)
    drive.header = tmp / "header" if verb == "decrypt" else None
    assert drive.stop_ours(drive.command(verb), 16 if verb == "decrypt" else 10, signal.SIGINT)
    conversion = drive.conversion()
    assert conversion["mode"] == verb and 0 < conversion["done_bytes"] < len(drive.data)
    assert conversion["total_bytes"] == len(drive.data)
    assert "in-reencryption" not in str(header.metadata(drive.header or drive.path))
    percent = conversion["done_bytes"] * 100 // len(drive.data)
    assert f"{verb}ion, {percent}% done" in nbdcrypt("info", drive.path, *drive.place, status=4).out

    others = [("export", "--to", "-"), ("import", "--from", drive.key), ("serve",), ("grow",)]
    others += [("check",), ("verify",), ("open",), ("key", "add"), ("key", "test")]
    others += [(other,) for other in ("encrypt", "reencrypt") if other != verb]
    for other in others:
        said = refused(drive.volume, *other, status=4, saying=f"{verb}ion in progress").err
    follow(said.partition("run: ")[2], input=PASSPHRASE)
    drive.assert_holds_its_data(verb)


def test_ctrl_c_before_the_start_is_touched_leaves_the_file_as_it_was(tmp):
    drive = Drive.plain(tmp, MIB + 100)
    with untouched(drive.path):
        assert drive.stop_ours(drive.command("encrypt"), 1, signal.SIGINT)


def test_a_kill_while_the_header_goes_in_is_recognised(tmp):
    drive = Drive.plain(tmp, MIB)
    drive.stop_ours(drive.command("encrypt"), 4)
    assert drive.path.read_bytes()[4096:MIB] == drive.data[4096:]
    refused(drive.volume, "export", "--to", "-", status=4, saying="nbdcrypt encrypt")
    refused(drive.volume, "encrypt", "--header", tmp / "h", "-q", status=4, saying="in progress")
    nbdcrypt("encrypt", drive.path, input=b"wrong", status=2)
    drive.convert("encrypt")
    assert drive.volume.read() == drive.data


@pytest.mark.parametrize("detached", [False, True])
def test_nothing_is_encrypted_twice(tmp, detached):
    drive = Drive.plain(tmp, MIB, detached)
    drive.convert("encrypt")
    refused(drive.volume, "encrypt", "--force", status=4, saying="already")
    if detached:
        drive.header = None
        refused(drive.volume, "encrypt", status=1, saying="must not be encrypted again")


def test_encrypt_takes_the_options_of_format(tmp):
    drive = Drive.plain(tmp, MIB)
    options = ("--cipher", "aes-xts", "--key-size", 256, "--key-slot", 3, "--label", "photos")
    nbdcrypt("encrypt", *drive.arguments, "-q", *options, "--allow-discards", *QUICK_ARGON2)
    found = info(drive.path)
    assert (found["key_bits"], found["label"], found["flags"]) == (
        256,
        "photos",
        ["allow-discards"],
    )
    assert [(k["number"], k["pbkdf"]) for k in found["keyslots"]] == [(3, "argon2id")]
    assert opens(drive.path, drive.key) and not found["tokens"]


def test_a_resumed_run_takes_no_other_cipher(tmp):
    drive = Drive.encrypted(tmp, 4 * MIB)
    drive.stop_ours(drive.command("reencrypt", "--cipher", "adiantum"), 8)
    refused(drive.volume, "reencrypt", "--cipher", "hpolyc", status=1, saying="already on its way")
    drive.convert("reencrypt", "--cipher", "adiantum")
    drive.assert_holds_its_data("reencrypt")


@pytest.fixture
def keyed(tmp):
    """Keyslots 0, 1 and 5; a token for each of the last two, and one for none."""
    drive = Drive.encrypted(tmp, MIB, "--label", "photos")
    key_add(drive.volume, "second")
    spare = key_file(tmp / "third", b"third")
    nbdcrypt("key", "add", *drive.arguments, "--new-key-file", spare, "-S5", *QUICK_ARGON2)
    cryptsetup("config", drive.path, "--key-slot", 5, "--priority", "prefer")
    with header.editing(drive.path) as metadata:
        metadata["config"]["flags"] = ["allow-discards", "no-read-workqueue"]
        for number, (name, keyslots) in enumerate(
            {"tang": ["1"], "tpm": ["5"], "note": []}.items()
        ):
            metadata["tokens"][str(number)] = {"type": name, "keyslots": keyslots, "more": number}
    return drive


def test_reencrypt_changes_the_volume_key_and_nothing_else(keyed):
    before, old_key = info(keyed.path), volume_key(keyed.volume)
    tokens = header.metadata(keyed.path)["tokens"]
    old = [header.read_at(keyed.path, at, 64) for at in range(32 * KIB, 3 * MIB, 64 * KIB)]
    done = nbdcrypt("reencrypt", keyed.path, "--force", input=f"third\n{LINE}second\n".encode())
    assert "lost" not in done.err and info(keyed.path) == before
    assert header.metadata(keyed.path)["tokens"] == tokens
    assert volume_key(keyed.volume) != old_key and keyed.volume.read() == keyed.data
    assert all(opens(keyed.path, keyed.path.with_name(n)) for n in ("key", "second", "third"))
    now = keyed.path.read_bytes()
    assert [piece for piece in old if any(piece) and piece in now] == []


def test_an_option_of_key_derivation_changes_only_what_it_names(keyed):
    lines = f"{LINE}third\n".encode()
    nbdcrypt("reencrypt", keyed.path, "--force", "--hash", "sha512", "--iter-time", 1, input=lines)
    found = [(k["pbkdf"], k.get("hash"), k.get("memory_kib")) for k in info(keyed.path)["keyslots"]]
    assert found == [("pbkdf2", "sha512", None), ("argon2id", None, 64)]


def test_reencrypt_asks_for_each_keyslot_and_names_what_would_be_lost(keyed):
    status, screen = converse(
        ("reencrypt", keyed.path),
        *(("Passphrase for", LINE), ("keyslot 1", "\n")),
        *(("keyslot 5", "wrong\n"), ("lose it", "third\n"), ("Type yes", "yes\n")),
    )
    warned = screen.partition("Type yes")[0]
    assert status == 0 and "lost: keyslot 1\r" in warned and "token 0 (tang)" in warned
    found = info(keyed.path)
    assert [k["number"] for k in found["keyslots"]] == [0, 5]
    assert [t["type"] for t in found["tokens"]] == ["tpm", "note"]
    assert not opens(keyed.path, keyed.path.with_name("second"))


def test_keys_are_dropped_only_with_consent_and_cannot_carry_on(keyed):
    refused(keyed.volume, "reencrypt", status=1, saying="lost: keyslot 1, 5")
    with untouched(keyed.path):
        nbdcrypt("reencrypt", keyed.path, "-q", input=f"{LINE}typo\n".encode(), status=2)
    keyed.stop_ours(keyed.command("reencrypt", "--key-slot", 0), 6)
    assert "drops" in nbdcrypt("reencrypt", keyed.path, input=b"second", status=2).err
    keyed.convert("reencrypt", "--key-slot", 0)
    assert [k["number"] for k in info(keyed.path)["keyslots"]] == [0]


def test_a_fixed_size_stays_and_what_lies_beyond_it_too(tmp):
    drive = Drive.encrypted(tmp, 3 * MIB)
    with header.editing(drive.path) as metadata:
        metadata["segments"]["0"]["size"] = str(2 * MIB)
    beyond = header.read_at(drive.path, 4 * MIB, MIB)
    drive.convert("reencrypt")
    assert drive.volume.read() == drive.data[: 2 * MIB] and info(drive.path)["fixed_size"]
    drive.convert("decrypt", "--header", tmp / "header")
    assert drive.path.read_bytes()[: 2 * MIB] == drive.data[: 2 * MIB]
    assert header.read_at(drive.path, 4 * MIB, MIB) == beyond


def test_what_cannot_be_converted_is_refused_by_name(tmp):
    volumes = {
        "authenticated volume.*nbdcrypt export": Volume.format(tmp / "a.img", "--authenticated"),
        "LUKS1.*cryptsetup convert": luks_format(tmp / "1.img", "--type", "luks1"),
    }
    for saying, volume in volumes.items():
        for verb in (("reencrypt",), ("decrypt", "--header", tmp / "header")):
            said = refused(volume, *verb, "--force", status=4, saying="cannot").err
            assert re.search(saying, said, re.S) and not (tmp / "header").exists()
        refused(volume, "encrypt", "--force", status=4, saying="already a LUKS")
    drive = Drive.plain(tmp, MIB)
    refused(drive.volume, "encrypt", "-q", "-c", "riv", status=4, saying="format --authenticated")
    refused(drive.volume, "reencrypt", status=4, saying="not a LUKS volume")
    refused(drive.volume, "decrypt", status=1, saying="needs --header")
    remote = f"nbd+unix:///?socket={tmp}/none"
    assert "remote image" in nbdcrypt("reencrypt", remote, status=4).err
    assert "it is empty" in nbdcrypt("encrypt", sparse(tmp / "empty", 0), status=1).err


def test_what_is_in_use_is_refused(tmp, volume):
    with volume.serve():
        for verb in (("encrypt",), ("reencrypt",), ("decrypt", "--header", tmp / "header")):
            refused(volume, *verb, "--force", status=5, saying="in use")


def test_a_running_conversion_can_be_watched_but_not_joined(tmp):
    drive = Drive.encrypted(tmp, 4 * MIB)
    with paused(tmp, "fdatasync:when=14", *drive.command("reencrypt")) as process:
        assert drive.conversion()["done_bytes"] > 0
        drive.convert("reencrypt", status=5)
        if os.geteuid() == 0:
            theirs = cryptsetup(*OFFLINE, "--resume-only", *drive.arguments, status=None)
            assert "already running" in theirs.err
    assert process.returncode == 0, process.err
    drive.assert_holds_its_data("reencrypt")


def test_the_header_file_is_never_the_volume_nor_someone_s_file(tmp):
    drive = Drive.encrypted(tmp, MIB)
    nbdcrypt("header", "backup", drive.path, tmp / "backup")
    notes = key_file(tmp / "notes", b"my notes")
    with untouched(notes, tmp / "backup"):
        for path, status in ((drive.path, 1), (notes, 4), (tmp / "backup", 1)):
            refused(drive.volume, "decrypt", "-q", "--header", path, status=status, saying="file")
        refused(drive.volume, "reencrypt", "--header", tmp / "backup", status=1, saying="leave out")
        plain = Drive.plain(tmp, MIB)
        refused(plain.volume, "encrypt", "-q", "--header", notes, status=4, saying="new file")


def test_an_exported_header_does_not_outlive_a_change_of_its_volume(tmp):
    drive = Drive.encrypted(tmp, MIB)
    exporting = drive.command("decrypt", "--header", tmp / "header")
    drive.stop((NBDCRYPT, *exporting), "fsync:when=1", signal.SIGKILL)
    drive.convert("reencrypt")
    with untouched(drive.path):
        assert "before this one changed" in nbdcrypt(*exporting, status=1).err


def test_a_detached_header_is_not_let_loose_on_another_disk(tmp):
    drive = Drive.encrypted(tmp, 6 * MIB)
    drive.header = tmp / "header"
    drive.stop_ours(drive.command("decrypt"), 16)
    other = Volume.format(tmp / "other.img")
    with untouched(other.path, drive.header):
        said = nbdcrypt("decrypt", other.path, *drive.arguments[1:], "-q", status=1).err
    assert "is not the data" in said


def ext4(path, size=8 * MIB):
    run(tool("mkfs.ext4"), "-qF", "-b4096", sparse(path, size))
    return path


def with_filesystem(drive):
    drive.data = ext4(drive.path.with_name("content"), len(drive.data)).read_bytes()
    return drive


def test_a_header_that_is_not_the_data_s_converts_nothing(tmp):
    drive = with_filesystem(Drive.encrypted(tmp, 8 * MIB))
    drive.volume.write(drive.data)
    nbdcrypt("header", "backup", drive.path, tmp / "backup")
    plain = Volume(ext4(tmp / "plain.img"), drive.key)
    with untouched(drive.path, tmp / "backup"):
        for verb in ("reencrypt", "decrypt"):
            for path, saying in ((drive.path, "data of its own"), (tmp / "backup", "not the data")):
                refused(plain, verb, "--force", "--header", path, status=1, saying=saying)


def test_a_paused_volume_is_not_taken_for_another_disk_s_header(tmp):
    drive = Drive.encrypted(tmp, 4 * MIB)
    drive.stop_ours(drive.command("reencrypt"), 10)
    plain = Volume(ext4(tmp / "plain.img"), drive.key, ("--header", drive.path))
    with untouched(drive.path):
        refused(plain, "reencrypt", "--force", status=1, saying="data of its own")


def test_a_detached_header_that_makes_noise_of_the_data_draws_a_question(tmp):
    drive = with_filesystem(Drive.encrypted(tmp, 8 * MIB, detached=True))
    drive.volume.write(drive.data)
    other = Volume.format(tmp / "other.img", "--header", tmp / "other.header")
    assert other.key_file.read_bytes() == drive.key.read_bytes()
    wrong = Volume(drive.path, drive.key, ("--header", tmp / "other.header"))
    refused(wrong, "reencrypt", status=1, saying="decrypts to noise")
    assert "noise" not in drive.convert("reencrypt").err


@pytest.mark.parametrize("verb", ["encrypt", "decrypt"])
def test_a_start_in_flight_is_not_replayed_onto_another_disk(tmp, verb):
    drive = with_filesystem((Drive.plain if verb == "encrypt" else Drive.encrypted)(tmp, 8 * MIB))
    drive.path.write_bytes(drive.data) if verb == "encrypt" else drive.volume.write(drive.data)
    drive.header = tmp / "header"
    for flush in moments(full=True):
        with drive.restored():
            assert drive.stop_ours(drive.command(verb), flush)
            if drive.header.exists() and "flags" in header.metadata(drive.header)["segments"]["0"]:
                other = Volume(ext4(tmp / "other.img", 10 * MIB), drive.key, drive.place)
                refused(other, verb, "--force", status=1, saying="If it is another disk")
                header.write_at(drive.path, 1024 + 48, b"edit")  # as a mount does
                assert converse(drive.command(verb), ("Type yes", "yes\n"))[0] == 0
                drive.assert_holds_its_data(verb)
                break


@pytest.mark.parametrize("block", [bytes(4096), b"\xff" * 4096, None], ids=["0", "ff", "torn"])
def test_a_first_block_that_a_power_cut_spoiled_comes_back(tmp, block):
    drive = Drive.plain(tmp, 8 * MIB)
    run(tool("mkfs.vfat"), sparse(tmp / "content", 8 * MIB))
    drive.path.write_bytes(data := (tmp / "content").read_bytes())
    drive.stop_ours(drive.command("encrypt"), 4)
    assert header.read_at(drive.path, 0, 4) == b"LUKS"
    header.write_at(drive.path, *((0, block) if block else (75, data[75:4096])))
    drive.convert("encrypt")
    assert drive.volume.read() == data


def test_a_header_may_lie_in_a_file_longer_than_the_data_s_offset(tmp):
    drive = with_filesystem(Drive.plain(tmp, 8 * MIB, detached=True))
    sparse(drive.path, 10 * MIB), sparse(drive.header, 4 * MIB)
    cryptsetup("luksFormat", *drive.arguments, "--offset", 4096, *XTS, *QUICK_KDF)
    drive.volume.write(drive.data)
    drive.convert("reencrypt")
    drive.convert("decrypt")
    assert drive.path.read_bytes()[2 * MIB :] == drive.data and drive.header.exists()


def test_an_export_of_an_empty_volume_is_not_let_loose_on_a_filesystem(tmp):
    volume = Volume.format(tmp / "empty.img", size=MIB)
    drive = Drive(volume.path, volume.key_file, b"", tmp / "header")
    drive.stop((NBDCRYPT, *drive.command("decrypt")), "fsync:when=1", signal.SIGKILL)
    other = Volume(sparse(ext4(tmp / "other.img"), 17 * MIB), drive.key, drive.place)
    refused(other, "decrypt", "--force", status=1, saying="is not the data")


def test_a_leftover_export_does_not_take_over_a_later_decryption(tmp):
    drive = Drive.encrypted(tmp, 6 * MIB)
    first = drive.command("decrypt", "--header", tmp / "first")
    drive.stop((NBDCRYPT, *first), "fsync:when=1", signal.SIGKILL)
    drive.header = tmp / "second"
    drive.stop_ours(drive.command("decrypt"), 16)
    with untouched(drive.path):
        assert "latest attempt" in nbdcrypt(*first, status=1).err
    backup = ("header", "backup", drive.path, *drive.place, tmp / "stale")
    assert "nbdcrypt decrypt" in nbdcrypt(*backup, status=4).err
    drive.convert("decrypt")
    drive.assert_holds_its_data("decrypt")


def test_a_forged_token_neither_wipes_data_nor_decrypts_unasked(tmp):
    drive = Drive.encrypted(tmp, MIB, detached=True)
    token = {"type": "nbdcrypt-conversion", "keyslots": [], "final_size": "dynamic"}
    token |= {"store_size": str(MIB), "vacated_offset": "4096", "vacated_size": str(MIB)}
    with header.editing(drive.header) as metadata:
        metadata["segments"]["0"]["size"] = "4096"
        metadata["tokens"]["0"] = token | {"mode": "decrypt", "data_hash": "0"}
    refused(drive.volume, "decrypt", status=1, saying="add --force")
    with header.editing(drive.header) as metadata:
        metadata["tokens"]["0"]["mode"] = "reencrypt"
    with untouched(drive.path):
        drive.convert("reencrypt")


def test_a_keyslot_that_is_tried_only_by_name_carries_on(tmp):
    drive = Drive.encrypted(tmp, 4 * MIB)
    cryptsetup("config", drive.path, "--key-slot", 0, "--priority", "ignore")
    drive.stop_ours(drive.command("reencrypt", "--key-slot", 0), 10)
    drive.convert("reencrypt", "--key-slot", 0)
    assert Volume(drive.path, drive.key, ("--key-slot", 0)).read() == drive.data


def test_a_file_that_another_program_is_writing_is_refused(tmp):
    """fuse2fs, for one, takes no lock."""
    drive = Drive.plain(tmp, MIB)
    with drive.path.open("r+b"):
        refused(drive.volume, "encrypt", "--force", status=5, saying="open for writing")
    with drive.path.open("rb"):
        drive.convert("encrypt")


def test_restoring_a_header_over_a_conversion_takes_force(tmp):
    drive = Drive.encrypted(tmp, MIB)
    nbdcrypt("header", "backup", drive.path, tmp / "backup")
    drive.stop_ours(drive.command("reencrypt"), 4)
    restore = ("header", "restore", drive.path, tmp / "backup")
    assert "nbdcrypt reencrypt" in nbdcrypt(*restore, status=4).err
    nbdcrypt(*restore, "--force")
    assert drive.volume.read() == drive.data


def test_a_header_without_room_is_left_as_it_was(tmp):
    drive = Drive.encrypted(tmp, MIB)
    for number in range(4):
        key_add(drive.volume, f"key {number}")
    lines = (LINE + "".join(f"key {number}\n" for number in range(4))).encode()
    before = header.metadata(drive.path)
    assert "no room" in nbdcrypt("reencrypt", drive.path, "-q", input=lines, status=4).err
    assert header.metadata(drive.path) == before and drive.volume.read() == drive.data


def test_a_sparse_image_is_not_begun_on_a_disk_too_small_for_it(tmp):
    with small_filesystem(tmp, "40M") as directory:
        volume = Volume(sparse(directory / "a.img", 20 * MIB), key_file(tmp / "key", b"key"))
        refused(volume, "encrypt", "--force", status=4, saying="free 12 MiB")


@pytest.mark.unsanitized
@pytest.mark.parametrize("verb", ["encrypt", "reencrypt", "decrypt"])
def test_a_bad_block_is_named_and_nothing_is_lost(tmp, verb):
    drive = Drive.plain(tmp, 24 * MIB) if verb == "encrypt" else Drive.encrypted(tmp, 6 * MIB)
    drive.header = tmp / "header" if verb == "decrypt" else None
    plan = Plan.at(tmp, drive.path)
    plan.arm(BAD_BLOCK, 0)
    for offset in (3 * MIB + 4096, (17 if verb == "encrypt" else 5) * MIB + 4096):
        plan.bad_offset = offset + 7
        with drive.restored():
            said = drive.convert(verb, env=plan.env, status=4).err
            assert f"byte {offset} (512-byte sector {offset // 512})" in said and "ddrescue" in said
            drive.convert(verb)
            drive.assert_holds_its_data(verb)


@pytest.mark.unsanitized
@pytest.mark.parametrize("fault", [5, -2], ids=["storage", "memory"])
@pytest.mark.parametrize("verb", ["encrypt", "reencrypt", "decrypt"])
def test_whichever_call_fails_the_same_command_carries_on(tmp, verb, fault, full):
    drive = Drive.plain(tmp, 64 * KIB) if verb == "encrypt" else Drive.encrypted(tmp, 64 * KIB)
    drive.header = tmp / "header" if verb == "decrypt" else None
    plan = Plan.at(tmp, drive.path)
    with drive.restored():
        plan.arm(fault, 0)
        drive.convert(verb, env=plan.env)
    calls = range(1, plan.calls + 1)
    for call in calls if full else random.Random(verb).sample(calls, 6):
        with drive.restored():
            plan.arm(fault, call)
            failed = drive.convert(verb, env=plan.env, status=None)
            assert failed.returncode in (0, 3, 4), failed.err
            if failed.returncode:
                again = drive.convert(verb, status=None)
                assert again.returncode == 0 or re.search("already|finished|not a LUKS", again.err)
            drive.assert_holds_its_data(verb)
