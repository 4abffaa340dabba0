"""Training a draft head, storing it, and what it proposes on the device."""

import json
from dataclasses import replace

import numpy as np
import pytest
from compiled import compiled, distance, lowered, random_image
from host_helpers import PROMPT, TEMPLATE, WIDE, Oracle, Spy, demo, golden, headed_image

from tercet.cli.main import main
from tercet.compiler.draft_head import network, sizes, training, weights
from tercet.compiler.draft_head import pipeline as course
from tercet.compiler.draft_head.script import Director, Draw, script_of
from tercet.compiler.draft_head.sizes import tapped_layers
from tercet.compiler.draft_head.weights import DraftHead
from tercet.compiler.image_file import load_image, save_image
from tercet.compiler.pipeline import has_bundled_head
from tercet.compiler.rounding.planes import rotate
from tercet.compiler.writing.golden import GoldenWriter
from tercet.host import InputError, load
from tercet.host.drafting import Auto
from tercet.host.drafting.cost import growing_by
from tercet.spec import isa
from tercet.spec.numbers import from_words
from tercet.spec.sampling import proposals_from
from tercet.spec.weights import decode_planes


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TERCET_CACHE", str(tmp_path / "cache"))


def floats_of(matrix):
    codes, scales, _ = matrix.read()
    return rotate(decode_planes(codes, 5)[:, : matrix.columns] * scales, inverse=False)


def unit(x):
    return x / np.sqrt(np.square(x).mean(axis=-1, keepdims=True))


@pytest.mark.parametrize("value_bits, tapped", [(8, True), (8, False), (4, True)])
def test_the_instructions_compute_the_network_over_the_accepted_nodes(
    value_bits, tapped, monkeypatch
):
    """After trees whose accepted nodes had to move, and at every level."""
    for module in (network, weights):  # random weights with sharp attention magnify every rounding
        monkeypatch.setattr(module, "SHARPNESS", 5)
    config, steps = replace(WIDE, max_ffn=640 if tapped else 512), []
    plain, device = compiled(demo(), config, value_bits=value_bits), Spy(config)
    headed = DraftHead.random(plain.architecture, whole=True).added_to(plain)
    device.observer, shape, model = steps.append, demo().architecture, lowered(headed)
    head, ends = DraftHead.of(headed), [model.layer_end(x) for x in tapped_layers(shape)]
    net = network.Network({x: floats_of(y) for x, y in head.matrices.items()}, shape.head_size)
    gains = [head.vectors[f"{x}_gains"] for x in ("tap.0", "tap.1", "state")]
    gains[:2] = [x * tapped for x in gains[:2]]
    honest, states, tokens, moved, errors = device.run, [], [], 0, []

    def embedded(tokens):
        return unit(demo().embedding.take(tokens)) * head.vectors["embedding_gains"]

    def run(request, meanwhile=None):
        nonlocal moved
        steps.clear()
        result = honest(request, meanwhile)
        nodes = np.flatnonzero(result.accepted or [True] * len(request.nodes))
        moved += nodes[-1] >= len(nodes)
        states.append(
            [unit(from_words(steps[x - 1].results[nodes])) for x in ends] * np.c_[gains][:, None]
        )
        tokens.extend(request.nodes[x].token for x in nodes)
        context = net.read(np.hstack(states), embedded(tokens))
        start, ran = context.fused[-1:], [x for x in steps if isinstance(x[0], isa.Propose)]
        token = ran and result.reports[nodes[-1]].sample
        for step, best in zip(ran, proposals_from(ran and result.proposals[0]), strict=True):
            state, output = net.level(start, embedded([token]), context, True)
            logits, expected = from_words(step.results[nodes[-1]]), net.multiply("rows", output)[0]
            errors.append(distance(logits, expected))
            assert [row for row, _ in best] == np.argsort(-logits, kind="stable")[:8].tolist()
            start, token = net.multiply("recur", state), head.vectors["tokens"][best[0][0]]
        return result

    device.run = run
    oracle = Oracle(golden(None, plain).generate(PROMPT, max_new=40), right=2, decoys=True)
    runner = load(headed, backend=device, draft="head")
    runner.factory.follow = lambda sequence: oracle
    runner.generate(PROMPT, max_new=40)
    assert moved > 2 and len(errors) > 40
    assert max(errors) < (0.06 if value_bits == 8 else 0.16)


def test_levels_that_follow_the_sampler_s_noise_give_longer_passes():
    def passes(foresight):
        runner = golden("head", headed_image(), foresight=foresight)
        return sum(
            runner.generate(PROMPT, max_new=150, temperature=1, seed=x).passes for x in range(4)
        )

    assert passes(True) < 0.96 * passes(False)


def test_a_core_with_no_room_for_the_earlier_layers_states_still_holds_the_head():
    shape = replace(demo().architecture, ffn=3 * 128)
    tight = replace(WIDE, max_ffn=shape.ffn)
    for config, taps in ((WIDE, 2), (tight, 0)):
        headed = DraftHead.random(shape, whole=True).added_to(random_image("x", shape, config))
        (model := lowered(headed)).check_fit()
        assert sum("draft tap" in x for x in model.labels) == taps


def test_a_head_that_is_trained_afresh_beats_a_cold_table(own_cache, monkeypatch):
    monkeypatch.setattr(sizes, "_FEWEST_LAYERS", 1)
    trained = compiled(demo(), WIDE, draft_head=True, draft_tokens=16_000)
    assert trained.draft_kv_heads
    head, table = (
        sum(
            golden(draft, trained).generate("JULIET:\n", max_new=50, temperature=0.7, seed=x).passes
            for x in range(4)
        )
        for draft in ("head", "recycle")
    )
    assert head < 0.8 * table


