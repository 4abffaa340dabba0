"""Sampling and speculative sampling against the distributions that they promise."""

import math
from dataclasses import replace

import numpy as np
import pytest

from tercet.golden import verify_arithmetic as arithmetic
from tercet.golden.verify import verify
from tercet.golden.verify_distribution import Odds, describe, passes, residual, survivors
from tercet.spec.numbers import SCORE_FRACTION, round_float
from tercet.spec.passes import Node, Pass
from tercet.spec.presets import PRESETS
from tercet.spec.sampling import Verification, draft_seed, make_sampler
from tercet.spec.verify import GUMBEL, OCTAVE_BITS, Purpose

CONFIG = PRESETS["ecpix5"]
SEEDS = np.arange(200_000)
POSITION = 7
TARGET, ERROR = np.random.default_rng(1).standard_normal((2, 24))
TARGET, DRAFT = round_float(TARGET), round_float(TARGET + 0.7 * ERROR)
SETTINGS = [
    {"temperature": 0.9},
    {"temperature": 1.3, "top_k": 10},
    {"temperature": 1.0, "top_k": 24, "top_p": 0.8},
    {"temperature": 0.8, "top_k": 16, "top_p": 0.9, "min_p": 0.2},
]


def draws(choices, seeds, position, purpose):
    return np.array([choices.draw(seed, position, purpose) for seed in seeds.tolist()])


def softmax(x):
    weights = np.exp(x - x.max())
    return weights / weights.sum()


def probabilities(logits, temperature, top_k=0, top_p=1.0, min_p=0.0):
    """The definitions of transformers' logits warpers, in their order."""
    x = logits / temperature
    if top_k:
        x[x < np.sort(x)[-min(top_k, len(x))]] = -np.inf
    ascending = np.argsort(x)
    x[ascending[:-1][np.cumsum(softmax(x[ascending]))[:-1] <= 1 - top_p]] = -np.inf
    x[softmax(x) < min_p * softmax(x).max()] = -np.inf
    return softmax(x)


def fits(tokens, expected):
    """Pearson's test at a significance of 0.001, with Wilson and Hilferty's critical value."""
    counts, possible = np.bincount(tokens, minlength=len(expected)), expected > 0
    means = len(tokens) * expected[possible]
    statistic = ((counts[possible] - means) ** 2 / means).sum()
    freedom = len(means) - 1
    spread = 2 / (9 * freedom)
    critical = freedom * (1 - spread + 3.09 * math.sqrt(spread)) ** 3
    return not counts[~possible].any() and statistic < critical


def odds(logits, sampler):
    return Odds(logits, describe(logits, survivors(logits, sampler), sampler, 0), sampler)


def speculate(sampler, with_residual=True):
    """For every seed at once: the token that is emitted, and whether it was the draft's."""
    target, draft = odds(TARGET, sampler), odds(DRAFT, sampler)
    drafted = draws(survivors(DRAFT, sampler), draft_seed(SEEDS), POSITION, Purpose.SAMPLE)
    passed = passes(drafted, target, draft, SEEDS, POSITION)
    choices = residual(target, draft) if with_residual else survivors(TARGET, sampler)
    drafted[~passed] = draws(choices, SEEDS[~passed], POSITION, Purpose.RESIDUAL)
    return drafted, passed


def speculate_by_passes(sampler, seed):
    """The same for one seed, as a host asks a device."""
    memory, root = np.zeros(1024, np.uint8), Node(root=True, position=POSITION, seed=seed)
    blank = Pass(
        base=0,
        program=0,
        instructions=1,
        nodes=(),
        writable=range(len(memory)),
        samplers=(sampler,),
    )
    drafting = replace(
        blank, nodes=(replace(root, seed=draft_seed(seed)),), verification=Verification(spill=True)
    )
    [draft] = verify(DRAFT[None], drafting, [POSITION], memory, CONFIG).reports
    judging = replace(
        blank,
        nodes=(root, Node(token=draft.sample, seed=seed)),
        verification=Verification(spill=True, resample=True, spill_address=512),
        drafts=(draft.distribution,),
    )
    result = verify(np.stack([TARGET, -TARGET]), judging, [POSITION, POSITION + 1], memory, CONFIG)
    return result.reports[0].sample, result.accepted[1]


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
def test_samples_follow_the_target(settings):
    tokens = draws(survivors(TARGET, make_sampler(CONFIG, **settings)), SEEDS, 0, Purpose.SAMPLE)
    assert fits(tokens, probabilities(TARGET, **settings))
    warmer = settings | {"temperature": 1.05 * settings["temperature"]}
    assert not fits(tokens, probabilities(TARGET, **warmer))


