import numpy as np
import pytest

from tercet.host import InputError, load, load_config
from tercet.host.scheduling.loaded_model import LoadedModel
from tercet.host.scoring import score_continuations

QUESTION = list(range(20, 40))


@pytest.fixture(scope="module")
def runner():
    with load(backend="golden", config=load_config("tiny", {"max_context": 32})) as runner:
        yield runner


def scores(runner, pairs):
    return [score for _, score in sorted(score_continuations(runner, pairs))]


def plainly(runner, context, continuation):
    logits = runner.logits((context + continuation)[:-1][-32:])[-len(continuation) :]
    chances = np.exp(logits.astype(float))
    chances /= chances.sum(axis=1, keepdims=True)
    total = np.log(chances[np.arange(len(continuation)), continuation]).sum()
    return pytest.approx(total, abs=1e-9), logits.argmax(axis=1).tolist() == continuation


def test_a_score_is_that_of_the_whole_text_run_alone(runner):
    greedy = runner.generate(QUESTION, max_new=3).tokens
    pairs = [
        (QUESTION, greedy),
        ([5], [6, 7]),
        (QUESTION, [*greedy[:2], 9]),
        (QUESTION + greedy[:2], greedy[2:]),
        (QUESTION, [8]),
        (QUESTION * 3, [1, 2]),
        ([5], list(range(32))),
        (QUESTION, greedy),
    ]
    found = scores(runner, [*pairs, (QUESTION, [])])
    assert found == [*(plainly(runner, *pair) for pair in pairs), (0, True)]
    assert [index for index, score in enumerate(found) if score.greedy] == [0, 3, 7, 8]


@pytest.mark.parametrize(("length", "nodes"), [(1, 20), (3, 22 + 3 * 3)])
def test_a_question_runs_once_for_all_its_answers(runner, monkeypatch, length, nodes):
    ran, run = [], LoadedModel.run
    monkeypatch.setattr(LoadedModel, "run", lambda *x, **y: ran.extend(x[1]) or run(*x, **y))
    questions = [[first + length, *QUESTION[1:]] for first in (100, 200)]
    scores(runner, [(x, [answer] * length) for answer in range(4) for x in questions])
    assert len(ran) == 2 * nodes


@pytest.mark.parametrize("pair", [([], [1]), ([1], [1] * 33)])
def test_what_cannot_be_scored_is_refused(runner, pair):
    with pytest.raises(InputError, match="cannot be scored"):
        scores(runner, [pair])
