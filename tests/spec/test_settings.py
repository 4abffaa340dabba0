import codecs
from dataclasses import replace
from itertools import product

import numpy as np
import pytest

from tercet.spec.presets import PRESETS
from tercet.spec.settings import load_config, parse_overrides, to_toml
from tercet.support.errors import InputError

TOML = '# A wider core\npreset = "ulx3s"\ntokens = 8\nmemory_rate = 1.5\n'
EXPECTED = replace(PRESETS["ulx3s"], tokens=8, memory_rate=1.5)


def written(tmp_path, data):
    path = tmp_path / "core.toml"
    path.write_bytes(data if isinstance(data, bytes) else data.encode())
    return path


@pytest.mark.parametrize("name", PRESETS)
def test_a_written_configuration_reads_back(tmp_path, name):
    assert load_config(written(tmp_path, to_toml(PRESETS[name]))) == load_config(name)


@pytest.mark.parametrize(
    "data",
    [
        TOML,
        TOML.replace("\n", "\r\n"),
        codecs.BOM_UTF8 + TOML.encode(),
        TOML.encode("utf-16"),
        TOML.replace(" ", "\u00a0"),
    ],
)
def test_a_file_starts_from_a_preset_however_it_was_saved(tmp_path, data):
    assert load_config(written(tmp_path, data)) == EXPECTED


def test_overrides_are_checked_together_with_the_file(tmp_path):
    path = written(tmp_path, 'preset = "tiny"\nmemory_rate = 7\n')
    overrides = parse_overrides(
        ["port_bytes=4", "port_bytes = 8", "attention_lanes=8", "uram=True"]
    )
    expected = replace(PRESETS["tiny"], memory_rate=7, port_bytes=8, attention_lanes=8, uram=True)
    assert load_config(path, overrides) == expected
    assert load_config() == PRESETS["ecpix5"]


@pytest.mark.parametrize(
    ("preset", "changes", "followers"),
    [
        ("kv260", {"tokens": 4}, {"vector_lanes": 4}),
        ("kv260", {"tokens": 6}, {"vector_lanes": 2}),
        ("kv260", {"tokens": 16}, {}),
        ("kv260", {"tokens": 4, "vector_lanes": 1}, {}),
        ("kv260", {"port_bytes": 32}, {"memory_rate": 25.45}),
        ("kv260", {"port_bytes": 32, "memory_rate": 30}, {}),
        ("kv260", {"max_hidden": 128}, {"max_head_size": 128}),
        ("ecpix5", {"port_bytes": 128}, {"attention_lanes": 32}),
    ],
)
def test_a_key_follows_the_one_that_it_depends_on(tmp_path, preset, changes, followers):
    expected = replace(PRESETS[preset], **changes, **followers)
    lines = "".join(f"{key} = {value}\n" for key, value in changes.items())
    assert load_config(preset, changes) == expected
    assert load_config(written(tmp_path, f"preset = {preset}\n{lines}")) == expected
    assert load_config(written(tmp_path, to_toml(PRESETS[preset])), changes) == expected


@pytest.mark.parametrize("preset", PRESETS)
def test_every_port_and_every_count_of_tokens_may_be_set_alone(preset):
    for tokens, port in product(range(1, 17), (2, 4, 8, 16, 32, 64, 128)):
        config = load_config(preset, {"tokens": tokens, "port_bytes": port})
        assert (config.tokens, config.port_bytes) == (tokens, port)


def test_a_key_that_is_set_does_not_follow(tmp_path):
    file = written(tmp_path, "preset = kv260\nvector_lanes = 8")
    for source, changes in (("kv260", {"vector_lanes": 8}), (file, {})):
        with pytest.raises(InputError, match="vector_lanes is 8"):
            load_config(source, changes | {"tokens": 4})