@pytest.mark.parametrize("filters", [{"top_p": 0.9}, {"min_p": 0.03}], ids=str)
def test_samples_follow_a_nucleus_of_thousands_of_tokens(filters):
    logits = round_float(np.random.default_rng(4).standard_normal(4000))
    expected = probabilities(logits, 1.0, **filters)
    assert 2000 < np.count_nonzero(expected) < 3000
    choices = survivors(logits, make_sampler(CONFIG, temperature=1.0, **filters))
    seeds = np.split(SEEDS[:30_000], 300)
    tokens = np.concatenate([draws(choices, part, 0, Purpose.SAMPLE) for part in seeds])
    assert fits(tokens, expected)
    assert not fits(tokens, probabilities(logits, 1.0))


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
def test_speculative_samples_follow_the_target(settings):
    sampler = make_sampler(CONFIG, **settings)
    p, q = probabilities(TARGET, **settings), probabilities(DRAFT, **settings)
    tokens, passed = speculate(sampler)
    assert fits(tokens, p)
    overlap = np.minimum(p, q).sum()
    assert fits(passed, np.array([1 - overlap, overlap]))
    for seed in range(100):
        assert speculate_by_passes(sampler, seed) == (tokens[seed], passed[seed])


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
def test_speculative_samples_are_biased_without_the_residual(settings):
    tokens, _ = speculate(make_sampler(CONFIG, **settings), with_residual=False)
    assert not fits(tokens, probabilities(TARGET, **settings))


def test_neighbouring_positions_are_independent():
    logits = TARGET[:5]
    choices = survivors(logits, make_sampler(CONFIG, temperature=1.0))
    first, second = (draws(choices, SEEDS, position, Purpose.SAMPLE) for position in (0, 1))
    assert fits(5 * first + second, np.outer(softmax(logits), softmax(logits)).ravel())


def test_the_filters_keep_what_transformers_keeps():
    rng = np.random.default_rng(2)
    for _ in range(300):
        logits = round_float(rng.standard_normal(rng.integers(1, 200)) * 3)
        settings = {
            "temperature": rng.choice([0.3, 1.0, 2.5]),
            "top_k": rng.choice([0, rng.integers(1, 65)]),
            "top_p": rng.choice([1.0, 0.95, 0.6, 1e-9]),
            "min_p": rng.choice([0.0, 0.02, 0.4, 1.0]),
        }
        kept = survivors(logits, make_sampler(CONFIG, **settings)).tokens
        assert set(kept) == set(np.flatnonzero(probabilities(logits, **settings))), settings


def noise_masses():
    """The exact probability of each value of the noise, over all 2^32 uniform numbers."""
    # Long distances share a table input, so one in each place stands for the rest.
    short = np.arange(1 << OCTAVE_BITS)
    shifts = np.arange(31 - OCTAVE_BITS)[:, None]
    distances = np.append(short, short + len(short) << shifts)
    counts = np.append(np.ones(len(short)), np.repeat(2.0**shifts, len(short)))
    noise = arithmetic.gumbel(np.append(distances, distances + 2**31))
    return np.bincount(noise, np.tile(counts, 2), GUMBEL.highest + 1) / 2**32


@pytest.mark.parametrize("rivals", [1, 100, 262_143])
@pytest.mark.parametrize("share", [1e-6, 0.001, 0.1, 0.5, 0.99])
def test_the_noise_leaves_the_documented_error(rivals, share):
    """One token against many equal rivals, computed exactly."""
    masses = noise_masses()
    assert masses.sum() == 1
    lead = round(math.log2(share / (1 - share) * rivals) * 2**SCORE_FRACTION)
    exact = 1 / (1 + rivals * 2 ** (-lead / 2**SCORE_FRACTION))
    below = np.append(0, np.cumsum(masses))
    for wins_ties in (0, 1):
        reach = np.clip(np.arange(len(masses)) + lead + wins_ties, 0, len(masses))
        assert (masses * below[reach] ** rivals).sum() == pytest.approx(exact, rel=4e-4)


@pytest.mark.parametrize("order", ["random", "ascending", "equal"])
@pytest.mark.parametrize("temperature", [0.01, 1.0, 100.0])
def test_the_normaliser_is_within_three_steps(order, temperature):
    logits = np.random.default_rng(3).standard_normal(262_144) * 4 - 30
    logits = {"random": logits, "ascending": np.sort(logits), "equal": 0 * logits - 9}[order]
    result = odds(round_float(logits), make_sampler(CONFIG, temperature=temperature))
    total = np.exp2(result.log_probabilities / 2**SCORE_FRACTION).sum()
    assert abs(math.log2(total)) < 3 / 2**SCORE_FRACTION
