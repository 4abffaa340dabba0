"""An image file gives back all that was saved, or is refused."""

from dataclasses import fields, replace

import numpy as np
import pytest
from compiled import lowered, random_image
from hypothesis import assume, given
from hypothesis import strategies as st

from tercet.compiler.image_file import load_image, save_image
from tercet.model.architecture import rope_frequencies
from tercet.model.shapes import SHAPES
from tercet.spec.presets import PRESETS
from tercet.support.errors import InputError

SHAPE = replace(
    SHAPES["smollm2-135m"],
    **{"layers": 1, "hidden": 16, "ffn": 16, "heads": 2, "kv_heads": 1, "vocab": 8},
    **{"head_size": 8, "rope_frequencies": rope_frequencies(8, 10_000)},
)
REALS = st.floats(0, 1e6)


@pytest.fixture(scope="module")
def image():
    return random_image("small", SHAPE, PRESETS["tiny"], planes=1)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("images") / "model.tercet"


@given(
    name=st.text(),
    text=st.fixed_dictionaries(
        {
            "tokenizer_json": st.none() | st.text(),
            "chat_template": st.none() | st.text(),
            "special_tokens": st.lists(st.tuples(st.text(), st.text()), max_size=3).map(tuple),
            "stop_ids": st.lists(st.integers(0, 2**18), max_size=4).map(tuple),
        }
    ),
    numbers=st.fixed_dictionaries({"norm_eps": REALS, "rope_frequencies": st.tuples(*[REALS] * 4)}),
)
def test_what_is_saved_is_loaded(image, path, name, text, numbers):
    saved = replace(
        image,
        name=name,
        text=replace(image.text, **text),
        architecture=replace(image.architecture, **numbers),
    )
    save_image(saved, path)
    loaded = load_image(path)
    assert np.array_equal(lowered(loaded).link(), lowered(saved).link())
    for field in fields(saved):
        assert field.name in ("vectors", "embedding") or getattr(loaded, field.name) == getattr(
            saved, field.name
        )


@given(
    # The header is a small part of the file, so it gets draws of its own.
    start=st.integers(0, 60) | st.integers(0, 1 << 16),
    removed=st.integers(0, 8) | st.integers(0, 1 << 16),
    inserted=st.binary(max_size=8),
    overwrite=st.booleans(),
)
def test_any_splice_is_refused(image, path, start, removed, inserted, overwrite):
    save_image(image, path)
    whole = path.read_bytes()
    start %= len(whole) + 1
    spliced = whole[:start] + inserted + whole[start + (len(inserted) if overwrite else removed) :]
    # An earlier format's number is a valid header: the checksum covers only what follows it.
    assume(spliced[:8] + spliced[9:] != whole[:8] + whole[9:])
    path.write_bytes(spliced)
    with pytest.raises(InputError, match=path.name):
        load_image(path)
