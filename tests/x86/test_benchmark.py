"""bench/ciphers runs and reports consistently. No speed is asserted."""

import json
import platform
import re
from xml.etree import ElementTree

import pytest
from crypto.machines import NATIVE
from support import BUILD, ROOT, run

pytestmark = [
    pytest.mark.unsanitized,
    pytest.mark.skipif(platform.machine() != "x86_64", reason="the build is not for x86-64"),
]
CIPHERS = ROOT / "bench/ciphers"


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    """The JSON, and the words of the chart."""
    chart = tmp_path_factory.mktemp("bench") / "chart.svg"
    report = json.loads(run(CIPHERS, "--json", "--rounds", 2, "--chart", chart).out)
    return report, [text.text for text in ElementTree.parse(chart).iterfind("{*}text")]


def test_targets_are_judged_against_the_stated_peer(measured):
    report, _ = measured
    best = report["tables"][0]
    assert (best["kernel"], best["openssl_ia32cap"]) == (report["kernels"][0], None)
    judged = [result for result in best["results"] if result["target"]]
    assert {"adiantum", "adiantum-ae", "hpolyc", "vcv", "tct1", "tct2", "riv", "otr"} == {
        result["cipher"] for result in judged
    }
    for result in judged:
        against = result["long_message" if result["peer"] == "ChaCha20" else "per_sector"]
        assert result["met"] == (against["ratio"] >= result["target"])


def test_the_chart_shows_each_speed_after_its_cipher(measured):
    report, words = measured
    names = [word.split()[0] for word in words]
    for cipher in report["speeds"][0]["mb_s"]:
        speeds = [str(column["mb_s"][cipher]) for column in report["speeds"]]
        assert words[names.index(cipher) + 1 :][: len(speeds)] == speeds


def test_one_simd_kernel_as_text():
    simd = NATIVE.offered[0]
    output = run(CIPHERS, "--kernel", simd, "--rounds", 2).out
    assert set(re.findall(r"\(SIMD kernel ([\w-]+)", output)) == {simd}
    assert re.search(r"^vcv, 32 × 4096 .*\(.+\).*\(.+\) +1.60 (met|MISSED)$", output, re.M)


def test_a_forced_simd_kernel_is_measured_against_a_masked_peer():
    if "ssse3" not in NATIVE.offered[1:]:
        pytest.skip("this CPU has nothing to mask beyond SSSE3")
    report = json.loads(run(CIPHERS, "--json", "--kernel", "ssse3", "--rounds", 2).out)
    assert [column["title"] for column in report["speeds"]] == ["With features masked"]
    assert [table["openssl_ia32cap"] for table in report["tables"]] == ["~0x1200000200000000:0"]


def test_an_unknown_simd_kernel_is_answered_with_the_known_ones():
    assert "portable" in run(CIPHERS, "--kernel", "mmx", status=2).err


@pytest.mark.parametrize(
    ("subject", "cause"),
    [
        ("mmx:adiantum:32:4096:1", "no such SIMD kernel"),
        ("portable:rot13:32:4096:1", "no such cipher"),
        ("openssl:AES-128-GCM:32:4096:1", "size of key"),
        ("portable:adiantum:32:4096:33", "must divide"),
        ("portable", "512 to 4096"),
    ],
)
def test_bad_subjects_are_refused(subject, cause):
    assert cause in run(BUILD / "bench/cipher/cipher-bench", 1, subject, status=1).err
