"""`tercet compile`, as a user calls it."""

import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from compiled import lowered
from families import FAMILIES
from safetensors.numpy import load_file, save_file

from tercet.cli.main import main
from tercet.compiler.image_file import load_image
from tercet.host import load_config
from tercet.model.shapes import SHAPES

LLAMA = FAMILIES["llama"].folder
TEXT = "My lord, the king is gone to the field.\nWhat news of him, and of the queen?\n" * 40
CALIBRATE = ("--calibrate", "text.txt")


@pytest.fixture
def tercet(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("text.txt").write_text(TEXT)

    def call(*arguments, status=0):
        returned = main([*map(str, arguments), "--json"])
        output = capsys.readouterr()
        assert returned == status, output.err
        return json.loads(output.out) | {"stderr": output.err}

    return call


def edit_tensors(change):
    shutil.copytree(LLAMA, "edited")
    tensors = {name: x.copy() for name, x in load_file("edited/model.safetensors").items()}
    change(tensors)
    save_file(tensors, "edited/model.safetensors")


def test_an_image_runs_as_its_checkpoint_does(tercet):
    flags = ("--planes", 3, "--config", "kv260")
    result = tercet("compile", LLAMA, "-o", "a.tercet", *flags)
    assert result["bytes"] == Path("a.tercet").stat().st_size
    assert result["mean_planes"] == 3
    matrices = load_image("a.tercet").matrices.values()
    scale_bits = 32 * sum(x.rows for x in matrices) / sum(x.rows * x.columns for x in matrices)
    assert result["bits_per_weight"] == pytest.approx(3 * 1.6 + scale_bits)

    run = ("run", "--backend", "golden", "--prompt", "My lord", "--max-new", 6)
    untimed = {"seconds": 0, "host_seconds": 0}
    assert tercet(*run, "a.tercet") | untimed == tercet(*run, LLAMA, *flags) | untimed


def test_a_calibrated_image_is_evaluated_against_its_checkpoint(tercet):
    tercet("compile", LLAMA, "-o", "plain.tercet", "--planes", 3)
    result = tercet("compile", LLAMA, "-o", "a.tercet", *CALIBRATE, "--mean-planes", 3)
    assert result["mean_planes"] <= 3
    plain, fitted = (
        tercet("eval", name, "--text", "text.txt", "--windows", 1)
        for name in ("plain.tercet", "a.tercet")
    )
    assert fitted["float_perplexity"] == plain["float_perplexity"]
    assert fitted["kl"] < plain["kl"] / 2


def test_a_model_without_a_tokenizer_calibrates_on_its_own_text(tercet):
    model, flags = FAMILIES["qwen2"].folder, ("--windows", 1, "--mean-planes", 3)
    for name, text in (("a.tercet", ("--calibrate", "self")), ("b.tercet", ())):
        assert 2.5 < tercet("compile", model, "-o", name, *text, *flags)["mean_planes"] <= 3
    assert Path("a.tercet").read_bytes() == Path("b.tercet").read_bytes()


def test_fast_prints_the_flags_that_it_stands_for_and_yields_to_those_given(tercet):
    fast = tercet("compile", LLAMA, "-o", "a.tercet", "--fast", "--windows", 1)
    [flags] = re.findall("--fast stands for (.*)", fast["stderr"])
    tercet("compile", LLAMA, "-o", "b.tercet", *flags.split(), "--windows", 1)
    assert Path("a.tercet").read_bytes() == Path("b.tercet").read_bytes()
    assert load_image("a.tercet").has_shortlist
    tercet("compile", LLAMA, "-o", "a.tercet", "--fast", "--head", "full", *CALIBRATE)
    assert not load_image("a.tercet").has_shortlist


def test_a_shape_becomes_an_image_and_an_export(tercet, monkeypatch):
    monkeypatch.setitem(SHAPES, "small", replace(SHAPES["smollm2-135m"], layers=1, vocab=600))
    flags = ("--shape", "small", "--head", "shortlist", "--planes", 2, "--key-bits", 4)
    tercet("compile", "-o", "a.tercet", *flags)
    image = load_image("a.tercet")
    assert (image.name, image.has_shortlist, image.cache.key_bits) == ("small", True, 4)
    assert (
        Path(tercet("export", *flags)["memory"]).read_bytes()
        == lowered(image, load_config()).link().tobytes()
    )
    assert tercet("run", "a.tercet", "--backend", "golden", "--tokens", 1, "--max-new", 1)["tokens"]


def test_marks_and_line_ends_do_not_change_the_image(tercet):
    Path("windows.txt").write_text(TEXT, encoding="utf-8-sig", newline="\r\n")
    for name in ("text", "windows"):
        tercet("compile", "-o", f"{name}.tercet", "--calibrate", f"{name}.txt", "--windows", 1)
    assert Path("text.tercet").read_bytes() == Path("windows.tercet").read_bytes()


def test_the_checkpoints_notices_are_shown(tercet):
    def untie(tensors):
        tensors["lm_head.weight"] = -tensors["model.embed_tokens.weight"]

    edit_tensors(untie)
    settings = Path("edited/config.json")
    settings.write_text(
        json.dumps(json.loads(settings.read_text()) | {"tie_word_embeddings": True})
    )
    assert "marked as tied" in tercet("compile", "edited", "-o", "a.tercet")["stderr"]


@pytest.mark.parametrize("flags", [(), CALIBRATE])
def test_a_bad_weight_leaves_the_old_image(tercet, flags):
    edit_tensors(lambda tensors: tensors["model.layers.0.mlp.down_proj.weight"].fill(np.nan))
    Path("a.tercet").write_text("old")
    assert "NaN" in tercet("compile", "edited", "-o", "a.tercet", *flags, status=2)["error"]
    assert Path("a.tercet").read_text() == "old"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("-o", "a.bin"), "End its name in .tercet"),
        (("-o", "missing/a.tercet"), "Cannot write"),
        ((LLAMA, "--shape", "bitnet-2b"), "Give one"),
        (("--shape", "bitnet-2b", "--fast"), "cannot be calibrated"),
        (("--calibrate", "self", "--windows", 10**6), "from 1 to 10,000"),
        (("--mean-planes", 1, "--head", "shortlist"), "a mean of at least"),
        (("--windows", 3), "Add --calibrate"),
        *(((*CALIBRATE, "--mean-planes", x), "from 1 to 5") for x in (0.5, 5.1, "nan", "x")),
        (("--calibrate", "missing.txt"), "Cannot read missing.txt"),
        (("--calibrate", "empty.txt"), "has 0 tokens"),
        ((FAMILIES["qwen2"].folder, *CALIBRATE), "no tokenizer"),
        ((LLAMA, "--config", "tiny"), "does not fit"),
    ],
)
def test_refusals(tercet, arguments, message):
    Path("empty.txt").touch()
    assert message in tercet("compile", "-o", "a.tercet", *arguments, status=2)["error"]
    assert sorted(x.name for x in Path().iterdir()) == ["empty.txt", "text.txt"]
