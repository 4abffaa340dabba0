"""Prefill, batches, caches and memory."""

from itertools import pairwise

import numpy as np
import pytest
from compiled import lowered
from host_helpers import (
    PROMPT,
    TEMPLATE,
    WIDE,
    Oracle,
    Spy,
    demo,
    draft_image,
    golden,
    image,
    image_with,
    long_prompt,
)

from tercet.compiler.lowering.memory_plan import plan_memory
from tercet.host import InputError, TercetError, load, load_config
from tercet.model.forward import FloatModel
from tercet.spec.config import SEGMENT
from tercet.spec.layout import ALIGNMENT

PROMPTS = [PROMPT, "KING", "JULIET:\nO Romeo, Romeo! wherefore", "To be, or not", "First Citizen:"]


def memory_for(segments):
    """Just enough for the image, the smallest spill and this much cache."""
    plan = plan_memory(lowered(image()))
    without_table = plan.writable.stop - (plan.spill - plan.histories)
    return without_table - (len(plan.segments) - segments) * lowered(image()).cache_bytes(SEGMENT)


def test_logits_follow_the_float_model():
    tokens = long_prompt(40)
    logits, expected = golden().logits(tokens), FloatModel(demo()).logits(tokens)
    assert logits.dtype == np.float32
    assert np.linalg.norm(logits - expected) < 0.05 * np.linalg.norm(expected)


@pytest.mark.parametrize("chunk", [1, 2, 3, 8])
def test_logits_do_not_depend_on_chunks(chunk):
    device = Spy(load_config(WIDE, {"tokens": chunk}))
    generation = load(image(), backend=device).generate(PROMPT, max_new=6, keep_logits=True)
    expected = golden().generate(PROMPT, max_new=6, keep_logits=True)
    np.testing.assert_array_equal(generation.logits, expected.logits)


