"""The real conversion code under simulated power cuts, and the real command under real kills."""

import json
import random
import signal
import subprocess
import time

import pytest
from convert.drives import Drive
from support import BUILD, MIB, NBDCRYPT, SANITIZED, run, sampled

SCENES = [
    *("encrypt-file", "encrypt-small-file", "encrypt-disk", "encrypt-detached"),
    *("reencrypt", "reencrypt-detached"),
    *("decrypt-file", "decrypt-small-disk", "decrypt-detached"),
]
QUICK = {"encrypt-small-file", "reencrypt-detached", "decrypt-small-disk"}


def simulate(*arguments):
    return run(BUILD / "tests/convert/convert-power-cut", *arguments, timeout=7200).out


@pytest.mark.parametrize("scene", SCENES)
def test_the_data_outlives_a_power_cut_at_every_write_and_during_recovery(scene, full):
    tears = 150 if full else 1 if SANITIZED else 3
    tally = json.loads(simulate(scene, 1, "cuts", tears))
    print(tally)
    assert tally["writes"] > 10 and tally["cuts"] >= tally["writes"]
    assert tears == 1 or min(tally["later cuts"], tally["kills"], tally["lost copies"]) > 0


@pytest.mark.unsanitized
@pytest.mark.parametrize("scene", sampled(SCENES, *QUICK))
def test_leaving_out_any_one_flush_fails_the_simulation(scene, full):
    faults = simulate(scene, 1, "flushes", 200 if full else 0).splitlines()
    print(*faults, sep="\n")
    assert len(faults) > 10


def kill_at_random(drive, command, generator, seconds):
    """Returns whether it was still running. The time only spreads the kills; none is asserted."""
    words = [str(word) for word in (NBDCRYPT, *command)]
    with subprocess.Popen(words, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        time.sleep(generator.uniform(0, seconds))
        process.kill()
        said = process.stderr.read().decode()
    assert process.returncode in (0, -signal.SIGKILL) or has_finished(said), said
    return process.returncode == -signal.SIGKILL


def has_finished(said):
    """A kill can fall between the last write and the exit."""
    return any(s in said for s in ("already a LUKS2", "has finished", "not a LUKS volume"))


@pytest.mark.unsanitized
def test_real_kills_lose_nothing(tmp, full):
    """The drive goes round and round, and each verb is killed until it gets to its end. Only
    kills that leave a conversion unfinished count."""
    generator = random.Random(15)
    drive = Drive.plain(tmp, 36 * MIB + 4096)
    kills = dict.fromkeys(("encrypt", "reencrypt", "decrypt"), 0)
    while min(kills.values()) < (100 if full else 4):
        for verb in kills:
            drive.header = tmp / "header" if verb == "decrypt" else None
            seconds = 0.01
            while kill_at_random(drive, drive.command(verb), generator, seconds):
                kills[verb] += drive.conversion() is not None
                seconds *= 1.2
            drive.assert_holds_its_data(verb)
            assert drive.path.stat().st_size == len(drive.data) + (verb != "decrypt") * 16 * MIB
        drive.header.unlink(missing_ok=True)
    print(kills)
