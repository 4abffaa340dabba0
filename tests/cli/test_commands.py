"""`run`, `eval`, `info` and `bench --prompts`, as a user calls them."""

import json
import math
import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from compiled import lowered, random_image
from host_helpers import PROMPT, TEMPLATE, Spy, demo, golden, image, image_with

from tercet.cli.commands import doctor
from tercet.cli.main import main
from tercet.compiler.image_file import save_image
from tercet.host import loading
from tercet.model.checkpoint import read_architecture
from tercet.model.forward import FloatModel
from tercet.model.provenance import provenance_of
from tercet.spec.presets import PRESETS
from tercet.support.errors import InputError, TercetError

RUN = ("run", "--backend", "golden", "--max-new", "8")
PROMPT_LINES = [
    {"category": "$verse$", "prompt": PROMPT},
    {"category": "$verse$", "prompt": PROMPT},
    {"category": 7, "turns": ["KING\u2028", "ignored"]},
    {"prompt": "word " * 600},
]


@pytest.fixture
def tercet(capsys):
    def call(*arguments, status=0):
        returned = main([*map(str, arguments), "--json"])
        output = capsys.readouterr()
        assert returned == status, output.err
        return json.loads(output.out)

    return call


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_image(replace(image(), origin=provenance_of(demo())), "demo.tercet")
    (tmp_path / "cut.tercet").write_bytes((tmp_path / "demo.tercet").read_bytes()[:-9])
    (tmp_path / "text.txt").write_text((PROMPT + ".\n\n") * 90)
    (tmp_path / "chat.jinja").write_text(TEMPLATE)
    (tmp_path / "prompts.jsonl").write_text("\n".join(map(json.dumps, PROMPT_LINES)))
    (tmp_path / "bad.jsonl").write_text('{"prompt": "a"}\n\n{"question": "b"}\n')
    return tmp_path


def test_run_saves_the_logits_of_its_tokens(tercet, files):
    result = tercet(*RUN, "--prompt", PROMPT, "--logits", "rows", "--draft", "none")
    expected = golden().generate(PROMPT, max_new=8, keep_logits=True)
    assert (result["tokens"], result["text"]) == (expected.tokens, expected.text)
    assert (result["stop"], result["passes"]) == ("length", 7)
    assert "decode_cycles" not in result
    np.testing.assert_array_equal(np.load("rows"), expected.logits, strict=True)


def test_run_prints_only_text_on_standard_output(capsys):
    assert main([*RUN, "--prompt", PROMPT]) == 0
    assert capsys.readouterr().out == PROMPT + golden().generate(PROMPT, max_new=8).text + "\n"


def test_run_turns_a_devices_cycles_into_speed(tercet, monkeypatch, capsys):
    class Counting(Spy):
        def run(self, request, meanwhile=None):
            return replace(super().run(request, meanwhile), counters={"cycles": 100_000})

    monkeypatch.setattr(loading, "open_device", lambda backend, config, *_: Counting(config))
    arguments = "run --config tiny --tokens 1,2,3,4,5 --max-new 3 --draft none".split()
    result = tercet(*arguments)
    assert (result["prefill_cycles"], result["decode_cycles"]) == (300_000, 200_000)
    assert (result["cycles_per_token"], result["tokens_per_second"]) == (100_000, 250)
    useful = image().useful_bytes(6) + image().useful_bytes(7)
    assert result["utilisation"] == pytest.approx(useful / (200_000 * 3.6))
    assert main(arguments) == 0
    assert "(simulated): 100,000 cycles a token, 250.0 tok/s at 25 MHz" in capsys.readouterr().err


def test_run_passes_its_flags_on(tercet, files):
    save_image(image_with(chat_template=TEMPLATE), "chat.tercet")
    flags = ("--temperature", 1.5, "--top-k", 9, "--top-p", 0.9, "--min-p", 0.1, "--seed", 5)
    result = tercet(*RUN, "chat.tercet", "--chat", "--prompt", "Hail", *flags)
    settings = {"temperature": 1.5, "top_k": 9, "top_p": 0.9, "min_p": 0.1, "seed": 5}
    expected = golden().generate("USER:\nHail\n\nKING:", max_new=8, **settings)
    assert result["tokens"] == expected.tokens


