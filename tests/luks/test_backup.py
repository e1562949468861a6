"""header backup and header restore."""

import os

import pytest
from luks import header
from luks.oracle import (
    DATA_BYTES,
    cryptsetup,
    erase_keyslot,
    fingerprint,
    follow,
    info,
    key_add,
    luks_add_key,
    luks_format,
    noise,
    opens,
)
from stack.helpers import converse, untouched
from support import KIB, MIB, QUICK_KDF, Volume, nbdcrypt, run, tool


def back_up(volume):
    saved = volume.path.with_suffix(".bak")
    nbdcrypt("header", "backup", volume.path, saved, *volume.options)
    return saved


def restore_refused(path, saved, *options, status=1, saying):
    before = fingerprint(path)
    assert saying in nbdcrypt("header", "restore", path, saved, *options, status=status).err
    assert fingerprint(path) == before


@pytest.fixture
def filled(tmp):
    volume = luks_format(tmp / "disk.img")
    volume.write(noise(DATA_BYTES))
    return volume


@pytest.mark.parametrize("version", ["luks1", "luks2"])
def test_backups_are_cryptsetups_and_either_tool_restores_them(version, tmp):
    volume = luks_format(tmp / "disk.img", "--type", version)
    volume.write(noise(DATA_BYTES))
    original = volume.path.read_bytes()
    ours = back_up(volume)
    cryptsetup("luksHeaderBackup", volume.path, "--header-backup-file", tmp / "theirs")
    assert ours.read_bytes() == (tmp / "theirs").read_bytes()
    assert ours.stat().st_mode & 0o077 == 0

    for restore in (
        lambda: nbdcrypt("header", "restore", volume.path, tmp / "theirs"),
        lambda: cryptsetup("luksHeaderRestore", volume.path, "--header-backup-file", ours),
    ):
        later = luks_add_key(volume, "later")
        restore()
        assert volume.path.read_bytes() == original
        assert not opens(volume.path, later)


def test_restore_over_keyslots_in_the_same_place_is_exact(filled):
    original, saved = filled.path.read_bytes(), back_up(filled)
    place = header.keyslot_range(filled.path, 0)
    for _ in range(2):
        nbdcrypt("key", "change", *filled.arguments, *QUICK_KDF, "--new-key-file", filled.key_file)
    assert header.keyslot_range(filled.path, 0) == place
    assert "removes 1 key" in nbdcrypt("header", "restore", filled.path, saved).err
    assert filled.path.read_bytes() == original


def test_backup_never_overwrites(filled):
    before = fingerprint(filled.path)
    assert "exists" in nbdcrypt("header", "backup", filled.path, filled.path, status=1).err
    assert fingerprint(filled.path) == before


def test_failed_backup_leaves_no_file(filled, tmp):
    os.truncate(filled.path, 100 * KIB)
    assert "cut short" in nbdcrypt("header", "backup", filled.path, tmp / "bak", status=4).err
    assert not (tmp / "bak").exists()


@pytest.mark.parametrize("index", [0, 1])
def test_the_command_that_info_suggests_mends_a_copy(index, tmp):
    volume = luks_format(tmp / "it's a disk.img")
    header.write_at(volume.path, index * 16 * KIB, noise(16 * KIB))
    command = nbdcrypt("info", volume.path).err.split("to mend it: ")[1]
    follow(command, cwd=tmp)
    assert info(volume.path)["damage"] is None
    assert header.metadata(volume.path, 0) == header.metadata(volume.path, 1)
    assert opens(volume.path, volume.key_file)


@pytest.mark.parametrize("loss", [noise(32 * KIB), bytes(2 * MIB)], ids=["copies", "all"])
def test_destroyed_header_is_restored_without_force(loss, filled):
    saved = back_up(filled)
    header.write_at(filled.path, 0, loss)
    assert Volume(filled.path, filled.key_file, ("--header", saved)).read() == noise(DATA_BYTES)
    nbdcrypt("header", "restore", filled.path, saved)
    assert filled.read() == noise(DATA_BYTES)


def test_different_volume_needs_force(filled, tmp):
    saved = back_up(filled)
    other = luks_format(tmp / "other.img")
    restore_refused(other.path, saved, saying="different volume")
    cryptsetup("luksUUID", other.path, "--uuid", info(filled.path)["uuid"])
    restore_refused(other.path, saved, saying="another key")
    nbdcrypt("header", "restore", other.path, saved, "--force")
    assert other.path.read_bytes()[: 2 * MIB] == saved.read_bytes()


