"""The golden verifier's rules, and the sampler's settings."""

import numpy as np
import pytest

from tercet.golden.memory import OutOfRangeError
from tercet.golden.verify import verify
from tercet.golden.verify_arithmetic import threefry
from tercet.spec.numbers import round_float
from tercet.spec.passes import Node, Pass, place_nodes
from tercet.spec.presets import PRESETS
from tercet.spec.sampling import Distribution, Sampler, Verification, draft_seed, make_sampler
from tercet.support.errors import InputError

CONFIG = PRESETS["ecpix5"]
MEMORY_BYTES = 4096
WARM = make_sampler(CONFIG, temperature=1.0)
JUDGING = {"spill": True, "resample": True, "spill_address": 1024}


def run(logits, nodes, memory=None, sampler=None, stop_ids=(), drafts=(), **verification):
    memory = np.zeros(MEMORY_BYTES, np.uint8) if memory is None else memory
    request = Pass(
        base=0,
        program=0,
        instructions=1,
        nodes=tuple(nodes),
        writable=range(len(memory)),
        samplers=(sampler or Sampler(),),
        verification=Verification(**verification),
        stop_ids=stop_ids,
        drafts=drafts,
    )
    positions = [place.position for place in place_nodes(nodes, CONFIG.max_context)]
    return verify(round_float(logits), request, positions, memory, CONFIG)


def chain(tokens, forced=0, seed=0):
    return [
        Node(token=token, root=n == 0, forced=n < forced, parent=max(n - 1, 0), seed=seed)
        for n, token in enumerate(tokens)
    ]


def favouring(tokens):
    return np.eye(16)[list(tokens)]


@pytest.mark.parametrize(
    ("counter", "key", "answer"),
    [
        ((0, 0), (0, 0), (0x9D1C5EC6, 0x8BD50731)),
        ((2**32 - 1, 2**32 - 1), (2**32 - 1, 2**32 - 1), (0xFD36D048, 0x2D17272C)),
        ((0x243F6A88, 0x85A308D3), (0x13198A2E, 0x03707344), (0xBA3E4725, 0xF27D669E)),
    ],
)
def test_threefry_gives_random123s_known_answers(counter, key, answer):
    assert threefry(*counter, key) == answer


def test_ties_go_to_the_lowest_id():
    logits = [[1, 3, 2, 3, 1, 1, 1, 1, 1, 1]]
    [report] = run(logits, chain([0])).reports
    assert report.sample == 1
    assert report.candidates == ((1, 3), (3, 3), (2, 2), (0, 1), (4, 1), (5, 1), (6, 1), (7, 1))
    four = make_sampler(CONFIG, temperature=100.0, top_k=4)
    samples = {run(logits, chain([0], seed=n), sampler=four).reports[0].sample for n in range(60)}
    assert samples == {0, 1, 2, 3}


def test_one_path_is_accepted_in_each_tree():
    nodes = [
        Node(root=True),
        Node(token=9, parent=0),  # a wrong guess
        Node(token=1, parent=0),
        Node(token=1, parent=0),  # right, but second
        Node(token=2, parent=1, forced=True),  # below a rejected node
        Node(token=3, parent=2),
        Node(root=True),
        Node(token=15, parent=6, forced=True),
    ]
    result = run(favouring(range(1, 9)), nodes)
    assert result.accepted == (True, False, True, False, False, True, True, True)


@pytest.mark.parametrize("stop", range(1, 6))
def test_a_stop_id_ends_the_path_wherever_it_falls(stop):
    logits, stop_ids = favouring(range(1, 7)), (14, stop, 15)
    result = run(logits, chain(range(6)), stop_ids=stop_ids)
    assert result.accepted == (True,) * stop + (False,) * (6 - stop)
    assert all(run(logits, chain(range(6), forced=6), stop_ids=stop_ids).accepted)