@pytest.mark.parametrize("key", ["tokens", "port_bytes", "max_hidden"])
@pytest.mark.parametrize("value", ["0", "-4", "2.5", "1e999", "many", "1e9", True, None])
def test_a_bad_value_is_blamed_on_its_own_key(key, value):
    with pytest.raises(InputError, match=f"^{key} is"):
        load_config("kv260", {key: value})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('preset = "tiny"\nport_byte = 4', "core.toml: .*'port_byte'. Did you mean port_bytes"),
        ('preset = "tiny"\nzzz = 4', "The keys are preset, port_bytes"),
        ('preset = "ecpix"', "Did you mean ecpix5"),
        ("tokens = 4", "no value for port_bytes, tile_rows.*preset ="),
        ("[core]\ntokens = 4", r"\[core\] is a table"),
        ("tokens = ", "not valid TOML"),
        ('preset = "tiny"\ntokens = "four"', "tokens is 'four'"),
        ('preset = "tiny"\ntokens = 4\nTokens = 2', "tokens is set twice"),
        ('preset = "tiny"\ntokens = 4\ntokens = 2', "not valid TOML.*line 3"),
        ('preset = "tiny"\ntokens = 4 tile_rows = 2', "positive whole number"),
        ('preset = "tiny"\ntokens = [4]', r"tokens is \[4\]"),
        pytest.param("tokens = " + "[" * 1900, "nest too deeply", id="brackets"),
        pytest.param("preset = tiny\ntokens = 0x" + "f" * 1900, "whole number", id="digits"),
        ('preset = "tiny"\nclock_mhz = nan', "clock_mhz is 'nan'"),
    ],
)
def test_a_bad_file_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        load_config(written(tmp_path, text))


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("tokens", "KEY=VALUE"),
        ("tokens=", "positive whole number"),
        ("tokens=four", "tokens is 'four'"),
        ("tokens=2.5", "positive whole number"),
        ("tokns=2", "Did you mean tokens"),
        ("tokens=true", "positive whole number"),
        ("tokens=2\ntile_rows=4", "positive whole number"),
        pytest.param("tokens=" + "[" * 5000, "^.{,200}whole number$", id="brackets"),
        pytest.param("tokens=" + "9" * 5000, "^.{,200}whole number$", id="digits"),
        ("memory_bytes=8MB", "thousands or in 1,024s; write 8MiB"),
        ("memory_bytes=8m", "write 8MiB"),
        ("memory_bytes=0.3KiB", "positive whole number"),
        ("memory_bytes=1e999GiB", "positive whole number"),
        ("memory_rate=1,500", "without a comma"),
        ("tokens=1,5", "without a comma"),
        ("clock_mhz=1e308", "0.001 to 100,000"),
        ("clock_mhz=1e-308", "0.001 to 100,000"),
        ("clock_mhz=inf", "positive number"),
        ("clock_mhz=60kHz", "positive number"),
        ("uram=2", "true or false"),
        ("port_bytes=3", "one of 2, 4"),
    ],
)
def test_a_bad_override_is_refused(assignment, message):
    with pytest.raises(InputError, match=message):
        load_config("tiny", parse_overrides([assignment]))


@pytest.mark.parametrize(
    ("key", "typed", "value"),
    [
        ("memory_rate", ".5", 0.5),
        ("memory_rate", "5E-1", 0.5),
        ("clock_mhz", "60.", 60),
        ("clock_mhz", "62.5 MHz", 62.5),
        ("tokens", "4.0", 4),
        ("tokens", "04", 4),
        ("tokens", "+4", 4),
        ("tokens", '"4"', 4),
        ("tile_rows", "1,024", 1024),
        ("tile_rows", "1_024", 1024),
        ("memory_bytes", "1e8", 10**8),
        ("memory_bytes", "0x1000B", 0x1000B),
        ("memory_bytes", "16MiB", 16 << 20),
        ("memory_bytes", '"1.5 gib"', 3 << 29),
        ("memory_bytes", "2,048 MiB", 2 << 30),
        ("memory_bytes", "65536 bytes", 65536),
        ("uram", "TRUE", True),
        ("uram", "yes", True),
    ],
)
def test_a_value_means_the_same_wherever_it_is_typed(tmp_path, key, typed, value):
    expected = to_toml(replace(PRESETS["tiny"], **{key: value}))
    file = written(tmp_path, f"preset = tiny\n  {key.upper()}={typed}  # why\n")
    assert to_toml(load_config(file)) == expected
    assert to_toml(load_config("tiny", parse_overrides([f"{key}={typed}"]))) == expected
    assert to_toml(load_config("tiny", {key.replace("_", "-"): typed})) == expected


def test_a_whole_number_of_any_type_is_an_int():
    config = load_config("tiny", {"tokens": 4.0, "tile_rows": np.int64(8), "memory_bytes": 1e8})
    assert repr((config.tokens, config.tile_rows, config.memory_bytes)) == "(4, 8, 100000000)"


def test_a_preset_has_any_case_unless_a_file_has_that_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert load_config("KV260") == PRESETS["kv260"]
    for line in ('preset = "KV260"', "Preset = Kv260", "preset = \u201ckv260\u201d"):
        assert load_config(written(tmp_path, line)) == PRESETS["kv260"]
    (tmp_path / "KV260").write_text(TOML)
    assert load_config("KV260") == EXPECTED


@pytest.mark.parametrize(
    ("preset", "changes", "channels", "rate"),
    [
        ("tiny", {"engines": 4}, 4, 3.6),
        ("fk33", {"engines": 4}, 16, 480),
        ("ypcb", {"engines": 1}, 1, 108),
    ],
)
def test_each_engine_keeps_its_channels(preset, changes, channels, rate):
    config = load_config(preset, changes)
    assert (config.channels, config.memory_rate) == (channels, rate)
