"""A cut or corrupted file gives a clean refusal or a valid model, and nothing else."""

import json
import random
from contextlib import suppress

import numpy as np
import pytest
from damage import ODD_VALUES, after, assert_refused, copy_of, slots
from families import FAMILIES

from tercet.model.checkpoint import check_weights, open_checkpoint
from tercet.model.checkpoint.gguf.container import read_gguf
from tercet.model.text.tokenizer import Tokenizer
from tercet.support.errors import InputError

pytestmark = pytest.mark.filterwarnings("error")

WEIGHTS = [
    ("llama-linear", "model.safetensors"),
    ("falcon3", "model.safetensors"),
    ("falcon-e-latent", "model.safetensors"),
    ("trilm", "model.safetensors"),
    *((name, "model.gguf") for name in FAMILIES if name.startswith("gguf")),
]
SETTINGS = [
    ("bitnet", "config.json"),
    ("qwen2", "config.json"),
    ("llama3", "config.json"),
    ("llama3", "generation_config.json"),
    ("llama3", "model.safetensors.index.json"),
    ("llama3", "tokenizer.json"),
    ("llama", "tokenizer_config.json"),
]
RENDERED = set()


def assert_valid_or_refused(folder):
    try:
        model = open_checkpoint(folder)
        check_weights(model)
    except InputError:
        return
    architecture = model.architecture
    assert np.isfinite(architecture.rope_frequencies).all()
    assert all(0 <= token < architecture.vocab for token in model.text.stop_ids)
    for role, matrix in model.layers[0].projections.items():
        weights = matrix.rows(0, matrix.shape[0])
        assert weights.shape == architecture.blocks[0].projections[role]
        assert np.isfinite(weights).all()
        if matrix.ternary and matrix.signs is None:  # with signs, the trits are in another basis
            assert np.array_equal(matrix.ternary().trits, np.sign(weights))
    with suppress(InputError):
        tokenizer = Tokenizer(model.text)
        tokenizer.decode(tokenizer.encode("the 243 cafés"))
        # Each rendering starts a process, so one for each template is enough.
        if model.text.chat_template not in RENDERED:
            RENDERED.add(model.text.chat_template)
            tokenizer.chat([{"role": "user", "content": "the rate"}])


def regions(path):
    """Byte ranges to damage equally often, so that the few bytes of structure get their share."""
    size = path.stat().st_size
    if path.suffix == ".safetensors":
        data = 8 + int.from_bytes(path.read_bytes()[:8], "little")
        return [(0, data), (data, size)]
    data = min(tensor.offset for tensor in read_gguf(path)[1].values())
    settings = read_gguf(path)[0].values
    table = path.read_bytes().rindex(b"token_embd.weight", 0, data)  # a setting may name it too
    vocabulary = after(
        path, "tokenizer.ggml.model" if "tokenizer.ggml.model" in settings else [*settings][-1]
    )
    return [(0, vocabulary), (vocabulary, table), (table, data), (data, size)]


@pytest.mark.parametrize(("family", "name"), WEIGHTS)
def test_cut_weights_are_refused(tmp_path, family, name):
    path = copy_of(family, tmp_path) / name
    data, chance = path.read_bytes(), random.Random(family)
    cuts = [chance.randrange(*region) for region in regions(path) for _ in range(8)]
    for length in [0, 4, 8, len(data) - 1, *cuts]:
        path.write_bytes(data[:length])
        assert_refused(path.parent, "damaged or incomplete")


@pytest.mark.parametrize(("family", "name"), WEIGHTS)
def test_corrupt_weights(tmp_path, family, name):
    path = copy_of(family, tmp_path) / name
    data, chance = path.read_bytes(), random.Random(family)
    for region in regions(path) * 12:
        damaged = bytearray(data)
        offset, length = chance.randrange(*region), chance.choice([1, 1, 2, 8])
        damaged[offset : offset + length] = chance.choice(
            [chance.randbytes(length), bytes(length), b"\xff" * length, b"1" * length]
        )
        path.write_bytes(damaged)
        assert_valid_or_refused(path.parent)


@pytest.mark.parametrize(("family", "name"), SETTINGS)
def test_odd_settings(tmp_path, family, name):
    path = copy_of(family, tmp_path) / name
    text, chance = path.read_text(encoding="utf-8"), random.Random(family + name)
    for _ in range(40):
        settings = json.loads(text)
        container, key = chance.choice(list(slots(settings)))
        container[key] = chance.choice(ODD_VALUES)
        path.write_text(json.dumps(settings))
        assert_valid_or_refused(path.parent)

    path.write_text(text[: len(text) // 2], encoding="utf-8")
    assert_refused(path.parent, f"{name} is not valid JSON")
