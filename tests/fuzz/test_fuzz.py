"""The parsers under libFuzzer: a fixed number of seeded runs, or ten minutes each with --full."""

import os
import re

import pytest
from fuzz.conversions import conversions
from fuzz.fuzzers import TARGETS, fuzzer
from fuzz.seeds import SEEDS, WORDS, compact, luks2_input
from support import run

pytestmark = pytest.mark.unsanitized  # they bring their own sanitizers

QUICK_RUNS = {"luks1": 600, "luks2": 1500, "journal": 200}
FULL_SECONDS = 600


@pytest.mark.parametrize("name", TARGETS)
def test_parser_survives_fuzzing(name, tmp, full, record_property):
    corpus = tmp / "corpus"
    corpus.mkdir()
    for number, seed in enumerate(SEEDS[name]()):
        (corpus / str(number)).write_bytes(seed)
    (tmp / "words").write_text("".join(f'"{word}"\n' for word in WORDS.get(name, ["0"])))

    runs = QUICK_RUNS.get(name, 20000)
    length = [f"-max_total_time={FULL_SECONDS}"] if full else ["-seed=1", f"-runs={runs}"]
    program = fuzzer(name)
    done = run(
        *(program, corpus, *length, f"-dict={tmp / 'words'}", "-print_final_stats=1"),
        *("-verbosity=0", "-timeout=25", "-malloc_limit_mb=64", f"-artifact_prefix={program}-"),
        timeout=FULL_SECONDS + 300,
    )

    executions = int(re.search(r"number_of_executed_units: (\d+)", done.err)[1])
    record_property("executions", executions)
    print(f"{name}: {executions} executions")
    assert executions >= runs


@pytest.mark.parametrize("name", conversions())
def test_conversion_seed_runs_to_its_end(name, tmp):
    """A seed that is refused would leave the code behind the parser unfuzzed."""
    (tmp / name).write_bytes(luks2_input(compact(conversions()[name]), flags=1))
    trace = run(fuzzer("luks2"), tmp / name, env=os.environ | {"FUZZ_TRACE": "1"}).out
    is_decryption = "decrypt" in name or name == "exported"
    assert f"run {'detached' if is_decryption else 'attached'}: done" in trace
    assert ("abandon attached: done" in trace) == (name == "reencrypt-untouched")
