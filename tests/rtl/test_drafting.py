"""Every drafter on the RTL, in lockstep with golden, alone and in batches."""

from contextlib import closing
from dataclasses import replace

import pytest
from compiled import compiled, lowered
from host_helpers import PROMPT, Oracle, demo

from tercet.checks.lockstep.device import Lockstep, MismatchError
from tercet.checks.lockstep.replay import Replay
from tercet.compiler.draft_head.weights import DraftHead
from tercet.compiler.lowering.cycles import CycleModel
from tercet.compiler.lowering.workload import Workload
from tercet.golden import execution
from tercet.host import load
from tercet.host.drafting import DRAFTERS
from tercet.model.checkpoint import open_checkpoint
from tercet.perf.bench.passes import PassBench
from tercet.spec.presets import PRESETS

CONFIG = PRESETS["ecpix5"]


@pytest.fixture(scope="module")
def image():
    return compiled(demo(), CONFIG, draft_head=True)


@pytest.fixture(scope="module")
def device():
    with closing(Lockstep(CONFIG)) as device:
        yield device


@pytest.mark.parametrize("draft", [x for x in DRAFTERS if x != "none"])
def test_the_text_for_a_seed_is_that_of_plain_decoding(draft, image, device):
    prompts, options = [PROMPT[:12], "KING:"], {"max_new": 8, "temperature": 0.4, "seed": 5}
    plain = load(image, backend="golden", draft=None).generate_batch(prompts, **options)
    runner = load(image, backend=device, draft=draft)
    alone = runner.generate(prompts[0], **options)
    batch = runner.generate_batch(prompts, **options)
    assert [x.tokens for x in (alone, *batch)] == [x.tokens for x in (plain[0], *plain)]
    assert (draft in ("head", "auto")) == any(x.levels for x in alone.decode)


@pytest.mark.parametrize("model", ["demo", "hybrid-demo"])
@pytest.mark.parametrize("filters", [{}, {"top_k": 5, "repetition_penalty": 1.2}, {"top_p": 0.8}])
def test_levels_that_draw_with_the_sampler_s_noise_leave_the_text_alone(model, filters):
    weights, config = open_checkpoint(None if model == "demo" else model), PRESETS["tiny"]
    image = DraftHead.random(weights.architecture, whole=True).added_to(compiled(weights, config))
    prompts, options = ["ROMEO:", "KING:"], {"max_new": 5, "temperature": 0.9, "seed": 3, **filters}
    plain = load(image, backend="golden", draft=None).generate_batch(prompts, **options)
    with closing(Lockstep(config)) as device:
        runner = load(image, backend=device, draft="head")
        runner.factory.levels = lambda model, guesses: model.image.levels
        results = [
            runner.generate(prompts[0], **options),
            *runner.generate_batch(prompts, **options),
        ]
    assert [x.tokens for x in results] == [x.tokens for x in (plain[0], *plain)]


def test_lockstep_covers_a_head_s_taps_and_attention_in_trees(image, device):
    image = DraftHead.random(image.architecture, whole=True).added_to(image)
    plain = load(image, backend="golden", draft=None).generate("KING:", max_new=8)
    runner, oracle = load(image, backend=device, draft="head"), Oracle(plain, decoys=True)
    runner.factory.follow = lambda sequence: oracle
    result = runner.generate("KING:", max_new=8)
    assert result.tokens == plain.tokens and result.passes < 7 and result.decode[0].levels == 3


def test_lossy_acceptance_is_golden_s(image, device):
    runner = load(image, backend=device, draft="head")
    lossy, exact = (runner.generate("KING:", max_new=16, accept_within=x) for x in (3, 0))
    assert lossy.tokens != exact.tokens


def test_lockstep_sees_a_wrong_proposal_and_replays_it(image, device, monkeypatch):
    honest = execution.propose
    monkeypatch.setattr(execution, "propose", lambda *x: [y[::-1] for y in honest(*x)])
    with pytest.raises(MismatchError, match=r"PROPOSE\): for sequence 0") as caught:
        load(image, backend=device, draft="head").generate("KING:", max_new=2)
    replay = Replay.of(caught.value, device.golden)
    with pytest.raises(MismatchError, match="the RTL proposes"):
        replay.run()
    monkeypatch.undo()
    assert replay.run()


@pytest.mark.parametrize("whole", [False, True])
def test_the_estimate_of_a_level_is_within_a_tenth(image, whole):
    image = DraftHead.random(image.architecture, whole).added_to(image)
    tree = Workload(20, CONFIG.tokens)
    model = CycleModel(lowered(image, CONFIG))
    with PassBench(lowered(image, CONFIG)) as bench:
        plain, drafting = (bench.measure(replace(tree, levels=n)).cycles for n in (0, 3))
    estimated = model.cycles(replace(tree, levels=3)) - model.cycles(tree)
    assert estimated == pytest.approx(drafting - plain, rel=0.1)
