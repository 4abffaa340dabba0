"""`accept_within`: what it takes, and that 0 changes nothing."""

from dataclasses import replace

import numpy as np
import pytest
from host_helpers import PROMPT, WIDE, Spy, draft_image, golden, headed_image, image

from tercet.golden.verify import verify
from tercet.host import InputError, load
from tercet.spec.passes import Node, Pass
from tercet.spec.presets import PRESETS
from tercet.spec.sampling import make_sampler


def generate(prompt=PROMPT, **options):
    return golden("head", headed_image()).generate(prompt, max_new=60, keep_logits=True, **options)


@pytest.mark.parametrize("temperature", [0, 0.8])
def test_zero_is_lossless_and_more_saves_passes(temperature):
    plain = golden().generate(PROMPT, max_new=60, temperature=temperature)
    exact, lossy = (generate(temperature=temperature, accept_within=x) for x in (0, 2))
    assert exact.tokens == plain.tokens != lossy.tokens
    assert lossy.passes < exact.passes


def test_no_greedy_token_is_as_far_as_the_margin_behind():
    lossy = generate("First Citizen:\n", accept_within=0.75)
    logits = lossy.logits[len(lossy.prompt) - 1 :]
    behind = logits.max(axis=1) - logits[range(60), lossy.tokens]
    assert 0.4 < behind.max() < 0.75
    np.testing.assert_array_equal(lossy.logits, golden().logits(lossy.prompt + lossy.tokens)[:-1])


def test_a_sampled_guess_has_its_odds_multiplied_by_the_exponential_of_the_margin():
    sampler = make_sampler(PRESETS["tiny"], temperature=0.5, accept_within=np.log(3))
    logits, draws, accepted = np.array([[1.0, 1.0, 1.0, 1.0]] * 2), 2000, 0
    for seed in range(draws):
        nodes = Node(root=True, seed=seed), Node(token=2)
        request = Pass(base=0, program=0, instructions=0, nodes=nodes, writable=range(0))
        result = verify(
            logits, replace(request, samplers=(sampler,)), [0, 1], np.zeros(0, np.uint8), WIDE
        )
        accepted += result.accepted[1]
    assert abs(accepted - draws / 2) < 4 * (draws / 4) ** 0.5


def test_a_draft_models_guesses_are_favoured_and_not_resampled():
    device = Spy()
    runner = load(image(), backend=device, draft=draft_image())
    assert runner.generate(PROMPT, max_new=17, temperature=1, accept_within=40).passes == 2
    assert not any(request.verification.resample for request in device.requests)


@pytest.mark.parametrize("value", [-1, 41, float("nan")])
def test_a_margin_out_of_range_is_refused(value):
    with pytest.raises(InputError, match="accept-within"):
        golden().generate(PROMPT, accept_within=value)
