"""What the armv6 kernel leaves on the stack."""

import pytest
from crypto.machines import cross_build
from support import ROOT, run

pytestmark = pytest.mark.arm

BUILDS = {
    "armv6": ("arm-linux-gnueabi-gcc", "arm1176"),
    "armv7": ("arm-linux-gnueabihf-gcc", "cortex-a9,neon=off"),
}


def report(tmp, architecture, source):
    """The words on each line that a program prints, linked with the ciphers."""
    compiler, cpu = BUILDS[architecture]
    library = cross_build(architecture) / "crypto/libnbdcrypt-crypto.a"
    flags = ("-O1", "-static", "-Wall", "-Werror", "-D_GNU_SOURCE", f"-I{ROOT}")
    run(compiler, *flags, source, library, "-o", tmp / "program", cwd=ROOT)
    return [line.split() for line in run("qemu-arm", "-cpu", cpu, tmp / "program").out.splitlines()]


@pytest.mark.parametrize("architecture", BUILDS)
def test_nothing_that_depends_on_a_key_stays_on_the_stack(tmp, architecture):
    rows = report(tmp, architecture, "tests/arm/stack_difference.c")
    assert len(rows) == 8
    assert [row for row in rows if row[2] != "0"] == []


@pytest.mark.parametrize("architecture", BUILDS)
def test_whole_ciphers_leave_no_key_on_the_stack(tmp, architecture):
    """The modes of AES run portable code, which does not wipe."""
    rows = report(tmp, architecture, "tests/x86/stack_residue.c")
    covered = [row for row in rows if row[1].startswith(("adiantum", "hpolyc"))]
    assert {simd for simd, _, _ in covered} == {"armv6"}
    assert [row for row in covered if int(row[2]) > 1] == []  # one word can match by chance
