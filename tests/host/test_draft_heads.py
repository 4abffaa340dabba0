"""Training a draft head, storing it, and what it proposes on the device."""

import json
from dataclasses import replace

import numpy as np
import pytest
from compiled import compiled, lowered
from host_helpers import PROMPT, TEMPLATE, WIDE, Spy, demo, golden, headed_image, image

from tercet.cli.main import main
from tercet.compiler.draft_head import network, training
from tercet.compiler.draft_head import pipeline as course
from tercet.compiler.draft_head.dataset import Script, _Speaker, script_of
from tercet.compiler.draft_head.weights import PLANES, DraftHead
from tercet.compiler.image_file import load_image, save_image
from tercet.compiler.pipeline import bundled_head_file, has_bundled_head
from tercet.compiler.rounding.planes import rotate
from tercet.compiler.writing.golden import GoldenWriter
from tercet.golden.machine import Machine
from tercet.host import InputError, load
from tercet.host.drafting import Auto
from tercet.host.drafting.cost import growing_by
from tercet.spec import isa
from tercet.spec.numbers import from_words


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TERCET_CACHE", str(tmp_path / "cache"))


def test_the_instructions_compute_the_network_from_the_accepted_node():
    head, steps = DraftHead.load(bundled_head_file(demo())), []
    w = {x: rotate(n * scales[:, None], inverse=False) for x, (n, scales) in head.matrices.items()}
    device = Spy()
    device.observer = steps.append
    load(headed_image(), backend=device, draft="head").generate(PROMPT, max_new=16)
    results = [Machine.run(device, x) for x in device.requests[-4:]]
    request, result = max(
        zip(device.requests[-4:], results, strict=True), key=lambda x: sum(x[1].accepted)
    )
    steps.clear()
    result = Machine.run(device, request)
    node = max(np.flatnonzero(result.accepted))
    assert node > 0

    def unit(x):
        return x / np.sqrt(np.square(x).mean())

    state = unit(from_words(steps[lowered(image()).body - 1].results[node])) * head.state_gains
    token, ran = result.reports[node].sample, [x for x in steps if isinstance(x[0], isa.Propose)]
    for depth, (step, proposals) in enumerate(zip(ran, result.proposals[0], strict=True)):
        embedded = unit(demo().embedding.rows(token, token + 1)) * head.embedding_gains
        level = network.run_level(w, "recur" if depth else "enter", state.reshape(1, -1), embedded)
        logits = from_words(step.results[node])
        expected = (level.output @ w["rows"].T)[0]
        assert np.abs(logits - expected).max() < 0.1 * expected.std()
        assert [row for row, _ in proposals] == np.argsort(-logits, kind="stable")[:8].tolist()
        state, token = level.state, head.tokens[proposals[0][0]]


def test_a_head_that_is_trained_afresh_beats_a_cold_table(own_cache):
    trained = compiled(demo(), image().config, draft_head=True, draft_tokens=6000)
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
    expected = course.train_draft_head(demo(), 384)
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
            course.train_draft_head(demo(), 384)
    resumed = course.train_draft_head(demo(), 384)
    assert (calls.count("write_dataset"), calls.count("run_epoch")) == (3, training.EPOCHS + 1)
    for role in PLANES:
        np.testing.assert_array_equal(resumed.matrices[role][0], expected.matrices[role][0])


def test_the_script_is_what_the_template_puts_around_the_turns():
    script = script_of(replace(demo(), text=replace(demo().text, chat_template=TEMPLATE)))
    parts = [golden().tokenizer.decode(x) for x in script[:3]]
    assert parts == ["USER:\n", "\n\nKING:", "\n\nUSER:\n"]
    for template in ("{{ raise_exception('no') }}", "the same", "x " * 999 + TEMPLATE):
        assert not script_of(replace(demo(), text=replace(demo().text, chat_template=template))).cue


def test_the_model_plays_both_sides_of_a_conversation():
    speaker = _Speaker(Script((1,), (20, 21), (30,), (9,)))
    assert [speaker.say(x) for x in (5, 9, 5, 6, 9, 7)] == [5, 20, 21, 6, 30, 7]
    assert 20 in [speaker.say(5) for _ in range(60)]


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

    assert [levels("head", draft_nodes=n) for n in (1, 2, 8)] == [{0}, {1}, {3}]
    assert levels("lookup") == levels(None) == {0}
    assert [levels(Auto(growing_by(0, x))) for x in (0.001, 0.1, 0.9)] == [{3}, {1}, {0}]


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
    assert with_head["decode_cycles"] == without["decode_cycles"]
    assert with_head["verify_cycles"] > without["verify_cycles"]
    assert (
        tercet("estimate", "--config", "tiny", "--draft-head", "--context", 9)[1]["verify_cycles"]
        == with_head["verify_cycles"]
    )
    tercet("export", headed, "-o", tmp_path)
    assert "TERCET_MODEL_DRAFT_LEVELS 3u" in (tmp_path / "tercet_model.h").read_text()
    assert "without a draft head" in tercet("estimate", plain, "--draft-head")[1]["error"]
    assert "Add --draft-head" in tercet("compile", "--draft-tokens", 300, "-o", plain)[1]["error"]
