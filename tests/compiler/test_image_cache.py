"""A model is compiled once for its weights and options, and again when either changes."""

from dataclasses import replace

import numpy as np
import pytest
from compiled import CONFIG, compiled, dense, float_matrix, lowered, with_layer
from families import FAMILIES

from tercet.compiler import pipeline
from tercet.model import provenance as origin

MODEL = FAMILIES["llama"].open()


@pytest.fixture
def made(monkeypatch, tmp_path):
    """Each model that is really compiled."""
    monkeypatch.setenv("TERCET_CACHE", str(tmp_path))
    monkeypatch.setattr(pipeline, "_LEAST_CACHED_WEIGHTS", 0)
    calls, real = [], pipeline._round
    monkeypatch.setattr(pipeline, "_round", lambda *x: calls.append(x) or real(*x))
    return calls


def test_the_second_time_finds_the_same_image_with_its_own_name_and_text(made):
    first = compiled(MODEL, CONFIG)
    renamed = replace(MODEL, name="other", text=replace(MODEL.text, chat_template="x"))
    second = compiled(renamed, CONFIG)
    assert len(made) == 1
    np.testing.assert_array_equal(lowered(first).link(), lowered(second).link())
    assert (second.name, second.text, second.matrices) == ("other", renamed.text, first.matrices)


def test_any_change_compiles_again(made):
    weights = dense(MODEL.layers[0].down).copy()
    weights[-1, -1] += 1
    compiled(MODEL, CONFIG)
    compiled(with_layer(MODEL, down=float_matrix(weights)), CONFIG)
    compiled(replace(MODEL, architecture=replace(MODEL.architecture, norm_eps=1.0)), CONFIG)
    compiled(MODEL, replace(CONFIG, table_group=3))
    compiled(MODEL, CONFIG, planes=3)
    compiled(MODEL, CONFIG, value_bits=4)
    assert len(made) == 5  # another core needs no other image


def test_the_weights_are_hashed_once_for_the_cache_and_the_origin(made, monkeypatch):
    hashed, model = [], FAMILIES["llama"].open()
    monkeypatch.setattr(origin, "_hash", lambda x: hashed.append(x) or "0")
    compiled(model, CONFIG)
    origin.provenance_of(model)
    assert hashed == [model]


def test_a_damaged_image_is_compiled_again(made, tmp_path):
    first = compiled(MODEL, CONFIG)
    [path] = tmp_path.rglob("*.tercet")
    path.write_bytes(path.read_bytes()[:-1])
    np.testing.assert_array_equal(lowered(compiled(MODEL, CONFIG)).link(), lowered(first).link())
    compiled(MODEL, CONFIG)
    assert len(made) == 2


def test_an_unusable_cache_is_no_obstacle(made, monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("TERCET_CACHE", str(tmp_path / "file"))
    assert compiled(MODEL, CONFIG).weights
