"""`--draft FILE.py:Class`, and what `bench --prompts` says of a drafter's time."""

import json
from contextlib import closing

import pytest

from tercet.cli.main import main
from tercet.host import load
from tercet.host.drafting import Auto
from tercet.sim.device import SimulatedCore
from tercet.spec.presets import PRESETS

COUNTING = """
import time
from tercet.host import Guess

class Counting:
    def __init__(self):
        self.seen = 0
    def propose(self, tokens, limit):
        time.sleep(0.002)
        return [Guess(tokens[-1])]
    def observe(self, verdict):
        self.seen += 1
        print("seen", self.seen, file=__import__("sys").stderr)
"""


@pytest.fixture
def bench(tmp_path, capsys):
    prompts = tmp_path / "prompts.jsonl"
    prompts.write_text('{"prompt": "ROMEO:"}\n{"prompt": "KING:"}\n')

    def run(source, name, *flags):
        (tmp_path / "my drafter.py").write_bytes(source.encode())
        fixed = ["bench", "--config", "tiny", "--prompts", prompts, "--costs", "estimated"]
        draft = ["--draft", f"{tmp_path / 'my drafter.py'}{name}", "--max-new", 4]
        status = main([*map(str, [*fixed, *draft, *flags]), "--json"])
        out, errors = capsys.readouterr()
        return status, json.loads(out), errors

    return run


def test_a_files_drafter_is_benchmarked_and_pays_for_its_time(bench):
    status, result, errors = bench("\ufeff" + COUNTING.replace("\n", "\r\n"), ":Counting")
    assert status == 0 and "seen 8" in errors
    assert result["host_seconds_per_pass"] >= 0.002 * 4 / 6
    assert result["host_seconds"] < result["seconds"]
    assert result["tokens_per_second"] < 1 / result["host_seconds_per_pass"]
    assert result["speedup_with_host"] < result["speedup"]


def test_a_link_adds_its_time_to_every_pass(bench):
    plain, serial = (bench(COUNTING, ":Counting", *x)[1] for x in ([], ["--link", "serial"]))

    def beside_the_host(result):
        seconds = result["tokens_per_pass"] / result["tokens_per_second"]
        return seconds - result["host_seconds_per_pass"]

    assert 0.004 < beside_the_host(serial) - beside_the_host(plain) < 0.007


def test_cold_makes_a_new_drafter_for_each_prompt(bench):
    errors = bench(COUNTING, ":Counting", "--cold")[2]
    assert errors.count("seen 4") == 2 and "seen 5" not in errors


@pytest.mark.parametrize(
    ("source", "name", "message"),
    [
        (COUNTING, ":Other", "no drafter called 'Other'. Try"),
        (COUNTING, "", "without a class. Try"),
        (COUNTING, ":Guess", "no drafter called 'Guess'"),
        ("class A:\n  x = (", ":A", "SyntaxError"),
        ("\nimport missing_module", ":A", "line 2: ModuleNotFoundError"),
        (
            COUNTING.replace("__init__(self)", "__init__(self, x)"),
            ":Counting",
            "required positional",
        ),
        (COUNTING.replace("tokens[-1]", "1 / 0"), ":Counting", "line 10: ZeroDivisionError"),
    ],
)
def test_a_files_mistakes_are_named(bench, source, name, message):
    status, result, _ = bench(source, name)
    assert status == 2 and message in result["error"]


def test_a_drafters_file_is_never_overwritten(tmp_path, capsys):
    path = tmp_path / "drafter.py"
    path.write_text(COUNTING)
    assert main(["run", "--prompt", "a", "--draft", f"{path}:Counting", "--logits", str(path)]) == 2
    assert path.read_text() == COUNTING


def test_a_prompt_is_indexed_while_a_pass_runs(monkeypatch):
    events = []

    def noted(owner, name):
        whole = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *x: (whole(*x), events.append(name))[0])

    drafter = Auto()
    with closing(SimulatedCore(PRESETS["tiny"])) as core:
        noted(core, "start"), noted(drafter, "catch_up"), noted(core.bus, "wait")
        generation = load(backend=core, draft=drafter).generate([7], max_new=2)
    assert events == ["start", "catch_up", "wait", "start", "wait"]
    assert 0 < generation.prefill[0].meanwhile_seconds < generation.prefill[0].seconds