def test_an_image_brings_its_configuration(tercet, files):
    drafted = (*RUN, "demo.tercet", "--tokens", "1, 2,3", "--draft", "demo.tercet")
    assert tercet(*drafted, "--draft-nodes", 8)["passes"] == 1
    assert tercet(*drafted, "--set", "tokens=4")["passes"] == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run", "There is no prompt"),
        ("run --prompt=", "prompt is empty"),
        ("run --tokens=", "prompt is empty"),
        ("run --tokens 1,x", "not a list of ids"),
        ("run --tokens 1,,3", "entry 2 is empty"),
        ("run --tokens 1 --chat-template chat.jinja", "Leave out --chat-template"),
        ("run --tokens 1,512", "Token id 512 is out of range. Use 0 to 511"),
        ("run --tokens=-1", "Token id -1 is out of range"),
        ("run --tokens 1 --prompt a", "not allowed with"),
        ("run --tokens 1,2,3 --set max_context=2", "3 tokens, beyond the context of 2"),
        ("run --prompt " + "x" * 600, "beyond the context of 512. Shorten it."),
        ("run --tokens 1 --chat", "Leave out --chat"),
        ("run --prompt a --chat", "no chat template"),
        ("run --prompt a --max-new -1", "0 or more"),
        ("run --prompt a --temperature -1", "temperature is -1"),
        ("run --prompt a --temperature nan", "temperature is nan"),
        ("run --prompt a --top-k 65", "max_top_k of 64"),
        ("run --prompt a --top-p 0", "top-p is 0"),
        ("run --prompt a --min-p 1.5", "min-p is 1.5"),
        ("run --prompt a --seed -1", "from 0 to 4294967295"),
        ("run --prompt a --planes 6", "from 1 to 5"),
        ("run --prompt a --draft lokup", "Did you mean lookup"),
        ("run --prompt a --draft-nodes 5", "from 1 to 4 tokens a pass"),
        ("run --prompt a --config ecpix", "Did you mean ecpix5"),
        ("run --prompt a --set token=2", "Did you mean tokens"),
        ("run --prompt a --set vector_lanes=8", "vector_lanes is 8"),
        ("run --prompt a --set max_ffn=256", "FFN size is 512, beyond max_ffn"),
        ("run --prompt a --set memory_bytes=500000", "beyond memory_bytes"),
        ("run --prompt a --backend board", "--port"),
        ("run --prompt a --port COM1", "--backend board"),
        ("run --prompt a --logits missing/rows.npy", "Cannot write missing/rows.npy"),
        ("run --prompt a --logits .", "not a regular file"),
        ("run --prompt a --logits rows.npy missing", "missing does not exist"),
        ("run --prompt a missing.tercet", "cannot read missing.tercet"),
        ("run --prompt a cut.tercet", "cut short"),
        ("eval --text missing.txt", "Cannot read missing.txt"),
        ("eval --text text.txt --windows 9", "Ask for at most"),
        ("eval --text text.txt --windows 0", "1 or more"),
        ("fuzz --case seed=1,seed=2", "seed twice"),
        ("fuzz --case seed=1,,nodes=2", "no part of a case"),
        ("fuzz --case seed=" + "9" * 5000, "no part of a case"),
        ("info cut.tercet", "cut short"),
        ("bench --prompts text.txt", "line 1 is not valid JSON"),
        ("bench --prompts bad.jsonl", 'line 3 has no "prompt"'),
        ("bench --prompts prompts.jsonl --plot a.txt", ".png"),
        ("bench --prompts prompts.jsonl --max-new 1", "Raise --max-new"),
        ("rn", "invalid choice"),
    ],
    ids=lambda value: value[:40],
)
def test_bad_input_exits_2_and_leaves_nothing(tercet, files, arguments, message):
    before = set(files.iterdir())
    assert message in tercet(*arguments.split(), status=2)["error"]
    assert set(files.iterdir()) == before


def test_an_unsupported_architecture_exits_2(tercet, tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "mamba"}')
    assert "mamba" in tercet("run", tmp_path, "--prompt", "a", status=2)["error"]


@pytest.mark.parametrize(
    ("error", "status"), [(TercetError("broke"), 1), (KeyboardInterrupt(), 130)]
)
def test_a_failure_still_prints_one_object(tercet, monkeypatch, error, status):
    def fail(args):
        print("stray")
        raise error

    monkeypatch.setattr(doctor, "run", fail)
    assert tercet("doctor", status=status) == {"error": str(error) or "interrupted"}


def test_a_result_can_be_a_failure(tercet, monkeypatch):
    monkeypatch.setattr(doctor, "run", lambda args: {"match": False})
    monkeypatch.setattr(doctor, "succeeded", lambda result: result["match"], raising=False)
    assert tercet("doctor", status=1) == {"match": False}


def test_a_closed_pipe_ends_the_run_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "tercet.cli", *RUN, "--prompt", PROMPT]
    process = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, text=True)
    os.close(writer)
    assert process.returncode == 141
    assert "Error" not in process.stderr


