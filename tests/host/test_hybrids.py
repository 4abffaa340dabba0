"""Models that carry a state: a token's logits do not depend on how it was scheduled."""

from contextlib import closing
from functools import cache

import numpy as np
import pytest
from compiled import compiled
from families import FAMILIES
from host_helpers import TEMPLATE, Oracle, Spy

from tercet.host import load, load_config
from tercet.host.backends import open_device
from tercet.model.checkpoint import open_checkpoint

# Four nodes, so that a path can be accepted in part, and the taps of LFM3.
CONFIG = load_config("tiny", {"tokens": 4, "max_taps": 7})
NAMES = ["lfm2", "lfm3", "qwen3-5", "mamba2", "granite4"]
SAMPLED = {"temperature": 1.5, "seed": 3, "stop_ids": [], "keep_logits": True}
PROMPTS = [[5, 9, 2, 70, 5, 9], [11], [3, 3, 40]]
every_family = pytest.mark.parametrize("name", NAMES)


@cache
def image(name):
    return compiled(FAMILIES[name].open() if name in FAMILIES else open_checkpoint(name), CONFIG)


@cache
def plain(name):
    runner = load(image(name), backend=Spy(CONFIG), draft=None)
    return runner.generate(PROMPTS[0], max_new=10, **SAMPLED)


@pytest.fixture(scope="module", params=["golden", pytest.param("rtl", marks=pytest.mark.long)])
def device(request):
    opened = Spy(CONFIG) if request.param == "golden" else open_device("rtl", CONFIG)
    with closing(opened):
        yield opened


def assert_same(actual, expected):
    assert actual.tokens == expected.tokens
    np.testing.assert_array_equal(actual.logits, expected.logits)


@every_family
@pytest.mark.parametrize(("right", "decoys"), [(0, 0), (1, 0), (2, 0), (3, 0), (0, 1), (1, 1)])
def test_after_every_length_of_accepted_path(device, name, right, decoys):
    runner = load(image(name), backend=device, draft=Oracle(plain(name), right, decoys))
    generation = runner.generate(PROMPTS[0], max_new=10, **SAMPLED)
    assert_same(generation, plain(name))
    assert generation.passes == -(-9 // (right + 1))


class Oracles:
    """Knows each text, and guesses two tokens of it: the second wrongly at odd lengths."""

    def __init__(self, generations):
        self.texts = {x.prompt[0]: x for x in generations}

    def propose(self, tokens, limit):
        return Oracle(self.texts[tokens[0]], 2 - len(tokens) % 2).propose(tokens, limit)

    def observe(self, verdict):
        pass


@every_family
@pytest.mark.parametrize("count", [2, 3])
def test_batches_with_drafts(device, name, count):
    alone = load(image(name), backend="golden", draft=None)
    expected = alone.generate_batch(PROMPTS[:count], max_new=10, **SAMPLED)
    assert_same(expected[0], plain(name))
    runner = load(image(name), backend=device, draft=Oracles(expected))
    generations = runner.generate_batch(PROMPTS[:count], max_new=10, **SAMPLED)
    for generation, wanted in zip(generations, expected, strict=True):
        assert_same(generation, wanted)
    assert sum(x.passes for x in generations) < 9 * count


@every_family
@pytest.mark.parametrize("draft", ["lookup", "recycle", "auto", "model"])
def test_every_drafter_gives_the_plain_text(name, draft):
    options = {"max_new": 12, "stop_ids": []}
    drafter = compiled(FAMILIES[name].open(), CONFIG, planes=2) if draft == "model" else draft
    drafted, expected = (
        load(image(name), backend="golden", draft=x).generate(PROMPTS[0], **options)
        for x in (drafter, None)
    )
    assert drafted.tokens == expected.tokens


@pytest.mark.parametrize("name", ["lfm2", "hybrid-demo"])
def test_drafts_that_skip_a_layer_leave_the_state_alone(name):
    runner = load(image(name), backend="golden", draft="skip")
    assert_same(runner.generate(PROMPTS[0], max_new=10, **SAMPLED), plain(name))


@every_family
def test_logits_are_the_same_on_other_cores(name):
    wide = load_config("kv260", {"max_taps": 8, "memory_bytes": 32 << 20})
    logits = [
        load(image(name), backend="golden", config=x).logits(FAMILIES[name].tokens)
        for x in (CONFIG, wide)
    ]
    np.testing.assert_array_equal(*logits)


def test_a_pass_can_be_run_again(device, monkeypatch):
    run = device.run

    def twice(request, meanwhile=None):
        run(request)
        return run(request, meanwhile)

    monkeypatch.setattr(device, "run", twice)
    runner = load(image("qwen3-5"), backend=device, draft=Oracle(plain("qwen3-5"), 2))
    assert_same(runner.generate(PROMPTS[0], max_new=10, **SAMPLED), plain("qwen3-5"))


@pytest.mark.parametrize("rewritten", [False, True])
@pytest.mark.parametrize("nodes", [4, 64])
def test_a_conversation_goes_on_from_a_snapshot(tmp_path, rewritten, nodes):
    (template := tmp_path / "chat.jinja").write_text(TEMPLATE)

    def start():
        options = {"backend": Spy(CONFIG, nodes), "config": CONFIG, "chat_template": template}
        return load("hybrid-demo", **options)

    messages = [{"role": "user", "content": "What news from the north, my good lord? " * 3}]
    runner, shared, options = start(), 0, SAMPLED | {"max_new": 9, "keep_logits": False}
    for _ in range(3):
        answer, afresh = (x.generate(messages, **options) for x in (runner, start()))
        assert answer.tokens == afresh.tokens
        assert answer.prefill[0].context >= shared - CONFIG.tokens
        shared = len(answer.prompt) - 4  # but for "KING:"
        role = "queen" if rewritten else "king"
        messages += [{"role": role, "content": answer.text}, {"role": "user", "content": "Why?"}]


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [("lfm2", "max_taps", 0), ("lfm3", "max_taps", 4), ("mamba2", "recurrent_lanes", 0)],
)
def test_a_core_without_the_unit_refuses_by_its_key(name, key, value):
    with pytest.raises(ValueError, match=f"{key} = {value}.*--set {key}="):
        load(image(name), backend="golden", config=load_config(CONFIG, {key: value}))
