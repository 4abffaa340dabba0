"""Drafts never change the text or the logits."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from compiled import compile_model
from host_helpers import (
    PROMPT,
    WIDE,
    Oracle,
    Spy,
    demo,
    draft_image,
    golden,
    headed_image,
    image,
    long_prompt,
)

from tercet.host import Guess, InputError, load
from tercet.model.weights import Matrix
from tercet.spec.config import SEGMENT
from tercet.spec.passes import MAX_STOP_IDS
from tercet.spec.sampling import draft_seed

# With the least tokens a pass on a greedy text that they have seen once.
EVERY_DRAFTER = {"lookup": 0.99, "recycle": 2, "head": 1.5, "jacobi": 1.1, "skip": 1.2, "auto": 2}
SAMPLING = {
    "greedy": {},
    "temperature": {"temperature": 0.5, "seed": 3},
    "filtered": {"temperature": 0.8, "top_k": 20, "top_p": 0.8, "min_p": 0.05, "seed": 4},
    "nucleus": {"temperature": 3.0, "top_p": 0.9, "seed": 5},
}


@cache
def plain(sampling="greedy"):
    return golden().generate(PROMPT, max_new=48, keep_logits=True, **SAMPLING[sampling])


def assert_same(generation, expected):
    assert (generation.tokens, generation.text) == (expected.tokens, expected.text)
    assert generation.stop == expected.stop
    np.testing.assert_array_equal(generation.logits, expected.logits)


@pytest.mark.parametrize("sampling", SAMPLING)
@pytest.mark.parametrize("draft", EVERY_DRAFTER)
def test_a_drafter_changes_neither_text_nor_logits(draft, sampling):
    runner = golden(draft, headed_image())
    runner.generate(PROMPT, max_new=48, **SAMPLING[sampling])  # something to remember
    generation = runner.generate(PROMPT, max_new=48, keep_logits=True, **SAMPLING[sampling])
    assert_same(generation, plain(sampling))
    assert any(record.nodes > 1 for record in generation.decode)


@pytest.mark.parametrize("draft", EVERY_DRAFTER)
def test_a_drafter_saves_passes_on_texts_that_it_has_seen(draft):
    runner, prompts = golden(draft, headed_image()), [PROMPT, "JULIET:\n", "KING HENRY VI:\nO"]
    passes = [runner.generate(x, max_new=48).passes for x in prompts * 2][len(prompts) :]
    assert sum(passes) < 47 * len(prompts) / EVERY_DRAFTER[draft]


@pytest.mark.parametrize("draft", EVERY_DRAFTER)
def test_every_drafter_keeps_a_batch_to_its_own_texts_and_caches(draft):
    """Short caches lie side by side, and the longest sequence fills its own."""
    prompts = [long_prompt(SEGMENT - 12), plain().prompt, [5]]
    expected = golden().generate_batch(prompts, max_new=12, temperature=0.6)
    runner = golden(draft, headed_image())
    batch = runner.generate_batch(prompts, max_new=12, temperature=0.6)
    assert [x.tokens for x in batch] == [x.tokens for x in expected]


def test_plain_decoding_takes_a_pass_a_token():
    assert (len(plain().tokens), plain().passes, plain().stop) == (48, 47, "length")
    assert plain().logits.shape == (len(plain().prompt) + 47, image().architecture.vocab)
    assert plain().logits[len(plain().prompt) - 1 :].argmax(axis=1).tolist() == plain().tokens


@pytest.mark.parametrize("decoys", [False, True])
@pytest.mark.parametrize("right", [0, 1, 2, 3])
def test_the_cache_is_right_after_any_number_of_accepted_guesses(right, decoys):
    oracle = Oracle(plain(), right, decoys)
    generation = golden(oracle).generate(PROMPT, max_new=48, keep_logits=True)
    assert_same(generation, plain())
    assert generation.passes == -(-47 // (right + 1))
    assert [token for verdict in oracle.verdicts for token in verdict.new_tokens] == plain().tokens
    assert all(len(x.candidates) == 1 + len(x.guesses) for x in oracle.verdicts)


@pytest.mark.parametrize("max_new", range(10))
def test_a_tree_stops_at_max_new(max_new):
    generation = golden(Oracle(plain())).generate(PROMPT, max_new=max_new, keep_logits=True)
    assert (generation.tokens, generation.stop) == (plain().tokens[:max_new], "length")
    rows = len(generation.prompt) + max(max_new - 1, 0)
    np.testing.assert_array_equal(generation.logits, plain().logits[:rows])


@pytest.mark.parametrize("other_ids", [1, MAX_STOP_IDS])
@pytest.mark.parametrize("index", range(10))
def test_a_stop_id_ends_the_text_anywhere_in_a_block(index, other_ids):
    expected = plain("temperature")
    stop_id = expected.tokens[index]
    end = expected.tokens.index(stop_id)
    unused = [x for x in range(64) if x not in expected.tokens][:other_ids]
    runner = golden(Oracle(expected))
    settings = {"max_new": 48, "keep_logits": True, **SAMPLING["temperature"]}
    generation = runner.generate(PROMPT, stop_ids=[*unused, stop_id], **settings)
    assert (generation.tokens, generation.stop) == (expected.tokens[: end + 1], "eos")
    assert generation.text == runner.tokenizer.decode(expected.tokens[:end])
    np.testing.assert_array_equal(generation.logits, expected.logits[: len(expected.prompt) + end])


@cache
def across_a_segment():
    return golden().generate(long_prompt(SEGMENT - 9), max_new=20, keep_logits=True)


@pytest.mark.parametrize("decoys", [False, True])
def test_trees_from_every_position_near_a_segment_boundary(decoys):
    expected = across_a_segment()
    whole = expected.prompt + expected.tokens
    runner = golden(Oracle(expected, decoys=decoys))
    for start in range(len(expected.prompt), SEGMENT + 2):
        generation = runner.generate(whole[:start], max_new=len(whole) - start)
        assert generation.tokens == whole[start:]
        assert generation.passes < len(generation.tokens) / 2
    assert_same(runner.generate(expected.prompt, max_new=20, keep_logits=True), expected)


@pytest.mark.parametrize("decoys", [False, True])
@pytest.mark.parametrize("room", range(10))
def test_a_tree_stops_at_the_end_of_the_context(room, decoys):
    runner = golden(Oracle(plain(), decoys=decoys), max_context=len(plain().prompt) + room)
    generation = runner.generate(PROMPT, max_new=48)
    assert (generation.tokens, generation.stop) == (plain().tokens[:room], "context")


def test_draft_nodes_counts_the_root():
    for nodes in (1, 3):
        runner = load(image(), backend="golden", draft=Oracle(plain()), draft_nodes=nodes)
        assert max(x.nodes for x in runner.generate(PROMPT, max_new=12).decode) == nodes


def test_a_greedy_draft_model_is_judged_as_a_fixed_guess():
    device = Spy()
    runner = load(image(), backend=device, draft=draft_image(), draft_nodes=4)
    generation = runner.generate(PROMPT, max_new=48, keep_logits=True)
    assert_same(generation, plain())
    assert 47 / 4 < generation.passes < 47
    assert not any(request.verification.resample for request in device.requests)


def test_the_draft_models_cache_is_rewound_exactly():
    """Each chain is what the draft model would write afresh, and no token is run twice."""
    device = Spy()
    runner = load(image(), backend=device, draft=draft_image(), draft_nodes=4)
    generation = runner.generate(PROMPT, max_new=32)
    whole, fresh = generation.prompt + generation.tokens, golden(model=draft_image())
    trees = [x.nodes for x in device.requests if x.base == 0][-generation.passes :]
    for root, *chain in trees:
        expected = fresh.generate(whole[: root.position + 1], max_new=len(chain))
        assert [node.token for node in chain] == expected.tokens
    drafted = sum(record.nodes for record in generation.decode if record.draft)
    assert drafted <= len(generation.prompt) + 4 * generation.passes


def test_a_sampled_chain_is_judged_by_the_distributions_it_was_drawn_from():
    device, settings = Spy(), SAMPLING["filtered"]
    runner = load(image(), backend=device, draft=draft_image(), draft_nodes=4)
    first = runner.generate(PROMPT, max_new=24, **settings)
    judged = [index for index, x in enumerate(device.requests) if x.verification.resample]
    assert judged
    for index in judged:
        target = device.requests[index]
        drafts = [x for x in device.requests[:index] if x.verification.spill][-len(target.drafts) :]
        assert len({x.logits for x in target.drafts}) == len(target.nodes) - 1
        assert [x.logits for x in target.drafts] == [x.verification.spill_address for x in drafts]
        for draft in drafts:
            assert [node.seed for node in draft.nodes] == [draft_seed(settings["seed"])]
            moved = replace(draft.verification, spill_address=target.verification.spill_address)
            assert replace(moved, resample=True) == target.verification
            assert draft.samplers == target.samplers
    assert runner.generate(PROMPT, max_new=24, **settings).tokens == first.tokens


def test_a_model_accepts_all_of_its_own_sampled_drafts():
    generation = golden(image()).generate(PROMPT, max_new=1 + 3 * WIDE.tokens, temperature=1.0)
    assert generation.passes == 3


def test_a_sampled_draft_model_leaves_the_targets_distribution():
    """Tokens in the target's top 3 but not the draft's can come only from the residual."""
    draws, settings = 150, {"top_k": 3, "max_new": 3, "temperature": 2.0}
    prompt = plain().prompt[:1]
    runner = load(image(), backend="golden", draft=draft_image(), draft_nodes=2)
    alone, observed, expected, variance = golden(), 0, 0.0, 0.0
    fresh = golden(model=draft_image())

    @cache
    def odds(first):
        logits = alone.logits([*prompt, first])[-1]
        best = np.argsort(-logits)[:3]
        weights = np.exp((logits[best] - logits.max()) / 2)
        drafted = np.argsort(-fresh.logits([*prompt, first])[-1])[:3]
        return best, drafted, (weights / weights.sum())[~np.isin(best, drafted)].sum()

    for seed in range(draws):
        first, second, _ = runner.generate(prompt, seed=seed, **settings).tokens
        best, drafted, undrafted_chance = odds(first)
        assert second in best
        observed += second not in drafted
        expected += undrafted_chance
        variance += undrafted_chance * (1 - undrafted_chance)
    assert expected > 5 * variance**0.5, "the two models agree too well to show anything"
    assert abs(observed - expected) < 4 * variance**0.5


class Fixed:
    def __init__(self, proposal):
        self.proposal = proposal

    def propose(self, tokens, limit):
        return self.proposal

    def observe(self, verdict):
        pass


@pytest.mark.parametrize(
    ("proposal", "message"),
    [
        ([Guess(1, 1), Guess(2, 0)], "no cycle"),
        ([Guess(1, 0)], "no cycle"),
        ([Guess(1), Guess(2, -1)], "no cycle"),
        ([Guess(token) for token in range(8)], "8 guesses, but the pass has room for 7"),
        ([Guess(512)], "token id 512"),
        ([Guess(-1)], "token id -1"),
        ([1, 2], "list of Guess"),
        (None, "list of Guess"),
    ],
)
def test_a_bad_tree_is_refused_and_does_no_harm(proposal, message):
    drafter = Fixed(proposal)
    runner = golden(drafter)
    with pytest.raises(InputError, match=message):
        runner.generate(PROMPT)
    drafter.proposal = []
    assert runner.generate(PROMPT, max_new=6).tokens == plain().tokens[:6]


def test_a_draft_model_with_another_vocabulary_is_refused():
    smaller = replace(image(), architecture=replace(image().architecture, vocab=500))
    with pytest.raises(InputError, match="vocabulary of 500 tokens, but demo has 512"):
        golden(smaller)
    renamed = image().text.tokenizer_json.replace('"Z"', '"not Z"', 1)
    with pytest.raises(InputError, match=r"another vocabulary.*'not Z', not 'Z'"):
        golden(replace(image(), text=replace(image().text, tokenizer_json=renamed)))


@pytest.mark.parametrize("longer", ["model", "draft"])
def test_a_draft_model_may_be_padded_otherwise(longer):
    table = np.vstack([rows := demo().embedding.rows(0, 512), rows[:40] * 1.01])
    matrix = Matrix(shape=table.shape, rows=lambda start, stop: table[start:stop])
    shape = replace(demo().architecture, vocab=len(table))
    padded = compile_model(replace(demo(), architecture=shape, embedding=matrix, head=matrix), WIDE)
    model, draft = (padded, image())[:: 1 if longer == "model" else -1]
    for sampling in ({}, {"temperature": 1.0, "repetition_penalty": 1.2}):
        expected = golden(None, model).generate(PROMPT, **sampling)
        generation = golden(draft, model).generate(PROMPT, **sampling)
        assert generation.tokens == expected.tokens and generation.passes < expected.passes
