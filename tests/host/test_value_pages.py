"""`attend_within`: what is skipped, what that changes, and that it changes no node for another."""

from dataclasses import replace

import numpy as np
import pytest
from compiled import compiled, distance, lowered
from families import FAMILIES
from host_helpers import WIDE, Oracle, Spy, demo, long_prompt

from tercet.golden.execution import Execution
from tercet.golden.machine import Machine
from tercet.host import load, load_config
from tercet.spec import isa
from tercet.spec.config import PAGE_ROWS, SEGMENT
from tercet.spec.layout import HeadLayout
from tercet.spec.numbers import to_words
from tercet.spec.passes import Node, Pass
from tercet.support.errors import InputError


def runner(within, **options):
    return load(demo(), **{"backend": "golden", "draft": None} | options, attend_within=within)


@pytest.mark.parametrize("within", [2, 5.5, 9])
def test_a_page_is_skipped_only_if_no_row_weighs_enough(within):
    """Against floats, over four segments: the first, and then the others from the last down."""
    config, random = load_config(WIDE, {"max_context": 1024}), np.random.default_rng(0)
    op = isa.Attend(head_size=4, kv_heads=1, group=1, within=int(16 * within))
    layout, rows = HeadLayout.of(op, config), 3 * SEGMENT + 40
    keys, values = random.integers(-127, 128, (2, 4, SEGMENT, 4), np.int8)
    scales = np.tile(to_words([2.0**-11, 1.0]), (4, SEGMENT)).view(np.int8)
    memory = np.hstack([keys.reshape(4, -1), values.reshape(4, -1), scales]).view(np.uint8).ravel()
    nodes = (Node(root=True, position=rows - 1),)
    request = Pass(base=0, program=0, instructions=0, nodes=nodes, writable=range(len(memory)))
    golden = Execution(config, memory, request)
    golden.chip.heads[0, :4], golden.chip.head_scales[0, 0] = (query := [120, -90, 70, 100]), 1
    step = golden.step(replace(op, stride=layout.size))

    scores = keys.reshape(-1, 4)[:rows] @ np.array(query) / 2**11
    highest = np.pad(scores, (0, 1024 - rows), constant_values=-np.inf).reshape(4, -1, PAGE_ROWS)
    highest, lag = highest.max(axis=2), np.empty((4, SEGMENT // PAGE_ROWS))
    for count, segment in enumerate(order := [0, 3, 2, 1], 1):
        lag[segment] = highest[order[:count]].max() - highest[segment]
    read, lag = step.pages[0, 0], lag[:3].ravel()
    assert read[: len(lag)][lag <= within].all() and read[len(lag) :].all()
    assert not read[: len(lag)][lag > within + 1 / 16].any() and not read.all()
    weights = np.exp2(scores - scores.max()) * read.repeat(PAGE_ROWS)[:rows]
    wanted = weights @ values.reshape(-1, 4)[:rows] / weights.sum()
    np.testing.assert_allclose(step.results[0].view(np.float32), wanted, atol=0.1)


def test_it_is_lossy_and_only_beyond_the_first_segment():
    prompt = long_prompt(400)
    exact, near, far = (runner(within).logits(prompt) for within in (None, 8, 1))
    np.testing.assert_array_equal(far[:SEGMENT], exact[:SEGMENT])
    assert 0 < distance(near, exact) < min(distance(far, exact), 0.05)


@pytest.mark.parametrize("length", [SEGMENT - 5, 300])
def test_each_query_decides_for_itself(length):
    options = {"max_new": 12, "keep_logits": True, "stop_ids": []}
    alone = runner(1, backend=Spy(replace(WIDE, tokens=1))).generate(
        prompt := long_prompt(length), **options
    )
    drafter = Oracle(alone, decoys=True)
    in_trees = runner(1, backend=Spy(), draft=drafter).generate(prompt, **options)
    assert in_trees.passes < alone.passes
    np.testing.assert_array_equal(in_trees.logits, alone.logits)


def test_the_rtl_reads_fewer_bytes_and_utilisation_counts_only_those(on_tiny):
    flags = "bench", "--passes", "decode", "--context", 300
    every, few = on_tiny(*flags), on_tiny(*flags, "--attend-within", 0.1)
    saved = every["read_bytes"] - few["read_bytes"]
    assert saved > 4 * 2 * 32 * SEGMENT / 4
    assert every["useful_bytes"] - few["useful_bytes"] == pytest.approx(saved, rel=0.01)


def test_an_image_keeps_the_setting_and_a_flag_replaces_it(on_tiny):
    on_tiny("compile", "--attend-within", 6, "-o", "x.tercet")
    assert on_tiny("info", "x.tercet")["attend_within"] == 6
    assert on_tiny("info", "x.tercet", "--attend-within", 0)["attend_within"] == 0
    assert on_tiny("info")["attend_within"] == 0


def test_a_layer_with_a_window_skips_nothing():
    program = lowered(compiled(FAMILIES["qwen2-windows"].open(), WIDE, attend_within=8)).program
    found = [(x.window, x.within) for x in program if isinstance(x, isa.Attend)]
    assert found == [(0, 128), (5, 0)]


def test_a_core_without_the_part_says_what_to_set():
    with pytest.raises(InputError, match="--set value_pages=true"):
        runner(8, backend=Machine(replace(WIDE, value_pages=False)))
