"""bench/ciphers runs and reports consistently. No speed is asserted."""

import json
import platform
from xml.etree import ElementTree

import pytest
from support import BUILD, ROOT, run

pytestmark = [
    pytest.mark.unsanitized,
    pytest.mark.skipif(platform.machine() != "x86_64", reason="the build is not for x86-64"),
]
CIPHERS = ROOT / "bench/ciphers"


def test_json_and_chart_agree(tmp_path):
    chart = tmp_path / "chart.svg"
    report = json.loads(run(CIPHERS, "--json", "--rounds", 2, "--chart", chart).out)
    best = report["tables"][0]
    assert (best["kernel"], best["openssl_ia32cap"]) == (report["kernels"][0], None)
    judged = [result for result in best["results"] if result["target"]]
    assert {"adiantum", "adiantum-ae", "hpolyc", "vcv", "tct1", "tct2", "riv", "otr"} == {
        result["cipher"] for result in judged
    }
    words = [text.text for text in ElementTree.parse(chart).iterfind("{*}text")]
    for result in judged:
        assert result["met"] == (result["ratio"] >= result["target"])
        assert f"{result['ratio']:.2f}" + ("" if result["met"] else ", missed") in words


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
