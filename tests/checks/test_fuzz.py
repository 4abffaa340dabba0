"""Random cases. `tercet fuzz --cases 1000 --random-cores` is the long run."""

from collections import Counter
from dataclasses import fields

import pytest
from wide import FLAGS

from tercet.checks.fuzz.case import CASES_PER_CORE, Case, draw_cases
from tercet.checks.fuzz.cores import core_of
from tercet.checks.fuzz.programs import random_program
from tercet.checks.fuzz.run import Fuzzer
from tercet.spec import isa
from tercet.spec.presets import PRESETS

TINY = PRESETS["tiny"]


def test_random_cases_agree_and_reach_every_point(tercet):
    reached = Counter()
    for flags in (("--cases", 100), ("--cases", 60, "--config", "tiny")):  # tiny can RECUR
        status, result = tercet("fuzz", *flags)
        assert (status, result["failure"], result["passed"]) == (0, None, flags[1])
        reached.update(result["points"])
    assert [name for name, count in reached.items() if not count] == []


@pytest.mark.long
def test_random_cases_agree_on_a_random_core(tercet):
    seeds = ["--seed", CASES_PER_CORE, "--cases", 25]
    status, result = tercet("fuzz", "--config", "tiny", "--random-cores", *seeds)
    assert (status, result["failure"], result["passed"]) == (0, None, 25)


@pytest.mark.parametrize(
    "core", [["--config=tiny"], pytest.param(FLAGS, marks=pytest.mark.long)], ids=["tiny", "wide"]
)
def test_a_few_random_cases_agree(tercet, core):
    status, result = tercet("fuzz", *core, "--cases", 20)
    assert (status, result["failure"], result["passed"]) == (0, None, 20)


def test_random_cores_draw_every_width():
    cores = [core_of(Case(core=n), TINY) for n in range(1, 400)]
    drawn = {key.name: {getattr(x, key.name) for x in cores} for key in fields(TINY)}
    assert drawn["engines"] == {1, 2, 4, 8, 16}
    assert drawn["channels"] == {1, 2, 4, 8, 16, 32}
    assert drawn["vector_width"] == {1, 2, 4, 8}
    assert drawn["recurrent_lanes"] == {0, 8, 16, 32, 64, 128}
    assert drawn["trim_tables"] == {False, True}
    assert {x.slice_bytes // x.axi_bytes for x in cores} == {1, 2, 4}


def test_a_case_is_the_same_every_time():
    case = Case.draw(5, vary_core=False)
    assert Fuzzer(TINY).run(case) == Fuzzer(TINY).run(Case.parse(str(case)))


def test_every_drawn_program_is_legal_on_its_core():
    for seed in range(300):
        case = Case.draw(seed * CASES_PER_CORE, vary_core=True)
        config = core_of(case, TINY)
        program = random_program(case, config)
        encoded = program.memory[: program.instructions * isa.INSTRUCTION_BYTES]
        for row in encoded.reshape(-1, isa.INSTRUCTION_BYTES):
            assert isa.decode(row.tobytes(), config), case


def test_simpler_cases_change_one_number_downward():
    for case in draw_cases(200, 20, vary_core=True):
        for simpler in case.simpler():
            steps = [getattr(simpler, key.name) - getattr(case, key.name) for key in fields(case)]
            assert max(steps) == 0 and sum(step < 0 for step in steps) == 1


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        ("", "NAME=NUMBER"),
        ("sede=1", "sede"),
        ("seed=-1", "seed=-1"),
        ("seed=²", "NAME=NUMBER"),
        ("stalls=100", "stalls is 100"),
        ("nodes=0", "nodes is 0"),
        ("steps=99999999", "steps is"),
    ],
)
def test_a_bad_case_is_refused(tercet, case, cause):
    status, result = tercet("fuzz", "--config", "tiny", "--case", case)
    assert status == 2
    assert cause in result["error"]
