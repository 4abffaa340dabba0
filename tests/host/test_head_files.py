"""A draft head in a file of its own."""

import json
from dataclasses import replace

import numpy as np
import pytest
from compiled import compiled
from families import FAMILIES
from host_helpers import PROMPT, WIDE, demo, golden, headed_image
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from tercet.compiler import compile
from tercet.compiler.draft_head import pipeline as course
from tercet.compiler.image_file import load_image
from tercet.host import InputError


@pytest.fixture(scope="module")
def head(tmp_path_factory):
    folder = tmp_path_factory.mktemp("head")
    compile(None, folder / "a.tercet", draft_head=True, draft_head_file=folder / "demo.head")
    return folder / "demo.head"


def passes(image):
    return golden("head", image).generate(PROMPT, max_new=40).passes


def test_it_fits_any_image_of_its_checkpoint(head, tmp_path):
    compile(None, tmp_path / "plain.tercet")
    compile(tmp_path / "plain.tercet", tmp_path / "headed.tercet", draft_head_file=str(head))
    assert passes(load_image(tmp_path / "headed.tercet")) == passes(headed_image())
    assert passes(compiled(demo(), WIDE, planes=2, value_bits=4, draft_head_file=head)) < 25


def test_an_image_gives_its_head_back(head, tmp_path):
    again = tmp_path / "again.head"
    compile(
        head.with_name("a.tercet"), tmp_path / "b.tercet", draft_head=True, draft_head_file=again
    )
    assert again.read_bytes() == head.read_bytes()


def test_another_checkpoint_refuses_it(head):
    for other in (replace(demo(), final_norm=demo().final_norm * 2), FAMILIES["llama"].open()):
        with pytest.raises(InputError, match="made for another checkpoint"):
            compiled(other, WIDE, draft_head_file=head)


def test_no_file_is_replaced(head, tmp_path):
    before = head.read_bytes()
    with pytest.raises(InputError, match="exists already"):
        compile(
            None, tmp_path / "a.tercet", draft_head=True, draft_tokens=300, draft_head_file=head
        )
    with pytest.raises(InputError, match="both the image and the draft head"):
        compile(None, same := tmp_path / "a.tercet", draft_head=True, draft_head_file=same)
    assert head.read_bytes() == before and not [*tmp_path.iterdir()]


@pytest.mark.parametrize(
    "change, cause",
    [
        (lambda x: x.pop("gate"), "lacks 'gate'"),
        (lambda x: x.pop("state_gains"), "lacks 'state_gains'"),
        (lambda x: x["up"].fill(255), "'up' is damaged"),
        (lambda x: x["down.scales"].fill(np.nan), "not finite"),
        (lambda x: x["tokens"].fill(512), "do not fit the vocabulary"),
        (lambda x: x["levels"].fill(5), "too few levels or too many"),
        (lambda x: x.update(state_gains=x["state_gains"][1:]), "norms do not fit"),
    ],
)
def test_a_damaged_one_is_refused_by_its_cause(head, tmp_path, change, cause):
    change(tensors := load_file(head))
    with safe_open(head, "numpy") as file:
        save_file(tensors, tmp_path / "x.head", file.metadata())
    with pytest.raises(InputError, match=cause):
        compiled(demo(), WIDE, draft_head_file=tmp_path / "x.head")


def test_other_files_are_refused(head, tmp_path):
    (tmp_path / "short").write_bytes(head.read_bytes()[:-9])
    (tmp_path / "empty").touch()
    others = head.with_name("a.tercet"), FAMILIES["llama"].folder / "model.safetensors"
    for path in (*tmp_path.iterdir(), *others):
        with pytest.raises(InputError, match="not a whole draft head"):
            compiled(demo(), WIDE, draft_head_file=path)
    for path in (tmp_path / "missing", tmp_path):
        with pytest.raises(InputError, match="Cannot read"):
            compiled(demo(), WIDE, draft_head_file=path)


def test_a_user_s_prompts_reach_the_training(tmp_path, monkeypatch):
    (path := tmp_path / "own.jsonl").write_text(json.dumps({"prompt": "Who goes there?"}))

    def stop(writer, vocab, director, *rest):
        raise LookupError(golden().tokenizer.decode(director.prompts[0]))

    monkeypatch.setattr(course, "write_dataset", stop)
    with pytest.raises(LookupError, match="Who goes there"):
        compiled(demo(), WIDE, draft_head=True, draft_prompts=path)
    with pytest.raises(InputError, match="--draft-prompts needs a draft head"):
        compiled(demo(), WIDE, draft_prompts=path)