def test_other_data_needs_force(filled, tmp):
    saved = back_up(filled)
    (tmp / "noise").write_bytes(noise(3 * MIB))
    restore_refused(tmp / "noise", saved, saying="nothing shows")
    # A swap area covers only the first copy, and leaves the second copy and the keyslots.
    header.write_at(filled.path, 0, bytes(4096))
    swap = tmp / "swap"
    swap.write_bytes(bytes(MIB))
    run(tool("mkswap"), swap)
    header.write_at(filled.path, 0, header.read_at(swap, 0, 4096))
    restore_refused(filled.path, saved, saying="swap")


def test_detached_header_is_not_restored_onto_its_data(tmp):
    options = ("--header", tmp / "header")
    volume = Volume.format(tmp / "disk.img", *options, size=MIB)
    volume.options = options
    volume.write(noise(MIB))
    saved = back_up(volume)
    restore_refused(volume.path, saved, saying="goes with --header")
    later = key_add(volume, "later")
    nbdcrypt("header", "restore", volume.path, saved, *options)
    assert not opens(volume.path, later, *options)
    assert volume.read() == noise(MIB)


def test_unusable_backup_or_target_is_refused_even_with_force(filled, tmp):
    saved = back_up(filled)
    restore_refused(filled.path, filled.key_file, "--force", status=4, saying="not a LUKS")
    restore_refused(filled.path, filled.path, "--force", saying="from itself")
    (tmp / "small").write_bytes(bytes(64 * KIB))
    restore_refused(tmp / "small", saved, "--force", status=4, saying="too small")
    with filled.serve():
        restore_refused(filled.path, saved, "--force", status=5, saying="in use")
    with header.editing(saved) as metadata:
        metadata["segments"]["0"]["offset"] = str(MIB)
    restore_refused(filled.path, saved, "--force", status=4, saying="overlaps")
    with header.editing(saved) as metadata:
        metadata["segments"]["0"]["offset"] = str(2 * MIB)
    os.truncate(saved, 100 * KIB)
    restore_refused(filled.path, saved, "--force", status=4, saying="cut short")


def remove_last_key(volume):
    nbdcrypt("key", "remove", *volume.arguments, "--force")


@pytest.mark.parametrize("loss", ["erased", "no key"])
def test_a_header_that_opens_nothing_is_not_saved(loss, filled, tmp):
    erase_keyslot(filled.path) if loss == "erased" else remove_last_key(filled)
    done = nbdcrypt("header", "backup", filled.path, tmp / "bak", status=4)
    assert loss in done.err and not done.out and not (tmp / "bak").exists()


def test_a_backup_with_one_erased_keyslot_is_kept_but_is_no_success(filled, tmp):
    other = key_add(filled, "other")
    erase_keyslot(filled.path)
    done = nbdcrypt("header", "backup", filled.path, tmp / "partial", status=4)
    assert "keyslot 0 has been erased" in done.err and not done.out
    assert opens(tmp / "partial", other)
    follow(done.err.split("or run: ")[1], input=b"other\n")
    assert opens(back_up(filled), other)


@pytest.mark.parametrize("case", ["only key", "one of two", "copies lost", "no key"])
def test_a_working_keyslot_is_not_replaced_by_an_erased_one(case, filled):
    if case == "one of two":
        key_add(filled, "other")
    saved = back_up(filled)
    remove_last_key(Volume(saved, filled.key_file)) if case == "no key" else erase_keyslot(saved)
    if case == "copies lost":
        header.write_at(filled.path, 0, bytes(32 * KIB))
    saying = "has no key" if case == "no key" else "keyslot 0 has been erased"
    restore_refused(filled.path, saved, saying=saying)
    assert saying in nbdcrypt("header", "restore", filled.path, saved, "--force").err
    assert header.read_at(filled.path, 0, 2 * MIB) == saved.read_bytes()


def test_an_erased_keyslot_is_mended_without_a_question(filled):
    saved = back_up(filled)
    erase_keyslot(filled.path)
    assert not nbdcrypt("header", "restore", filled.path, saved).err
    assert opens(filled.path, filled.key_file)


