"""The repetition penalty, from `generate` to the table in the device's memory."""

from contextlib import closing
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from compiled import lowered
from host_helpers import PROMPT, WIDE, Oracle, Spy, demo, draft_image, golden, image

from tercet.checks.lockstep.device import Lockstep
from tercet.host import InputError, load, load_config
from tercet.host.runner import plan_for

PENALTY = {"repetition_penalty": 1.6, "max_new": 40, "keep_logits": True}
SAMPLING = {"greedy": {}, "sampled": {"temperature": 0.8, "top_k": 20, "seed": 4}}


@cache
def alone(sampling="greedy"):
    return golden().generate(PROMPT, **PENALTY, **SAMPLING[sampling])


def assert_same(generation, expected):
    assert generation.tokens == expected.tokens
    np.testing.assert_array_equal(generation.logits, expected.logits)


@pytest.mark.parametrize("penalty", [0.7, 1.6])
def test_each_row_is_penalised_for_the_text_so_far_as_transformers_defines(penalty):
    generation = golden().generate(PROMPT, **PENALTY | {"repetition_penalty": penalty})
    text = generation.prompt + generation.tokens
    expected = golden().logits(text[:-1])
    for position, row in enumerate(expected):
        seen = text[: position + 1]
        row[seen] = np.where(row[seen] < 0, row[seen] * penalty, row[seen] / penalty)
    # The factor and the product are each rounded to 16 bits.
    np.testing.assert_allclose(generation.logits, expected, rtol=2**-15)
    first = len(generation.prompt) - 1
    assert generation.logits[first:].argmax(axis=1).tolist() == generation.tokens
    assert generation.tokens != golden().generate(PROMPT, max_new=40).tokens


@pytest.mark.parametrize("sampling", SAMPLING)
@pytest.mark.parametrize("right", [1, 4])
def test_a_node_is_penalised_for_its_ancestors_and_no_other_guess(sampling, right):
    runner = golden(Oracle(alone(sampling), right, decoys=True))
    generation = runner.generate(PROMPT, **PENALTY, **SAMPLING[sampling])
    assert_same(generation, alone(sampling))
    assert generation.passes <= 20


def test_a_draft_model_is_penalised_too():
    assert_same(golden(draft_image()).generate(PROMPT, **PENALTY), alone())
    for sampling in SAMPLING.values():
        assert golden(image()).generate(PROMPT, **PENALTY, **sampling).passes == 5


def test_sequences_keep_their_own_histories_and_penalties():
    prompts = [PROMPT, "KING:\nAway", PROMPT + " all", "JULIET:\nO Romeo, Romeo"] * 3
    penalties = [1.6, 1.6, None, 0.8, 1.6, 1.2] * 2
    runner = load(image(), backend=Spy(), draft="auto")
    options = [PENALTY | {"repetition_penalty": x, "max_new": 9} for x in penalties]
    jobs = [runner.jobs.make([x], y)[0] for x, y in zip(prompts, options, strict=True)]
    loop = runner.open_scheduler(5, 64)
    loop.add(jobs)
    while loop.busy:
        loop.prefill() if loop.backlog else loop.decode()
    for job, prompt, settings in zip(jobs, prompts, options, strict=True):
        assert_same(job.generation(), golden().generate(prompt, **settings))


def test_only_new_tokens_are_sent_and_none_without_a_penalty(monkeypatch):
    device, sizes = Spy(), []
    runner, upload = load(image(), backend=device, draft=None), device.upload
    monkeypatch.setattr(device, "upload", lambda x, y: (sizes.append(len(y)), upload(x, y)))
    runner.generate(PROMPT, repetition_penalty=1)
    assert not sizes and not any(x.verification.penalise for x in device.requests)
    assert runner.generate(PROMPT, repetition_penalty=1.6, max_new=40).tokens == alone().tokens
    assert sizes[0] == 2 * image().architecture.vocab and set(sizes[2:]) == {4}


def test_the_rtl_agrees_in_lockstep():
    with closing(Lockstep(load_config("tiny"))) as device:
        runner = load(demo(), backend=device, draft=Oracle(alone(), 1))
        generation = runner.generate(PROMPT, repetition_penalty=1.6, max_new=7)
    assert (generation.tokens, generation.passes) == (alone().tokens[:7], 3)


@pytest.mark.parametrize("penalty", [0, -1.2, 101, float("nan"), "1.2"])
def test_a_bad_penalty_is_refused(penalty):
    with pytest.raises(InputError, match="repetition penalty"):
        golden().generate(PROMPT, repetition_penalty=penalty)


def test_a_memory_with_no_room_for_the_table_runs_all_else():
    plan = plan_for(lowered(image()), None)
    one_cache_ends = plan.segments[-(-plan.context // 256)]
    size = plan.writable.stop - (plan.spill - one_cache_ends)
    runner = load(image(), backend="golden", config=replace(WIDE, memory_bytes=size))
    assert len(runner.generate(PROMPT, max_new=2).tokens) == 2
    with pytest.raises(InputError, match="no memory for the repetition penalty"):
        runner.generate(PROMPT, repetition_penalty=1.2)
