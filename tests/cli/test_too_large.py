"""A model that exceeds a core is told the settings that hold it, and whether they fit the chip."""

import json
import re
from dataclasses import replace

import pytest
from compiled import compiled
from families import FAMILIES

from tercet.model.random import random_model
from tercet.spec.config import TooLargeError
from tercet.spec.presets import PRESETS

SHAPE = {"model_type": "llama", "hidden_size": 512, "num_attention_heads": 8, "vocab_size": 999}


def flags_in(message):
    return re.search(r"add (--set .*?)\.( |$)", message)[1].split()


def test_the_settings_of_one_message_are_enough(tercet):
    run = "run", FAMILIES["falcon3"].source, "--tokens", 1, "--max-new", 1, "--backend", "golden"
    small = "--set", "max_hidden=128", "--set", "max_ffn=16", "--set", "memory_bytes=4096"
    status, result = tercet(*run, *small)
    assert status == 2 and result["error"].endswith("By estimate, that still fits ecpix5.")
    flags = flags_in(result["error"])
    assert flags[1::2] == ["max_hidden=512", "max_ffn=96", "max_head_size=256", "memory_bytes=1MiB"]
    assert tercet(*run, *small, *flags)[0] == 0


@pytest.mark.parametrize(
    ("preset", "changes", "ending"),
    [
        ("ecpix5", {"intermediate_size": 4864}, r"max_ffn=4864\. By estimate, .* fits ecpix5"),
        ("kv260", {"intermediate_size": 11008}, r"max_ffn=11008\. That would not fit .* URAMs.*"),
        ("ulx3s", {"vocab_size": 32000}, r"memory_bytes=\d+MiB\. That would not fit .* DRAM.*"),
        ("tiny", {"num_hidden_layers": 1}, "--set max_head_size=64"),
        ("kv260", {"vocab_size": 262208}, "No configuration holds it: max_vocab is 262208.*"),
    ],
)
def test_the_verdict_on_the_chip(tercet, tmp_path, preset, changes, ending):
    settings = SHAPE | {"num_hidden_layers": 2, "intermediate_size": 512} | changes
    (tmp_path / "config.json").write_text(json.dumps(settings))
    _, result = tercet("estimate", tmp_path, "--config", preset)
    assert re.search(ending + r"\.$", result["obstacle"])


def test_a_size_that_no_instruction_can_name_is_refused_by_its_key(tercet, tmp_path):
    settings = SHAPE | {"num_hidden_layers": 1, "intermediate_size": 2**16}
    (tmp_path / "config.json").write_text(json.dumps(settings))
    status, result = tercet("info", tmp_path)
    assert status == 2 and "No configuration holds it: max_ffn is 65536" in result["error"]


def test_many_small_heads_are_told_the_least_hidden_size():
    changes = {"heads": 384, "kv_heads": 384, "head_size": 4}
    shape = replace(FAMILIES["llama"].open().architecture, **changes)
    with pytest.raises(TooLargeError) as caught:
        compiled(random_model("model", shape), PRESETS["ecpix5"])
    larger = caught.value.larger
    compiled(random_model("model", shape), larger)
    with pytest.raises(TooLargeError, match="small heads"):
        compiled(random_model("model", shape), replace(larger, max_hidden=larger.max_hidden - 1))
