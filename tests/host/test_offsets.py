"""Logit biases, and presence and frequency penalties."""

from collections import Counter
from contextlib import closing
from functools import cache

import numpy as np
import pytest
from host_helpers import PROMPT, Oracle, Spy, demo, draft_image, golden, image

from tercet.checks.lockstep.device import Lockstep
from tercet.host import InputError, load, load_config

ADDED = {"presence_penalty": 0.7, "frequency_penalty": 0.4, "logit_bias": {199: -3.0, 12: 2.5}}
SETTINGS = ADDED | {"max_new": 48, "keep_logits": True}
SAMPLING = {"greedy": {}, "sampled": {"temperature": 0.8, "repetition_penalty": 1.2, "seed": 4}}


@cache
def alone(sampling="greedy"):
    return golden().generate(PROMPT, **SETTINGS, **SAMPLING[sampling])


def test_each_row_is_as_openai_defines():
    """Only the answer's tokens count."""
    generation, first = alone(), len(alone().prompt) - 1
    expected = golden().logits((generation.prompt + generation.tokens)[:-1])
    for length, row in enumerate(expected[first:]):
        for token, count in Counter(generation.tokens[:length]).items():
            row[token] -= 0.7 + 0.4 * count
        row[[199, 12]] += [-3.0, 2.5]
    np.testing.assert_allclose(generation.logits, expected, atol=2**-10)
    assert generation.logits[first:].argmax(axis=1).tolist() == generation.tokens
    assert max(Counter(generation.tokens).values()) > 2


@pytest.mark.parametrize("sampling", SAMPLING)
@pytest.mark.parametrize(("right", "decoys"), [(1, True), (4, True), (8, False)])
def test_a_node_counts_its_ancestors_and_no_other_guess(sampling, right, decoys):
    runner = golden(Oracle(alone(sampling), right, decoys))
    generation = runner.generate(PROMPT, **SETTINGS, **SAMPLING[sampling])
    assert generation.tokens == alone(sampling).tokens and generation.passes <= 24
    np.testing.assert_array_equal(generation.logits, alone(sampling).logits)


def test_a_token_that_comes_twice_in_a_tree_counts_twice():
    settings = {"logit_bias": {7: 30}, "frequency_penalty": 2, "max_new": 30}
    plain = golden().generate(PROMPT, **settings)
    assert plain.tokens[:4] == [7] * 4 and set(plain.tokens) != {7}
    assert golden(Oracle(plain)).generate(PROMPT, **settings).tokens == plain.tokens


def test_a_draft_model_changes_nothing():
    assert golden(draft_image()).generate(PROMPT, **SETTINGS).tokens == alone().tokens


def test_a_token_can_be_forbidden():
    first = golden().generate(PROMPT, max_new=1).tokens[0]
    assert first not in golden().generate(PROMPT, logit_bias={first: -np.inf}).tokens


def test_biases_alone_are_sent_once(monkeypatch):
    device, sizes = Spy(), []
    runner, upload = load(image(), backend=device, draft=None), device.upload
    monkeypatch.setattr(device, "upload", lambda x, y: (sizes.append(len(y)), upload(x, y)))
    runner.generate(PROMPT[:2], logit_bias={3: 1, 400: 1}, max_new=9)
    assert sizes == [16, 16]  # for the prompt's last node, and then for the first


def test_the_rtl_agrees_in_lockstep():
    with closing(Lockstep(load_config("tiny"))) as device:
        runner = load(demo(), backend=device, draft=Oracle(alone(), 1))
        generation = runner.generate(PROMPT, **ADDED, max_new=7)
    assert (generation.tokens, generation.passes) == (alone().tokens[:7], 3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"presence_penalty": 2.1}, "presence_penalty is 2.1"),
        ({"frequency_penalty": float("nan")}, "frequency_penalty is nan"),
        ({"logit_bias": {5: "1"}}, "bias is '1'"),
        ({"logit_bias": {"5": 1}}, "not a token id"),
        ({"logit_bias": {512: 1}}, "out of range"),
        ({"logit_bias": [5]}, "must map"),
    ],
)
def test_bad_values_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        golden().generate(PROMPT, **options)


@pytest.mark.parametrize("options", [{"presence_penalty": 1}, {"regex": "a"}])
def test_a_core_without_the_stage_says_so(options):
    runner = golden(logit_processing=False)
    assert runner.generate(PROMPT, repetition_penalty=1.2, presence_penalty=0, max_new=2).tokens
    with pytest.raises(InputError, match="logit_processing = true"):
        runner.generate(PROMPT, **options)