def test_training_resumes_where_it_was_interrupted(own_cache, tmp_path, monkeypatch):
    monkeypatch.setattr(GoldenWriter, "room", lambda *_: 1)
    expected = course.train_draft_head(demo(), 128)
    monkeypatch.setenv("TERCET_CACHE", str(tmp_path / "other"))
    calls = []

    def fragile(owner, name, fatal):
        whole = getattr(owner, name)

        def counted(*arguments):
            calls.append(name)
            result = whole(*arguments)
            if calls.count(name) == fatal:
                raise KeyboardInterrupt
            return result

        monkeypatch.setattr(owner, name, counted)

    fragile(course, "write_dataset", 2)
    fragile(training.Trainer, "run_epoch", 3)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            course.train_draft_head(demo(), 128)
    resumed = course.train_draft_head(demo(), 128)
    assert (calls.count("write_dataset"), calls.count("run_epoch")) == (3, 5)
    for role, matrix in expected.matrices.items():
        np.testing.assert_array_equal(resumed.matrices[role].read().codes, matrix.read().codes)


def test_the_script_is_what_the_template_puts_around_the_turns():
    script = script_of(replace(demo(), text=replace(demo().text, chat_template=TEMPLATE)))
    parts = [golden().tokenizer.decode(x) for x in script[:3]]
    assert parts == ["USER:\n", "\n\nKING:", "\n\nUSER:\n"]
    for template in ("{{ raise_exception('no') }}", "the same", "x " * 999 + TEMPLATE):
        assert not script_of(replace(demo(), text=replace(demo().text, chat_template=template))).cue


def spoken(window, prompts=(), length=300):
    """With a model that always says a full stop."""
    model = replace(demo(), text=replace(demo().text, chat_template=TEMPLATE))
    speech, [stop] = Director(model, prompts, length).speech(window), golden().tokenizer.encode(".")
    tokens, wish = [], next(speech)
    for _ in range(length):
        tokens.append(stop if isinstance(wish, Draw) else wish)
        wish = speech.send(tokens[-1])
    return golden().tokenizer.decode(tokens)


def test_the_model_plays_both_sides_of_many_kinds_of_conversation():
    texts = [spoken(window, length=700) for window in range(200)]
    assert all("\n\nKING:....." in x and "\n\nUSER:\n" in x for x in texts)
    assert len({x[:12] for x in texts}) > 80
    assert not [x for x in texts if {*"<>[]|"} & {*x}]


def test_a_user_s_prompts_open_every_other_conversation_as_they_were_typed():
    prompts = ["Is [a|b] a <word>?", "Or not?"]
    opened = [spoken(window, prompts).partition("\n\nKING:")[0] for window in range(40)]
    assert opened[:32:2] == prompts * 8
    assert not {*prompts} & {*opened[1::2], *opened[32:]}


def test_a_head_survives_its_file(tmp_path):
    save_image(headed_image(), tmp_path / "a.tercet")
    memories = [lowered(x).link() for x in (load_image(tmp_path / "a.tercet"), headed_image())]
    np.testing.assert_array_equal(*memories)


def test_a_damaged_head_is_refused(tmp_path):
    vectors = headed_image().vectors | {(None, "draft.tokens"): np.full(8, 512)}
    save_image(replace(headed_image(), vectors=vectors), tmp_path / "a.tercet")
    with pytest.raises(InputError, match="draft head's"):
        load_image(tmp_path / "a.tercet")


def test_only_the_demos_own_weights_get_its_head():
    assert has_bundled_head(demo())
    assert not has_bundled_head(replace(demo(), final_norm=demo().final_norm * 2))
    with pytest.raises(InputError, match="compile --draft-head"):
        golden("head")


def test_a_pass_runs_only_the_levels_that_its_drafter_can_use():
    def levels(draft, **settings):
        runner = load(headed_image(), backend="golden", config=WIDE, draft=draft, **settings)
        return {x.levels for x in runner.generate(PROMPT, max_new=6).decode}

    assert [levels("head", draft_nodes=n) for n in (1, 2, 8)] == [{0}, {1}, {4}]
    assert levels("lookup") == levels(None) == {0}
    assert [levels(Auto(growing_by(0, x))) for x in (0.001, 0.1, 0.9)] == [{4}, {1}, {0}]


def test_the_flag_reaches_every_command(tmp_path, own_cache, capsys):
    def tercet(*arguments):
        status = main([*map(str, arguments), "--json"])
        return status, json.loads(capsys.readouterr().out)

    plain, headed = tmp_path / "plain.tercet", tmp_path / "headed.tercet"
    tercet("compile", "--config", "tiny", "-o", plain)
    size = tercet(
        "compile", "--config", "tiny", "--draft-head", "--draft-tokens", 300, "-o", headed
    )
    assert [tercet("info", x)[1]["draft_head"] for x in (plain, headed)] == [False, True]
    planned = tercet("info", "--config", "tiny", "--draft-head")[1]["bytes"]
    assert planned == size[1]["memory_bytes"]
    without, with_head = (tercet("estimate", x, "--context", 9)[1] for x in (plain, headed))
    assert 1 < with_head["decode_cycles"] / without["decode_cycles"] < 1.07
    assert with_head["verify_cycles"] > without["verify_cycles"]
    assert (
        tercet("estimate", "--config", "tiny", "--draft-head", "--context", 9)[1]["verify_cycles"]
        == with_head["verify_cycles"]
    )
    tercet("export", headed, "-o", tmp_path)
    assert "TERCET_MODEL_DRAFT_LEVELS 4u" in (tmp_path / "tercet_model.h").read_text()
    assert "without a draft head" in tercet("estimate", plain, "--draft-head")[1]["error"]
    assert "Add --draft-head" in tercet("compile", "--draft-tokens", 300, "-o", plain)[1]["error"]
