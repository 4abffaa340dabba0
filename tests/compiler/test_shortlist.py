"""A head in two stages: how near it is to the full one, and that only a node decides its own."""

from dataclasses import replace
from functools import cache, partial

import numpy as np
import pytest
from compiled import compiled, dense, float_matrix, golden_logits, ternary_matrix
from host_helpers import Oracle, demo
from weight_decoder import stored_matrices

from tercet.compiler.image import CacheFormat
from tercet.compiler.image_file import load_image, save_image
from tercet.compiler.rounding.calibration import round_calibrated
from tercet.golden.shortlist import shortlists
from tercet.host import InputError, load, load_config
from tercet.spec.config import BUCKETS

VOCAB = 3000
CONFIG = load_config("ecpix5", {"memory_bytes": 16 << 20})
TWO_STAGES = partial(compiled, head="shortlist")


@cache
def model():
    """The demo model, with new tokens that are blends of its own: several to a bucket."""
    plain, random = demo(), np.random.default_rng(0)
    own = dense(plain.head)
    first, second = own[random.integers(len(own), size=(2, VOCAB - len(own)))]
    head, table = (np.vstack([x, (first + second) / 2]) for x in (own, dense(plain.embedding)))
    shape = replace(plain.architecture, vocab=VOCAB, context=128, tied_head=False)
    return replace(
        plain, architecture=shape, head=float_matrix(head), embedding=float_matrix(table)
    )


@cache
def image(config=CONFIG):
    return TWO_STAGES(model(), config)


@cache
def full():
    return compiled(model(), CONFIG)


def generate(runner, max_new=6, **settings):
    return runner.generate("ROMEO:\nI", max_new=max_new, seed=3, keep_logits=True, **settings)


def test_a_shortlist_has_the_best_of_each_bucket_and_the_lowest_id_among_equals():
    coarse = np.full((2, 2 * BUCKETS + 2), -3.0)
    coarse[0, [BUCKETS + 1, 2 * BUCKETS + 1, BUCKETS + 7]] = -2, -2, 0
    coarse[1, [0, 2 * BUCKETS, BUCKETS + 5]] = 1, 1.5, -4
    expected = np.tile(np.arange(BUCKETS), (2, 1))
    expected[0, [1, 7]] += BUCKETS
    expected[1, 0] += 2 * BUCKETS
    np.testing.assert_array_equal(shortlists(coarse), expected)


def test_one_token_a_bucket_has_the_full_logit_and_the_rest_are_near():
    tokens = generate(load(full(), backend="golden"), 100, temperature=1).tokens
    staged, exact = golden_logits(image(), tokens), golden_logits(full(), tokens)
    same = np.pad(staged == exact, ((0, 0), (0, -VOCAB % BUCKETS)))
    assert same.reshape(len(tokens), -1, BUCKETS).any(axis=1).all()
    assert same.sum(axis=1).max() < BUCKETS + 10
    assert (staged.argmax(axis=1) == exact.argmax(axis=1)).mean() > 0.97
    assert np.std(staged - exact) < 0.2 * np.std(exact)


def test_the_full_rows_are_those_of_a_plain_image():
    staged, plain = (stored_matrices(x)[None, "head"] for x in (image(), full()))
    np.testing.assert_array_equal(staged, plain)
    assert image().weights == full().weights
    assert image().useful_bytes(1) < full().useful_bytes(1)


@pytest.mark.parametrize(
    "settings", [{}, {"temperature": 1}, {"top_k": 20, "top_p": 0.9, "repetition_penalty": 1.3}]
)
@pytest.mark.parametrize("backend", ["golden", "rtl"])
def test_a_tree_changes_neither_the_logits_nor_the_text(backend, settings):
    plain = generate(load(image(), backend="golden", draft=None), **settings)
    draft = Oracle(plain, right=2, decoys=True)
    with load(image(), backend=backend, config="ecpix5", draft=draft) as runner:
        made = generate(runner, **settings)
    assert made.tokens == plain.tokens
    assert len(draft.verdicts) < len(plain.tokens)
    np.testing.assert_array_equal(made.logits, plain.logits)


@pytest.mark.parametrize("backend", ["golden", pytest.param("rtl", marks=pytest.mark.long)])
def test_the_widest_core_gives_the_same_logits(backend):
    plain = generate(load(image(), backend="golden", draft=None), 3)
    with load(image(load_config("kv260")), backend=backend, draft=Oracle(plain)) as runner:
        np.testing.assert_array_equal(generate(runner, 3).logits, plain.logits)


@pytest.mark.parametrize("preset", ["ecpix5", "kv260"])
def test_a_draft_model_may_have_one_and_is_never_rejected_by_its_twin(preset):
    twin = image(load_config(preset, {"memory_bytes": 16 << 20}))
    made = generate(load(twin, backend="golden", draft=twin, draft_nodes=4), 12, temperature=1)
    assert made.passes == 3


def test_it_survives_a_file_and_shows_in_info(tercet, tmp_path):
    save_image(image(), tmp_path / "a.tercet")
    assert load_image(tmp_path / "a.tercet").matrices == image().matrices
    assert tercet("info", tmp_path / "a.tercet")[1]["head"] == "shortlist"
    assert tercet("info")[1]["head"] == "full"
    assert tercet("info", "--head", "shortlist")[1]["head"] == "shortlist"


def test_a_compiled_image_cannot_gain_one():
    with pytest.raises(InputError, match="compiled already, with --head full"):
        TWO_STAGES(full(), CONFIG)


def test_a_ternary_head_stays_whole(capsys):
    trits = np.random.default_rng(0).integers(-1, 2, model().head.shape)
    ternary = replace(model(), head=ternary_matrix(trits, np.ones((VOCAB, 1))))
    assert not TWO_STAGES(ternary, CONFIG).has_shortlist
    assert "stored whole" in capsys.readouterr().err


def test_a_mean_of_planes_counts_the_coarse_head_in_place_of_the_full_one():
    windows = [list(range(64))]
    made = replace(round_calibrated(model(), windows, 4, 1.2, CacheFormat(), True), config=CONFIG)
    assert made.mean_planes <= 1.2
    assert [made.matrices[None, x].planes for x in ("head", "basis", "coarse")] == [4, 3, 1]