def test_a_sample_does_not_depend_on_the_rest_of_the_pass():
    logits = np.random.default_rng(0).standard_normal((300, 50))
    together = run(logits, chain([0] * 300, forced=300, seed=5), sampler=WARM).reports
    for n in (0, 1, 255, 299):
        alone = run(logits[n : n + 1], [Node(root=True, position=n, seed=5)], sampler=WARM)
        assert alone.reports == (together[n],)


def test_a_deterministic_draft_changes_no_sample():
    logits = np.random.default_rng(1).standard_normal((2, 4))
    for settings in ({}, {"sampler": WARM}, JUDGING):
        results = [run(logits, chain([0, guess]), **settings) for guess in range(4)]
        [sample] = {result.reports[0].sample for result in results}
        assert [result.accepted[1] for result in results] == [n == sample for n in range(4)]


@pytest.mark.parametrize("filters", [{}, {"top_k": 3}, {"top_k": 20, "top_p": 0.7}])
def test_a_draft_from_the_target_itself_always_passes(filters):
    """So the draft is drawn and judged with the same integers, after the same filters."""
    sampler = make_sampler(CONFIG, temperature=0.7, **filters)
    rng, memory = np.random.default_rng(2), np.zeros(MEMORY_BYTES, np.uint8)
    for seed in range(100):
        logits = rng.standard_normal((2, 30)) * 2
        drafting = chain([0], seed=draft_seed(seed))
        [draft] = run(logits[:1], drafting, memory, sampler, spill=True).reports
        nodes = chain([0, draft.sample], seed=seed)
        assert all(
            run(logits, nodes, memory, sampler, drafts=(draft.distribution,), **JUDGING).accepted
        )


def test_the_spill_is_float32_by_token_then_node():
    logits, memory = np.arange(12.0).reshape(3, 4), np.zeros(MEMORY_BYTES, np.uint8)
    run(logits, chain([0, 0, 0]), memory, spill=True, spill_address=8)
    assert memory.view("<f4")[:15].tolist() == [0, 0, *logits.T.ravel(), 0]


def test_memory_outside_the_pass_is_refused():
    logits, nodes = favouring([1, 2]), chain([0, 1])
    with pytest.raises(OutOfRangeError):
        run(logits, nodes, spill=True, spill_address=MEMORY_BYTES - 8)
    with pytest.raises(OutOfRangeError):
        run(logits, nodes, sampler=WARM, **JUDGING, drafts=(Distribution(logits=MEMORY_BYTES - 8),))


def test_a_sampled_draft_needs_its_distribution():
    with pytest.raises(InputError, match="node 1 is a sampled draft with no distribution"):
        run(favouring([1, 2]), chain([0, 1]), sampler=WARM, **JUDGING)


def test_settings_are_encoded():
    assert make_sampler(CONFIG, top_k=5, top_p=0.5) == Sampler()
    assert make_sampler(CONFIG, temperature=1e-8) == Sampler()
    assert (WARM.top_k, WARM.top_p, WARM.min_p_gap) == (0, 0, 0)
    nucleus = make_sampler(CONFIG, temperature=1.0, top_p=0.5)
    assert (nucleus.top_k, nucleus.top_p, nucleus.cuts_vocabulary) == (0, 32768, True)
    assert make_sampler(CONFIG, temperature=1.0, min_p=0.25).min_p_gap == 2 * 4096 + 1


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("temperature", value) for value in (-1.0, 101.0, np.nan, np.inf)),
        *(("top_k", value) for value in (-1, 65, 2.5)),
        *(("top_p", value) for value in (0.0, 1.1, np.nan)),
        *(("min_p", value) for value in (-0.1, 1.1, np.nan)),
    ],
)
def test_settings_out_of_range_are_refused(name, value):
    with pytest.raises(InputError, match=f"{name.replace('_', '-')} is {value}; set it"):
        make_sampler(CONFIG, **{name: value})
