"""Opening with a clevis token, and naming the tokens that cannot be used."""

import contextlib
import json
import os
import shutil
import signal
import subprocess

import pytest
from luks import header
from luks.oracle import DATA_BYTES, info, key_add, key_file, luks_format, noise, opens
from luks.tang import Tang, add_token, bind
from stack.helpers import converse, eventually, is_running, untouched
from support import KIB, MIB, NBDCRYPT, PASSPHRASE, QUICK_KDF, Volume, nbdcrypt, run, sampled

JWE = {"protected": "cA", "encrypted_key": "", "iv": "aQ", "ciphertext": "Yw", "tag": "dA"}
TYPED = ("Passphrase", PASSPHRASE.decode() + "\n")


@pytest.fixture
def tang(tmp, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (tmp / "tang").mkdir()
    with contextlib.closing(Tang(tmp / "tang")) as server:
        yield server


@pytest.fixture
def clevis(tmp, monkeypatch):
    """Puts a script in the place of clevis."""
    (tmp / "bin").mkdir()
    monkeypatch.setenv("PATH", f"{tmp / 'bin'}:{os.environ['PATH']}")

    def install(script):
        (tmp / "bin/clevis").write_text(f"#!/bin/sh\n{script}\n")
        (tmp / "bin/clevis").chmod(0o755)

    install("printf bound")
    return install


@pytest.fixture
def bound(tmp):
    return bind(luks_format(tmp / "disk.img"), JWE)


def export(volume, *options, **expectations):
    return nbdcrypt("export", volume.path, "--to", "-", *options, **expectations)


def test_tang_opens_a_volume_and_its_absence_is_explained(tang, tmp):
    volume = bind(Volume.format(tmp / "disk.img", size=DATA_BYTES), tang.seal(b"bound"))
    volume.write(noise(DATA_BYTES))
    done = export(volume)
    assert done.stdout == noise(DATA_BYTES) and "bound" not in done.err and tang.requests == 2

    tang.refusals = 1
    status, screen = converse(("export", volume.path, "--to", tmp / "out"), TYPED)
    assert status == 0 and "cannot use token 0 (clevis)" in screen and tang.url in screen


@pytest.mark.full
@pytest.mark.skipif(not shutil.which("clevis-luks-bind"), reason="needs clevis-luks")
def test_what_clevis_binds_itself_opens(tang, tmp):
    volume = Volume.format(tmp / "disk.img", "--cipher", "aes-xts", size=DATA_BYTES)
    pin = ("sss", json.dumps({"t": 1, "pins": {"tang": [{"url": tang.url}]}}))
    run("clevis", "luks", "bind", "-y", "-k", volume.key_file, "-d", volume.path, *pin)
    assert export(volume).stdout == volume.read()


def test_a_key_that_is_given_or_piped_comes_before_the_token(bound, clevis, tmp):
    clevis(f"touch {tmp}/ran; printf bound")
    export(bound, input=PASSPHRASE + b"\n")
    for wrong in (b"wrong\n", b"\n"):
        export(bound, input=wrong, status=2)
    export(bound, "--key-file", key_file(tmp / "wrong", b"wrong"), status=2)
    export(bound, "--key-slot", 0, status=1)
    assert converse(("export", bound.path, "--to", tmp / "out", "-d", "-"), TYPED)[0] == 0
    assert not (tmp / "ran").exists()


def test_no_input_is_no_piped_key(bound, clevis, tmp):
    clevis(f"cat > {tmp}/given; printf bound")
    for redirection in ("< /dev/null", "<&-"):
        run("sh", "-c", f'"$@" {redirection}', "sh", NBDCRYPT, "export", bound.path, "--to", "-")
    assert (tmp / "given").read_text() == "cA..aQ.Yw.dA"
    status, screen = converse(("export", bound.path, "--to", tmp / "out"))
    assert status == 0 and "Passphrase" not in screen
    data = {"input": noise(DATA_BYTES), "start_new_session": True}
    nbdcrypt("import", bound.path, "--from", "-", "--force", **data)
    assert bound.read() == noise(DATA_BYTES)


def test_a_token_opens_only_its_own_keyslots_and_the_next_is_tried(bound, clevis):
    with header.editing(bound.path) as metadata:
        metadata["tokens"]["0"]["keyslots"] = ["0"]
    assert "wrong passphrase or key for keyslot 0" in export(bound, status=1).err
    add_token(bound, [], jwe=JWE)
    add_token(bound, [1], jwe=JWE)
    said = export(bound).err
    assert "token 1" not in said and "token 2" in said


def test_a_token_never_stands_in_for_the_key_to_be_changed(bound, clevis, tmp):
    new = ("--new-key-file", key_file(tmp / "new", b"new"), *QUICK_KDF)
    with untouched(bound.path):
        for command in (("key", "change", *new), ("key", "remove"), ("reencrypt", "--force")):
            assert "no passphrase" in nbdcrypt(*command, bound.path, status=1).err
    assert "keyslot 0" in converse(("key", "test", bound.path), TYPED)[1]


@pytest.mark.unsanitized
def test_a_token_never_passes_for_a_key_that_did_not_arrive(bound, clevis, tmp):
    clevis('case "$(cat)" in cA.*) printf stale;; *) printf bound;; esac')
    add_token(bound, [1], jwe=JWE | {"protected": "cQ"})
    test = ("sh", NBDCRYPT, "key", "test", bound.path)
    for line in ('false | "$@"', f'"$@" < {key_file(tmp / "empty", b"")}'):
        assert "no passphrase" in run("sh", "-c", line, *test, status=1).err
    assert "Token 1 opens keyslot 1" in run("sh", "-c", '"$@" < /dev/null', *test).out


@pytest.mark.unsanitized
def test_a_token_replaces_a_forgotten_passphrase(bound, clevis, tmp):
    assert "use --new-key-file" in nbdcrypt("key", "add", bound.path, status=1).err
    new = (("New passphrase", "new\n"), ("again", "new\n"))
    assert converse(("key", "add", bound.path, *QUICK_KDF), *new)[0] == 0
    assert opens(bound.path, key_file(tmp / "new", b"new"))


@pytest.mark.unsanitized
def test_changing_the_key_of_a_token_names_it(bound):
    add_token(bound, [0], "systemd-recovery")
    change = ("key", "change", bound.path, *QUICK_KDF)
    assert "token 0 (clevis) has the old key" in nbdcrypt(*change, input=b"bound\nnew\n").err
    assert not nbdcrypt(*change, input=PASSPHRASE + b"\nother\n").err


@pytest.mark.unsanitized
def test_removing_the_last_key_that_a_person_has_warns(bound):
    recovery = nbdcrypt("key", "add", *bound.arguments, "--recovery").stdout
    assert not nbdcrypt("key", "remove", *bound.arguments).err
    assert "is a token's" in nbdcrypt("key", "remove", bound.path, input=recovery).err
    assert not nbdcrypt("key", "remove", bound.path, "--force", input=b"bound").err


@pytest.mark.parametrize("way", sampled(["file", "pipe", "terminal"], "file"))
@pytest.mark.unsanitized
def test_reencrypt_keeps_every_token_that_works(way, clevis, tmp):
    clevis('case "$(cat)" in cA.*) printf bound;; cQ.*) printf second;; *) printf stale;; esac')
    volume = bind(luks_format(tmp / "disk.img", offset=4 * MIB), JWE)
    key_add(volume, "second")
    for protected in ("cg", "cQ"):
        add_token(volume, [2], jwe=JWE | {"protected": protected})
    volume.write(noise(DATA_BYTES))
    tokens = header.metadata(volume.path)["tokens"]
    command = ("reencrypt", volume.path, "--force", *QUICK_KDF)
    if way == "terminal":
        assert converse(command, ("of keyslot 0", TYPED[1]))[0] == 0
    else:
        nbdcrypt(*command, *("-d", volume.key_file) * (way == "file"), input=PASSPHRASE)
    assert header.metadata(volume.path)["tokens"] == tokens
    for number in (1, 2):
        assert export(volume, "--key-slot", number).stdout == volume.read() == noise(DATA_BYTES)


@pytest.mark.full
def test_reencrypt_asks_before_it_loses_a_token_that_fails(clevis, tmp):
    clevis("exit 1")
    volume = bind(luks_format(tmp / "disk.img", offset=4 * MIB), JWE)
    with untouched(volume.path):
        said = nbdcrypt("reencrypt", *volume.arguments, status=1).err
    assert "cannot use token 0" in said and "lost: keyslot 1" in said and "--force" in said


@pytest.mark.full
def test_a_token_that_hangs_leaves_time_for_the_next(bound, clevis, tmp):
    hang = f"sleep 600 & echo $! > {tmp}/pid; wait"
    clevis(f'case "$(cat)" in cA.*) {hang};; *) printf bound;; esac')
    add_token(bound, [1], jwe=JWE | {"protected": "cQ"})
    assert "token 0 (clevis): clevis gave no key in time" in export(bound, "--key-timeout", 2).err
    eventually(lambda: not is_running(int((tmp / "pid").read_text())))


@pytest.mark.full
def test_an_interruption_ends_clevis_and_its_children(bound, clevis, tmp):
    clevis(f"sleep 600 & echo $! > {tmp}/new; mv {tmp}/new {tmp}/pid; wait")
    command = (NBDCRYPT, "key", "test", bound.path)
    with subprocess.Popen(command, stdin=subprocess.DEVNULL) as process:
        eventually((tmp / "pid").exists)
        process.send_signal(signal.SIGINT)
    assert process.returncode == -signal.SIGINT
    eventually(lambda: not is_running(int((tmp / "pid").read_text())))


@pytest.mark.parametrize(
    "script, saying",
    [
        (r"printf 'no \033[2J\n' >&2; exit 1", r"clevis failed: no \x1b[2J"),
        ("head -c 999999 /dev/zero | tr '\\0' x >&2; exit 3", "clevis failed: xxx"),
        ("yes", "too much for a key"),
        ("true", "empty key"),
    ],
)
@pytest.mark.full
def test_what_clevis_prints_is_limited_and_escaped(script, saying, bound, clevis):
    clevis(script)
    said = export(bound, status=1).err
    assert saying in said and "\x1b" not in said and len(said) < 2 * KIB


def test_a_damaged_token_never_reaches_clevis(clevis, tmp):
    roomy = ("--luks2-metadata-size", "128k")
    volume = bind(luks_format(tmp / "disk.img", *roomy), JWE)
    faults = [{"iv": 1}, {"tag": "a.b"}, {"protected": "a\0b"}, {"ciphertext": "A" * 64 * KIB}]
    with header.editing(volume.path) as metadata:
        for number, jwe in enumerate([None, "a.b.c.d.e", {}, *(JWE | fault for fault in faults)]):
            metadata["tokens"][str(number)] = {"type": "clevis", "keyslots": ["1"], "jwe": jwe}
    said = export(volume, status=1).err
    assert said.count("missing or damaged") == 6 and "limit of 64 KiB" in said
    assert "trying" not in said


def test_tokens_that_cannot_be_used_are_named_with_the_way_round(bound, tmp):
    kinds = ["systemd-tpm2", "systemd-fido2", "luks2-keyring", "odd\x1b", "systemd-recovery"]
    with header.editing(bound.path) as metadata:
        for number, kind in enumerate(kinds, 1):
            metadata["tokens"][str(number)] = {"type": kind, "keyslots": ["0"]}
    assert len(info(bound.path)["tokens"]) == 6
    said = export(bound, status=1, env=os.environ | {"PATH": str(tmp)}).err
    assert "token 0 (clevis): clevis is not installed" in said and "apt install clevis" in said
    assert all(f"token {number} ({kind})" in said for number, kind in enumerate(kinds[:3], 1))
    assert r"odd\x1b" in said and "systemd-recovery" not in said
    assert f"cryptsetup luksAddKey --token-id 1 {bound.path}" in said
    assert not export(bound, "--key-file", bound.key_file).err
