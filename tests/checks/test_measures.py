"""Coverage and mutation of the whole core."""

from dataclasses import replace
from itertools import accumulate
from math import comb

import pytest

from tercet.checks.fuzz.case import draw_cases
from tercet.checks.mutation.mutants import SWITCH
from tercet.checks.mutation.run import Campaign
from tercet.sim.instrument import unit_of
from tercet.spec.presets import PRESETS

CORE = ("--config", "tiny", "--set", "tokens=4")
CATCH_RATE = 0.93  # the gate follows from this alone
# Any edit of the RTL draws other mutants. Write no test for this seed's survivors alone.
MUTANTS, SEED, FALSE_ALARMS = 60, 1000, 0.005


@pytest.mark.long
def test_random_cases_cover_the_lines_of_every_unit(tercet, tmp_path):
    status, result = tercet("coverage", *CORE, "--cases", 25, "-o", tmp_path)
    assert status == 0
    assert len(result["units"]) == 9
    for name, unit in result["units"].items():
        assert unit["lines"]["covered"] >= 0.95 * unit["lines"]["total"], name
    assert 0.5 < result["toggle_coverage"] < 1
    assert "module tercet_core" in (tmp_path / "design.v").read_text()


def fewest_caught():
    """The most that a fair draw of mutants falls short of with a chance of FALSE_ALARMS at most."""
    chances = (
        comb(MUTANTS, k) * CATCH_RATE**k * (1 - CATCH_RATE) ** (MUTANTS - k)
        for k in range(MUTANTS + 1)
    )
    return sum(total <= FALSE_ALARMS for total in accumulate(chances))


@pytest.fixture(scope="module")
def campaign():
    config = replace(PRESETS["tiny"], tokens=4)
    return Campaign.draw(config, draw_cases(SEED, 100), MUTANTS, SEED)


@pytest.fixture(scope="module")
def caught(campaign):
    return campaign.catch(fewest_caught())


@pytest.mark.long
def test_mutants_are_caught_at_the_documented_rate(caught):
    assert len(caught) >= fewest_caught(), f"`tercet mutate --seed {SEED} --mutants {MUTANTS}`"
    assert len(set(caught.values())) > 1


@pytest.mark.long
def test_a_units_own_bench_meets_the_same_mutants(campaign, caught, monkeypatch):
    monkeypatch.setenv(SWITCH, "0")
    numbers = [n for n in caught if unit_of(campaign.mutants[n - 1].module) == "vector"]
    assert any(map(campaign.bench, numbers))


@pytest.mark.long
def test_mutate_tries_one_mutant_again(tercet, caught):
    number = next(n for n, catcher in caught.items() if catcher.startswith("case"))
    cases = int(caught[number].split()[1]) - SEED + 1
    flags = "--seed", SEED, "--mutants", MUTANTS, "--cases", cases, "--only", number
    status, result = tercet("mutate", *CORE, *flags)
    assert (status, result["caught"], result["survived"]) == (0, 1, 0)
    assert result["mutants"][0]["number"] == number
