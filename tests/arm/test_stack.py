"""What the ARM kernels leave on the stack."""

import pytest
from crypto.machines import ARM_MACHINES, FULL_ARM_MACHINES

pytestmark = pytest.mark.arm

MACHINES = {machine.name: machine for machine in ARM_MACHINES + FULL_ARM_MACHINES}


@pytest.mark.parametrize(
    ("name", "simd"),
    [
        ("cortex-a53", "neon"),
        ("cortex-a7", "neon"),
        ("armv6-on-cortex-a7", "neon"),
        ("arm1176", "armv6"),
        ("no-neon", "armv6"),
    ],
)
def test_nothing_that_depends_on_a_secret_stays_on_the_stack(tmp, name, simd):
    machine = MACHINES[name]
    rows = machine.rows(machine.link("crypto/stack_difference.c", tmp), simd)
    assert len(rows) == 4
    assert [row for row in rows if row[1] != "0"] == []


@pytest.mark.parametrize("name", ["arm1176", "no-neon"])
def test_whole_ciphers_leave_no_key_on_the_stack(tmp, name):
    """The modes of AES run portable code, which does not wipe. The words of neon's bit-sliced AES
    keys are too regular to search for."""
    machine = MACHINES[name]
    rows = machine.rows(machine.link("crypto/stack_residue.c", tmp))
    covered = [row for row in rows if row[1].startswith(("adiantum", "hpolyc"))]
    assert {simd for simd, _, _ in covered} == {"armv6"}
    assert [row for row in covered if int(row[2]) > 1] == []  # one word can match by chance
