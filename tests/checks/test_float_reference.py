"""`eval IMAGE` compares an image with the checkpoint that it came from, or says why it cannot."""

import os
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from families import FAMILIES

from tercet.cli.main import main
from tercet.compiler.image_file import load_image, save_image
from tercet.model import provenance
from tercet.model.checkpoint import open_checkpoint
from tercet.model.provenance import fingerprint
from tercet.support import manifest

DEMO = Path(__file__).parents[2] / "model" / "demo"
BUNDLED = "the bundled demo model"


def retrain(folder):
    """Swap two runs of numbers in the first tensor."""
    data = (folder / "model.safetensors").read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    head, a, b = data[:start], data[start : start + 128], data[start + 128 : start + 256]
    (folder / "model.safetensors").write_bytes(head + b + a + data[start + 256 :])


@pytest.fixture
def mine(on_tiny, tmp_path):
    """The user's own checkpoint, in a folder called demo, and its image."""
    retrain(shutil.copytree(DEMO, tmp_path / "demo"))
    (tmp_path / "text.txt").write_text("To be, or not to be, that is the question.\n" * 20)
    on_tiny("compile", "demo", "-o", "mine.tercet")
    return tmp_path / "demo"


@pytest.fixture
def evaluate(tmp_path, on_tiny):
    def run(*arguments, status=0):
        short = ("--text", tmp_path / "text.txt", "--windows", 1, "--set", "max_context=16")
        return on_tiny("eval", *arguments, *short, status=status)

    return run


def printed(capsys, *arguments):
    short = ["--text", "text.txt", "--windows", "1", "--set", "max_context=16"]
    assert main(["eval", *arguments, *short]) == 0
    return capsys.readouterr()


def test_a_folder_called_demo_is_not_the_bundled_model(mine, on_tiny, evaluate, monkeypatch):
    on_tiny("compile", "-o", "bundled.tercet")
    own, bundled = evaluate("demo"), evaluate()
    assert (own["reference"], bundled["reference"]) == (str(mine), BUNDLED)
    assert own["reference_verified"] and evaluate("bundled.tercet") == bundled
    monkeypatch.chdir(mine)
    assert evaluate("../mine.tercet") == own


def test_changed_weights_are_refused_unless_they_are_asked_for(mine, evaluate, capsys):
    retrain(mine)
    assert f"{mine} has changed since" in evaluate("mine.tercet", status=2)["error"]
    assert evaluate("mine.tercet", "--reference", "demo")["reference_verified"] is False
    out, err = printed(capsys, "mine.tercet", "--reference", "demo")
    assert "not known to have the same weights" in out and "weights of demo differ" in err


def test_a_checkpoint_that_has_moved_can_be_named(mine, evaluate, capsys):
    before, moved = evaluate("mine.tercet"), mine.rename(mine.with_name("moved"))
    lost = evaluate("mine.tercet")
    assert (lost["reference"], lost["ratio"]) == (None, None)
    assert "--reference" in printed(capsys, "mine.tercet").err
    assert evaluate("mine.tercet", "--reference", "moved") == before | {"reference": str(moved)}
    assert f"reference         {moved}\n" in printed(capsys, "mine.tercet", "--reference=moved").out


def test_a_checkpoint_that_moved_with_its_image_is_found_if_it_is_the_same(mine, evaluate):
    Path("new").mkdir()
    image, moved = (Path(name).rename(Path("new", name)) for name in ("mine.tercet", "demo"))
    assert evaluate(image)["reference"] == str(moved.absolute())
    retrain(moved)
    assert evaluate(image)["reference"] is None


def test_an_image_without_a_fingerprint_says_so(mine, evaluate, capsys):
    save_image(replace(load_image("mine.tercet"), origin=None), "old.tercet")
    assert evaluate("old.tercet")["ratio"] is None
    assert 'the bundled model or the folder "demo"' in printed(capsys, "old.tercet").err
    named = evaluate("old.tercet", "--reference", "demo")
    assert named == evaluate("mine.tercet") | {"reference_verified": False}
    shutil.rmtree(mine)
    out, err = printed(capsys, "old.tercet")
    assert BUNDLED in out and "no fingerprint" in err


def test_every_tensor_counts_in_the_fingerprint():
    model = FAMILIES["qwen2"].open()
    layer, others = model.layers[0], model.layers[1:]
    doubled = replace(layer.up, rows=lambda start, stop: 2 * layer.up.rows(start, stop))
    changes = [{"up": doubled}, {"k_bias": layer.k_bias + 1}, {"ffn_norm": layer.ffn_norm + 1}]
    models = [replace(model, layers=(replace(layer, **change), *others)) for change in changes]
    models += [model, replace(model, final_norm=-model.final_norm), replace(model, head=doubled)]
    assert len({fingerprint(x) for x in models}) == len(models)


def test_the_fingerprint_that_stored_images_hold_stays():
    assert fingerprint(FAMILIES["demo"].open())[:16] == "ef11a13d5af71084"


def test_a_fingerprint_is_remembered_until_a_file_changes(tmp_path, monkeypatch):
    monkeypatch.setattr(provenance, "_BYTES_WORTH_REMEMBERING", 0)
    monkeypatch.setattr(manifest, "_SETTLED_NS", -1)
    folder, hashed, honest = (
        shutil.copytree(FAMILIES["llama"].folder, tmp_path / "m"),
        [],
        provenance._hash,
    )
    monkeypatch.setattr(provenance, "_hash", lambda model: hashed.append(model) or honest(model))
    first, again = (fingerprint(open_checkpoint(folder)) for _ in range(2))
    assert first == again and len(hashed) == 1

    weights = folder / "model.safetensors"
    before, data = weights.stat(), bytearray(weights.read_bytes())
    data[-2] ^= 1
    while weights.stat().st_ctime_ns == before.st_ctime_ns:
        weights.write_bytes(data)
    os.utime(weights, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert fingerprint(open_checkpoint(folder)) != first