def test_help_imports_nothing_slow():
    command = [sys.executable, "-X", "importtime", "-m", "tercet.cli", "--help"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "generate text" in process.stdout
    imported = {line.split("|")[-1].strip() for line in process.stderr.splitlines()}
    assert not imported & {"amaranth", "matplotlib", "tokenizers", "huggingface_hub"}


def test_eval_scores_511_predictions_a_window(tercet, files):
    result = tercet("eval", "--text", "text.txt", "--windows", 1)
    tokens = golden().tokenizer.encode((files / "text.txt").read_text())[:512]
    ours, theirs = (
        np.exp(x.logits(tokens[:-1]), dtype=float) for x in (golden(), FloatModel(demo()))
    )
    ours, theirs = (x / x.sum(axis=1, keepdims=True) for x in (ours, theirs))
    for key, chances in (("perplexity", ours), ("float_perplexity", theirs)):
        losses = [-math.log(row[token]) for row, token in zip(chances, tokens[1:], strict=True)]
        assert result[key] == pytest.approx(math.exp(sum(losses) / 511))
    assert result["kl"] == pytest.approx((theirs * np.log(theirs / ours)).sum() / 511)
    assert result["top1"] == np.mean(ours.argmax(axis=1) == theirs.argmax(axis=1))
    assert tercet("eval", "demo.tercet", "--text", "text.txt", "--windows", 1) == result


def test_info_knows_the_image_before_it_is_compiled(tercet, files, capsys):
    result = tercet("info", "--config", "tiny")
    assert result["bytes"] == lowered(image()).size
    assert {(x["role"] == "head", x["planes"]) for x in result["matrices"]} == {(0, 1), (1, 4)}
    assert all(preset["fits"] for preset in result["presets"].values())
    assert "max_ffn" in tercet("info", "--set", "max_ffn=256")["reason"]
    assert "memory_bytes" in tercet("info", "--set", "memory_bytes=99999")["reason"]
    presets = tercet("info", "demo.tercet")["presets"]
    assert [name for name, preset in presets.items() if preset["fits"]] == list(PRESETS)

    assert main(["info", "demo.tercet"]) == 0
    assert re.search("kv260 +yes", capsys.readouterr().out)
    assert main(["info", "demo.tercet", "--toml"]) == 0
    (files / "core.toml").write_text(capsys.readouterr().out)
    assert tercet("info", "--config", "core.toml")["config"]["tokens"] == 8


def test_info_needs_no_weights(tercet, tmp_path):
    for path in (Path(__file__).parents[2] / "model" / "demo").glob("*.json"):
        shutil.copy(path, tmp_path)
    for source in (tmp_path, tmp_path / "config.json"):
        assert tercet("info", source) | {"name": "demo"} == tercet("info")


def test_a_model_beyond_any_memory_has_a_size(tercet, tmp_path):
    large = {"hidden_size": 3072, "intermediate_size": 8192, "num_hidden_layers": 64}
    large |= {"model_type": "llama", "num_attention_heads": 24, "vocab_size": 32000}
    (tmp_path / "config.json").write_text(json.dumps(large))
    result = tercet("info", tmp_path, "--config", "kv260")
    assert result["bytes"] > 2**32 and "memory_bytes" in result["reason"]
    with pytest.raises(InputError, match="No configuration holds it: memory_bytes"):
        lowered(random_image("large", read_architecture(tmp_path), PRESETS["kv260"])).check_fit()


def test_a_template_file_replaces_the_models(tercet, files):
    template, prompt = ("--chat-template", "chat.jinja"), ("--prompt", "Hail")
    expected = golden().generate("USER:\nHail\n\nKING:", max_new=8).tokens
    assert tercet(*RUN, *prompt, *template)["tokens"] == expected
    assert tercet(*RUN, "demo.tercet", *prompt, *template, "--chat")["tokens"] == expected
    assert tercet("info", *template)["chat_template"]
    tercet("compile", *template, "-o", "chat.tercet")
    assert tercet(*RUN, "chat.tercet", *prompt, "--chat")["tokens"] == expected


@pytest.mark.parametrize(
    ("given", "meant"), [("eos", "stop_ids"), ("max_tokens", "max_new"), ("topk", "top_k")]
)
def test_generate_points_to_the_option_that_was_meant(given, meant):
    with pytest.raises(TypeError, match=f"Did you mean {meant}"):
        golden().generate(PROMPT, **{given: 1})


def test_bench_scores_each_category(tercet, files):
    bench = ("bench", "--prompts", "prompts.jsonl", "--costs", "estimated", "--max-new", 12)
    result = tercet(*bench, "--plot", "plot.svg")
    assert {k: x["prompts"] for k, x in result["categories"].items()} == {
        "$verse$": 2,
        "7": 1,
        "other": 1,
    }
    assert result["tokens_per_pass"] == 44 / result["passes"]
    verse = result["categories"]["$verse$"]
    assert 1 < verse["speedup"] < verse["tokens_per_pass"]
    assert "$verse$ (2)" in (files / "plot.svg").read_text()

    plain = tercet(*bench, "--draft", "none")
    assert (plain["tokens_per_pass"], plain["speedup"]) == (1, 1)
    # A model is always right about itself, but its drafts cost as much as decoding does.
    own = tercet(*bench, "demo.tercet", "--draft", "demo.tercet", "--draft-nodes", 4)
    assert own["tokens_per_pass"] == 11 / 3
    assert own["speedup"] < 1
