"""No branch or address depends on a key or on data. secrets.c is the program under watch."""

import hashlib
import platform
import re
import subprocess
from pathlib import Path

import pytest
from crypto.machines import ARM_PARAMETERS, NATIVE, Driver
from support import run

pytestmark = pytest.mark.unsanitized
only_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="the watch is for x86-64")

SUPPRESSIONS = Path(__file__).with_name("verdict.supp")
VALGRIND = ("valgrind", "-q", "--error-exitcode=99", f"--suppressions={SUPPRESSIONS}")
SECRET_BYTES = 16384


@pytest.fixture
def secrets(tmp, random, full):
    """Files of random secrets, and of the extremes."""
    contents = [b"\x80" + random.randbytes(SECRET_BYTES - 1), b"\xff" * SECRET_BYTES]
    if full:
        contents += [bytes(SECRET_BYTES), *(random.randbytes(SECRET_BYTES) for _ in range(3))]
    for i, content in enumerate(contents):
        (tmp / str(i)).write_bytes(content)
    return [tmp / str(i) for i in range(len(contents))]


def watch(command, file, status=0):
    with open(file) as source:
        return run(*command, input=None, stdin=source, status=status, timeout=3600)


def simd_kernels_under_valgrind():
    with Driver(NATIVE, prefix=("valgrind", "-q", "--tool=none")) as driver:
        return driver.offered


@only_x86
def test_valgrind_sees_no_use_of_a_secret(secrets):
    command = *VALGRIND, NATIVE.program("secrets"), "run"
    assert "depends on uninitialised" in watch((*command, "leaky"), secrets[0], status=99).err
    for simd in simd_kernels_under_valgrind():
        watch((*command, simd), secrets[0])


def stepped_traces(simd, files, *cipher):
    joined = files[0].with_name("joined")
    joined.write_bytes(b"".join(file.read_bytes() for file in files))
    traces = watch((NATIVE.program("secrets"), "step", simd, *cipher), joined).out.splitlines()
    assert len(traces) == len(files)
    return set(traces)


def simd_kernels_to_step(native):
    """The fastest, and any other that valgrind cannot run."""
    return {native.offered[0], *set(native.offered) - set(simd_kernels_under_valgrind())}


@only_x86
def test_single_stepping_a_sector_gives_one_trace(native, secrets):
    assert len(stepped_traces("leaky", secrets[:2])) == 2
    for simd in simd_kernels_to_step(native):
        for cipher in "adiantum", "vcv", "riv", "otr":
            assert len(stepped_traces(simd, secrets[:2], cipher)) == 1, (simd, cipher)


@only_x86
@pytest.mark.full
def test_single_stepping_everything_gives_one_trace(native, secrets):
    for simd in simd_kernels_to_step(native):
        assert len(stepped_traces(simd, secrets[:3])) == 1, simd


def emulated_trace(machine, simd, file):
    """How many straight runs of instructions were executed, and a digest of their addresses."""
    log = ("-d", "exec,nochain", "-D", "/dev/stdout", "-seed", "1")
    command = [*machine.emulator, *log, machine.program("secrets"), "run", simd]
    count, digest = 0, hashlib.sha256()
    with (
        open(file) as source,
        subprocess.Popen(command, stdin=source, stdout=subprocess.PIPE) as qemu,
    ):
        while lines := qemu.stdout.read(1 << 20) + qemu.stdout.readline():
            addresses = re.findall(rb"\[\w+/(\w+)/", lines)
            count += len(addresses)
            digest.update(b" ".join(addresses) + b" ")
    assert qemu.returncode == 0
    return count, digest.digest()


@pytest.mark.parametrize("machine", ARM_PARAMETERS)
def test_arm_runs_the_same_instructions_for_all_secrets(machine, secrets):
    assert len({emulated_trace(machine, "leaky", file) for file in secrets[:2]}) == 2
    for simd in machine.tested:
        traces = {emulated_trace(machine, simd, file) for file in secrets}
        assert len(traces) == 1, f"{simd}: {traces}"
        assert traces.pop()[0] > 10_000