def test_a_keyslot_that_differs_by_noise_is_pointed_out(filled):
    saved = back_up(filled)
    header.write_at(filled.path, 64 * KIB, noise(8))
    with untouched(filled.path):
        status, screen = converse(("header", "restore", filled.path, saved), ("Type yes", "no\n"))
    assert status == 1 and "differ in keyslot 0" in screen
    assert "differ in keyslot 0" in nbdcrypt("header", "restore", filled.path, saved).err
    assert opens(filled.path, filled.key_file)


@pytest.mark.parametrize("version", ["luks1", "luks2"])
@pytest.mark.parametrize("lost", [b"", bytes(4096)], ids=["readable", "unreadable"])
def test_noise_in_the_backup_does_not_cost_the_only_key(version, lost, tmp):
    volume = luks_format(tmp / "disk.img", "--type", version)
    original, saved = volume.path.read_bytes(), back_up(volume)
    header.write_at(saved, 64 * KIB, noise(8))
    header.write_at(volume.path, 0, lost * (1 if version == "luks1" else 8))
    displaced = f"{saved}.displaced-1"
    said = nbdcrypt("header", "restore", volume.path, saved).err
    assert "differ in keyslot 0" in said and displaced in said
    assert not opens(volume.path, volume.key_file)
    nbdcrypt("header", "restore", volume.path, displaced)
    assert volume.path.read_bytes() == original


def test_a_reused_disk_is_not_known_by_its_label(filled, tmp):
    saved = back_up(filled)
    (tmp / "swap").write_bytes(bytes(MIB))
    run(tool("mkswap"), "--label", "was LUKS", tmp / "swap")
    header.write_at(filled.path, 0, header.read_at(tmp / "swap", 0, 4096))
    restore_refused(filled.path, saved, saying='labelled "was LUKS"')


@pytest.fixture
def fixed(filled):
    """Its header limits it to a quarter of its room."""
    with header.editing(filled.path) as metadata:
        metadata["segments"]["0"]["size"] = str(DATA_BYTES // 4)
    return filled


@pytest.mark.parametrize("size", [DATA_BYTES // 2, DATA_BYTES], ids=["fixed", "dynamic"])
def test_a_grown_volume_keeps_its_size(size, fixed):
    saved = back_up(fixed)
    nbdcrypt("grow", fixed.path, "--size", size)
    later = key_add(fixed, "later")
    done = nbdcrypt("header", "restore", fixed.path, saved)
    assert fixed.read() == noise(DATA_BYTES)[:size] and "keeps its size" in done.err
    assert info(fixed.path)["damage"] is None
    assert opens(fixed.path, fixed.key_file) and not opens(fixed.path, later)


def test_a_size_that_was_lost_with_the_header_is_warned_of(fixed):
    saved = back_up(fixed)
    assert not nbdcrypt("header", "restore", fixed.path, saved).err
    nbdcrypt("grow", fixed.path)
    header.write_at(fixed.path, 0, bytes(32 * KIB))
    done = nbdcrypt("header", "restore", fixed.path, saved)
    assert "to 4 KiB, and it may have grown" in done.err
    follow(done.err.split("before you mount it: ")[1])
    assert fixed.read() == noise(DATA_BYTES)


@pytest.mark.parametrize("kind", ["luks1", "luks2", "integrity"])
def test_a_volume_that_only_cryptsetup_opens_is_restored(kind, tmp):
    path = luks_format(tmp / "disk.img", "--type", "luks1" if kind == "luks1" else "luks2").path
    integrity = {"type": "hmac(sha256)", "journal_encryption": "none", "journal_integrity": "none"}
    if kind == "luks1":
        header.write_at(path, 8, b"cast6\0")
    else:
        with header.editing(path) as metadata:
            metadata["segments"]["0"] |= (
                {"encryption": "cast6-xts-plain64"} if kind == "luks2" else {"integrity": integrity}
            )
    assert "not supported" in info(path, status=4)["unsupported"]
    with untouched(path):
        assert not nbdcrypt("header", "backup", path, tmp / "bak").err
        header.write_at(path, 64 * KIB, bytes(512))
        nbdcrypt("header", "restore", path, tmp / "bak")


def test_backup_says_so_if_restore_will_refuse_it(filled, tmp):
    start = ("reencrypt", "--init-only", "--force-offline-reencrypt")
    cryptsetup(*start, *filled.arguments, *QUICK_KDF)
    assert "will not restore" in nbdcrypt("header", "backup", filled.path, tmp / "bak").err
    restore_refused(filled.path, tmp / "bak", "--force", status=4, saying="reencryption")
