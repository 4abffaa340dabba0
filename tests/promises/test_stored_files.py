"""What users stored with a release opens whole in every later one, and gives the same bits.

Each format-N folder was written once, by the code that brought that format: format-1 by bf7d476.
The models are the fixtures of the same names, and `grouped` a random one. `granite-moe` skips
pages, in a context of 512. Never write a folder again; add one instead.
"""

import json
import tomllib
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest

from tercet.compiler import compile
from tercet.compiler.image_file import FORMAT_VERSION
from tercet.host import load, load_config

HERE = Path(__file__).parent
IMAGES = sorted(HERE.glob("format-*/*.tercet"))
CONFIGURATIONS = sorted(HERE.glob("format-*/*.toml"))


def label(path):
    return f"{path.parent.name}/{path.stem}"


def inputs_of(image):
    return json.loads(image.with_name("inputs.json").read_text())[image.stem]


def assert_stored_logits(runner, image):
    """The stored rows are the last ones. A block model gives no logits, so its samples stand in."""
    inputs = inputs_of(image)
    if "generated" in inputs:
        made = runner.generate(inputs["tokens"], max_new=10, temperature=0.8, seed=5, stop_ids=[])
        assert made.tokens == inputs["generated"]
    else:
        stored = np.load(image.with_suffix(".npy"))
        np.testing.assert_array_equal(runner.logits(inputs["tokens"])[-len(stored) :], stored)


def test_every_format_has_stored_images():
    versions = {int.from_bytes(image.read_bytes()[8:12], "little") for image in IMAGES}
    assert versions == {*range(1, FORMAT_VERSION + 1)}


@pytest.mark.parametrize("backend", ["golden", "rtl"])
@pytest.mark.parametrize("image", IMAGES, ids=label)
def test_a_stored_image_gives_its_logits(image, backend):
    # Most run on the configurations that they bring. One brings a core that takes minutes to build.
    presets = {"format-1/plain": "tiny", "format-3/gemma3": "ecpix5" if backend == "rtl" else None}
    config = presets.get(label(image))
    with load(image, backend=backend, config=config) as runner:
        assert_stored_logits(runner, image)


@pytest.mark.parametrize("image", [x for x in IMAGES if "chat" in inputs_of(x)], ids=label)
def test_a_stored_image_keeps_its_tokenizer_template_and_samples(image):
    chat = inputs_of(image)["chat"]
    with load(image, backend="golden") as runner:
        made = runner.generate(chat["messages"], max_new=8, temperature=0.8, seed=5)
    assert (made.prompt, made.tokens, made.text) == (chat["prompt"], chat["tokens"], chat["text"])


@pytest.mark.parametrize("image", [x for x in IMAGES if "levels" in inputs_of(x)], ids=label)
def test_a_stored_image_keeps_its_draft_head(image):
    inputs = inputs_of(image)
    with load(image, backend="golden", draft="head") as runner:
        made = runner.generate(inputs["tokens"], max_new=8, stop_ids=[])
    assert made.decode[0].levels == inputs["levels"]
    assert made.decode[0].nodes == runner.config.tokens


@pytest.mark.parametrize("file", CONFIGURATIONS, ids=label)
def test_a_stored_configuration_opens_whole_and_gives_the_same_logits(file):
    assert tomllib.loads(file.read_text()).items() <= asdict(load_config(file)).items()
    with load(image := file.with_name("llama3.tercet"), config=file, backend="golden") as runner:
        assert_stored_logits(runner, image)


@pytest.mark.parametrize("group", [1, 3, 5])
@pytest.mark.parametrize("port_bytes", [2, 16, 64])
@pytest.mark.parametrize("image", IMAGES, ids=label)
def test_a_stored_image_gives_its_logits_on_any_core_and_in_the_new_format(
    tmp_path, image, port_bytes, group
):
    compile(image, tmp_path / "new.tercet")
    changes = {"port_bytes": port_bytes, "table_group": group, "memory_rate": 1, "tile_rows": 48}
    config = load_config("kv260", changes | {"memory_bytes": 64 << 20})
    with load(tmp_path / "new.tercet", config=config, backend="golden") as runner:
        assert_stored_logits(runner, image)