@pytest.mark.parametrize("length", [1, 7, 8, 9, 16, 17])
def test_prefill_takes_the_fewest_passes_and_one_head(length):
    generation = load(image(), backend=Spy()).generate(long_prompt(length), max_new=1)
    assert [x.head for x in generation.prefill] == [False] * ((length - 1) // 8) + [True]
    assert sum(x.nodes for x in generation.prefill) == length
    assert generation.tokens == [golden().logits(long_prompt(length))[-1].argmax()]


def test_decoding_makes_the_same_passes_however_the_prompt_was_cut():
    narrow, wide = (load(image(), backend=Spy(max_nodes=n)).generate(PROMPT) for n in (8, 512))
    assert narrow.decode == wide.decode
    assert len(narrow.prefill) > len(wide.prefill)


def test_text_streams_between_passes():
    device, seen = Spy(), []
    runner = load(image(), backend=device, draft=None)
    generation = runner.generate(
        PROMPT, max_new=8, on_text=lambda text: seen.append((len(device.requests), text))
    )
    assert "".join(text for _, text in seen) == generation.text
    assert generation.text == runner.tokenizer.decode(generation.tokens)
    assert len({passes for passes, _ in seen}) == 8


def test_every_stop_id_of_the_model_is_honoured_but_not_in_the_prompt():
    plain = golden().generate(PROMPT, max_new=12)
    stop = next(token for token in plain.tokens[3:] if token not in plain.tokens[:3])
    in_prompt = next(token for token in plain.prompt[::-1] if token not in plain.tokens)
    runner = golden(model=image_with(stop_ids=(in_prompt, 10**6, stop)))
    generation = runner.generate(PROMPT, max_new=12)
    assert generation.stop == "eos"
    assert generation.tokens == plain.tokens[: plain.tokens.index(stop) + 1]
    assert runner.generate(PROMPT, max_new=12, stop_ids=[]).tokens == plain.tokens


def test_sampling_depends_on_the_seed_alone():
    runner = golden()
    first, again, other = (runner.generate(PROMPT, max_new=12, top_k=40, seed=x) for x in (1, 1, 2))
    assert first.tokens == again.tokens != other.tokens


@pytest.mark.parametrize("draft", [None, "auto"])
@pytest.mark.parametrize("lanes", [1, 3, 8])
def test_each_sequence_of_a_batch_gets_what_it_would_alone(lanes, draft):
    settings = {"max_new": 10, "temperature": 0.9, "keep_logits": True, "stop_ids": [11]}
    device, texts = Spy(load_config(WIDE, {"tokens": lanes})), [""] * len(PROMPTS)

    def collect(index, text):
        texts[index] += text

    runner = load(image(), backend=device, draft=draft)
    batch = runner.generate_batch(PROMPTS, seed=7, on_text=collect, **settings)
    for index, (prompt, generation) in enumerate(zip(PROMPTS, batch, strict=True)):
        alone = golden().generate(prompt, seed=7 + index, **settings)
        assert (generation.tokens, generation.stop) == (alone.tokens, alone.stop)
        assert generation.text == texts[index] == alone.text
        np.testing.assert_array_equal(generation.logits, alone.logits)
    assert len({len(generation.tokens) for generation in batch}) > 1


def test_samples_share_passes_and_hand_their_lanes_on():
    device = Spy(load_config(WIDE, {"tokens": 4}))
    runner = load(image(), backend=device, draft=None)
    batch = runner.generate_batch([long_prompt(9)] * 8, max_new=6, temperature=1.0)
    assert len({tuple(generation.tokens) for generation in batch}) > 4
    # Four prompts are read, less their last token; the next four find theirs in the caches.
    assert [len(request.nodes) for request in device.requests] == [4] * (8 + 2 * 6)


def test_spare_nodes_of_a_batch_carry_trees():
    plain = golden().generate(PROMPT, max_new=16)
    batch = golden(Oracle(plain, decoys=True)).generate_batch([PROMPT] * 2, max_new=16)
    assert [generation.tokens for generation in batch] == [plain.tokens] * 2
    assert max(generation.passes for generation in batch) < 10


def test_a_batch_with_a_draft_model():
    runner = golden(draft_image())
    batch = runner.generate_batch(PROMPTS[:2], max_new=6, temperature=1.0)
    for seed, generation in enumerate(batch):
        alone = runner.generate(PROMPTS[seed], max_new=6, temperature=1.0, seed=seed)
        assert generation.tokens == alone.tokens


def test_a_continued_conversation_reuses_its_cache():
    model = image_with(chat_template=TEMPLATE)
    runner, messages = golden("auto", model), [{"role": "user", "content": "Who goes there?"}]
    first = runner.generate(messages, max_new=8)
    assert first.prompt == runner.tokenizer.encode("USER:\nWho goes there?\n\nKING:")

    longer = [*first.prompt, *first.tokens, *runner.tokenizer.encode("\n\nUSER:\nSpeak.")]
    second = runner.generate(longer, max_new=8)
    assert second.prefill[0].context == len(first.prompt) + 7
    assert second.tokens == golden(model=model).generate(longer, max_new=8).tokens

    edited = [*longer[:5], longer[5] ^ 1, *longer[6:]]
    third = runner.generate(edited, max_new=8)
    assert third.prefill[0].context == 5
    assert third.tokens == golden(model=model).generate(edited, max_new=8).tokens


def test_an_interrupted_generation_leaves_a_usable_cache():
    plain = golden().generate(PROMPT, max_new=16)
    runner, pieces = golden(Oracle(plain, decoys=True)), []

    def interrupt(text):
        pieces.append(text)
        if len(pieces) == 7:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        runner.generate(PROMPT, on_text=interrupt)
    assert runner.generate(plain.prompt + plain.tokens[:9], max_new=7).tokens == plain.tokens[9:]


def test_memory_shortens_the_context():
    runner, prompt = golden("auto", memory_bytes=memory_for(1)), long_prompt(SEGMENT - 5)
    generation = runner.generate(prompt, keep_logits=True)
    expected = golden().generate(prompt, max_new=5, keep_logits=True)
    assert (runner.context, generation.stop) == (SEGMENT, "context")
    np.testing.assert_array_equal(generation.logits, expected.logits)
    with pytest.raises(InputError, match=r"needs .* beyond memory_bytes"):
        golden(memory_bytes=memory_for(1) - 1)


def test_short_sequences_split_a_cache_that_a_long_one_fills():
    runner, prompt = golden(memory_bytes=memory_for(2)), long_prompt(SEGMENT + 20)
    first = runner.generate(prompt, max_new=2, keep_logits=True)
    batch = runner.generate_batch([prompt[:30], "KING"], max_new=4)
    assert {record.nodes for record in batch[0].decode} == {2}
    assert batch[1].tokens == golden().generate("KING", max_new=4).tokens
    again = runner.generate(prompt, max_new=2)
    assert again.tokens == first.tokens
    assert again.prefill[0].context < SEGMENT


@pytest.mark.parametrize("memory_bytes", [1_200_000, 1_500_001, 8 << 20])
def test_regions_of_memory_do_not_overlap(memory_bytes):
    config = load_config(WIDE, {"memory_bytes": memory_bytes})
    plan = plan_memory(lowered(image(), config), lowered(draft_image(), config), 0, 512)
    logits = 4 * image().architecture.vocab
    regions = [
        (plan.base, lowered(image()).size),
        (plan.draft_base, lowered(draft_image()).size),
        *((address, logits) for address in plan.draft_spills),
        (plan.draft_cache, lowered(draft_image()).cache_bytes(plan.context)),
        *(
            (address, lowered(image()).cache_bytes(plan.context))
            for address in plan.caches(plan.context)
        ),
        *([(plan.histories, 2 * image().architecture.vocab)] if plan.histories else []),
        (plan.spill, plan.spill_nodes * logits),
        (plan.writable.stop, 0),
    ]
    for (start, size), (following, _) in pairwise(regions):
        assert start % ALIGNMENT == 0 and start + size <= following
    assert plan.writable.start == regions[2][0] and plan.writable.stop <= memory_bytes


def test_a_model_without_a_tokenizer_takes_ids():
    runner = golden(model=image_with(tokenizer_json=None))
    generation = runner.generate(np.array([5, 6]), max_new=3)
    assert (generation.tokens, generation.text) == (golden().generate([5, 6], max_new=3).tokens, "")
    with pytest.raises(InputError, match="no tokenizer"):
        runner.generate("text")


def test_the_caller_keeps_a_device_that_it_opened():
    device = Spy()
    with load(image(), backend=device) as runner:
        assert runner.config == WIDE
    assert not device.closed
    with pytest.raises(TercetError, match="closed"):
        runner.generate(PROMPT)
    with pytest.raises(InputError, match="device has tokens = 8, not tokens = 2"):
        load(image(), backend=device, config="tiny")


@pytest.mark.parametrize(
    ("prompt", "options", "message"),
    [
        ([], {}, "empty"),
        ([1.5], {}, "1.5 is not a token id"),
        (b"text", {}, "type bytes"),
        ([{"role": "user"}], {}, '"content"'),
        ([1], {"max_new": -1}, "max_new is -1"),
        ([1], {"seed": 2**32}, "seed is 4294967296"),
        ([1], {"stop_ids": [512]}, "512 is out of range"),
    ],
)
def test_bad_arguments_are_refused(prompt, options, message):
    with pytest.raises(InputError, match=message):
        golden().generate(prompt, **options)


def test_mistyped_names_get_suggestions():
    with pytest.raises(TypeError, match="Did you mean max_new"):
        golden().generate([1], max_new_tokens=3)
    with pytest.raises(InputError, match="Did you mean golden"):
        load(backend="goldn")
