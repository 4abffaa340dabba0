"""The same passes, tokens and logits on a device that takes two nodes a pass."""

import numpy as np
import pytest
from host_helpers import PROMPT, Oracle, Spy, draft_image, image

from tercet.host import load, load_config
from tercet.host.backends import open_device
from tercet.spec.config import SEGMENT

TINY = load_config("tiny")
SAMPLED = {"temperature": 0.7, "top_k": 12, "top_p": 0.9, "seed": 1}


@pytest.fixture(scope="module", params=["golden", "rtl"])
def device(request):
    opened = Spy(TINY) if request.param == "golden" else open_device(request.param, TINY)
    yield opened
    opened.close()


def compare(device, prompts, draft=lambda: None, **options):
    results = [
        load(image(), backend=backend, config=TINY, draft=draft()).generate_batch(
            prompts, keep_logits=True, **options
        )
        for backend in (device, "golden")
    ]
    for actual, expected in zip(*results, strict=True):
        assert (actual.tokens, actual.stop) == (expected.tokens, expected.stop)
        assert actual.passes == expected.passes
        np.testing.assert_array_equal(actual.logits, expected.logits)
    return results[0]


def plain(prompt, **options):
    return load(image(), backend="golden", config=TINY, draft=None).generate(prompt, **options)


@pytest.mark.parametrize("sampling", [{}, SAMPLED], ids=["greedy", "sampled"])
@pytest.mark.parametrize("draft", ["lookup", "recycle", "auto", "model"])
def test_drafters(device, draft, sampling):
    drafter = draft_image() if draft == "model" else draft
    [generation] = compare(device, ["lord, my lord, my"], lambda: drafter, max_new=8, **sampling)
    if not (sampling and draft == "model"):
        assert generation.tokens == plain(generation.prompt, max_new=8, **sampling).tokens


def test_a_stop_id_as_an_accepted_guess(device):
    expected = plain("KING", max_new=6, **SAMPLED)
    stop_ids = [expected.tokens[3]]
    [generation] = compare(device, ["KING"], lambda: Oracle(expected), stop_ids=stop_ids, **SAMPLED)
    assert (generation.tokens, generation.stop) == (expected.tokens[:4], "eos")


def test_a_batch_that_hands_a_lane_on(device):
    compare(device, ["KING", PROMPT[:12], "O"], max_new=3, **SAMPLED)


def test_a_chain_across_a_segment_boundary(device):
    expected = plain(plain(PROMPT, max_new=SEGMENT, stop_ids=[]).tokens[:-1], max_new=6)
    runner = load(image(), backend=device, draft=Oracle(expected))
    generation = runner.generate(expected.prompt, max_new=6)
    assert generation.tokens == expected.tokens
    assert (generation.decode[0].context, generation.decode[0].nodes) == (SEGMENT - 1, 2)
