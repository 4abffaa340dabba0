"""Block diffusion, against PyTorch and against itself on other cores."""

import json
from functools import cache

import pytest
from compiled import compiled
from families import Family, cases
from host_helpers import PROMPT, WIDE, Spy, golden, long_prompt

from tercet.golden.machine import Machine
from tercet.host import load, load_config
from tercet.model.checkpoint import open_checkpoint
from tercet.model.forward import FloatModel
from tercet.spec.config import SEGMENT
from tercet.spec.sampling import Sampler
from tercet.support.errors import InputError

SDAR, REVEALS = Family("sdar", 24, ternary=False), [0.85, 0.2, "causal"]


@cache
def image():
    return compiled(open_checkpoint("block-demo"), WIDE)


def runner(tokens=8, **settings):
    return load(image(), backend=Spy(load_config(WIDE, {"tokens": tokens, **settings})))


def test_sdars_logits_are_those_of_a_qwen3_whose_blocks_see_themselves():
    model = SDAR.open()
    assert SDAR.error(FloatModel(model).logits(SDAR.tokens)) < 1e-5
    with load(model, backend="golden", config=WIDE, planes=5) as loaded:
        loaded.open_scheduler(1, len(SDAR.tokens))
        placed, [cache] = loaded._model, loaded._caches
        placed.run(cache.chain(SDAR.tokens), [Sampler()], spill=placed.plan.spill)
        assert SDAR.error(placed.spilled_logits(placed.plan.spill, len(SDAR.tokens))) < 0.05


@pytest.mark.parametrize(("reveal", "case"), cases("block-demo").items(), ids=cases("block-demo"))
def test_the_tokens_are_those_of_a_float_decoder_without_a_cache(reveal, case):
    """Up to each prompt's first close call."""
    model = runner()
    assert sum(map(len, case["tokens"])) > 40
    for prompt, wanted in zip(case["prompts"], case["tokens"], strict=True):
        made = model.generate(prompt, max_new=len(wanted), reveal=json.loads(reveal))
        assert made.tokens == wanted


@pytest.mark.parametrize("reveal", REVEALS)
@pytest.mark.parametrize("length", [5, SEGMENT - 9])
def test_the_text_depends_neither_on_the_core_nor_on_other_sequences(reveal, length):
    options = {"reveal": reveal, "max_new": 22, "temperature": 0.8, "stop_ids": []}
    prompts = [long_prompt(length), long_prompt(3), long_prompt(8)]
    alone = [runner(4).generate(x, seed=n, **options).tokens for n, x in enumerate(prompts)]
    assert [len(x) for x in alone] == [22] * 3
    for tokens in (6, 8, 16):
        assert [x.tokens for x in runner(tokens).generate_batch(prompts, **options)] == alone


def test_a_lower_threshold_takes_fewer_passes():
    made = [runner().generate(PROMPT, max_new=40, reveal=x, stop_ids=[]) for x in (1, 0.2, 0)]
    assert made[0].passes >= 36 and made[0].passes > made[1].passes > made[2].passes == 10


def test_a_narrow_core_counts_the_pass_that_stores_a_block():
    assert runner(4).generate(long_prompt(8), max_new=40, reveal=0, stop_ids=[]).passes == 18


def test_a_cache_is_reused_only_by_whole_blocks():
    model, prompt = runner(), long_prompt(14)
    model.generate(prompt, max_new=9)
    changed = [*prompt[:10], 77, 78, 79]
    assert model.generate(changed, max_new=9).tokens == runner().generate(changed, max_new=9).tokens


@pytest.mark.parametrize("reveal", REVEALS)
def test_the_context_ends_with_a_whole_block(reveal):
    made = runner(max_context=22).generate(long_prompt(9), reveal=reveal, stop_ids=[])
    assert (made.stop, len(made.tokens)) == ("context", 11)


@pytest.mark.long
@pytest.mark.parametrize("reveal", ["0.3", "causal"])
def test_the_rtl_equals_golden(on_tiny, reveal):
    flags = "--set", "tokens=8", "--prompt", "ROMEO:", "--temperature", 0.7, "--reveal", reveal
    assert on_tiny("check", "block-demo", *flags)["match"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"repetition_penalty": 1.2}, "repetition_penalty needs tokens that come in order"),
        ({"json_schema": {}}, "json_schema needs"),
        ({"keep_logits": True}, "keep_logits needs"),
        ({"reveal": 1.5}, "reveal"),
        ({"reveal": "causal", "top_p": 0.5}, "need a top-k"),
    ],
)
def test_what_it_cannot_honour_is_refused(options, cause):
    with pytest.raises(InputError, match=cause):
        runner().generate(PROMPT, **options)


def test_other_models_cores_and_drafters_are_refused():
    with pytest.raises(InputError, match="does not decode by block diffusion"):
        golden().generate(PROMPT, reveal=0.5)
    with pytest.raises(InputError, match="Leave out the draft"):
        load(image(), backend="golden", draft="lookup")
    with pytest.raises(InputError, match="--set tokens=4 --set block_attention=true"):
        load(image(), backend=Machine(load_config("tiny", {"block_attention": False})))
