"""`tercet estimate` and `tercet explore`."""

import csv
import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from compiled import compile_model, lowered, random_image

from tercet.cli.main import main
from tercet.fpga.area.model import area_by_unit, estimate_area
from tercet.fpga.flow.synth import synthesise
from tercet.fpga.targets import find_target, target_names
from tercet.host import InputError
from tercet.model.checkpoint import open_checkpoint, read_architecture
from tercet.perf import estimate
from tercet.perf.estimates.estimator import HEAD_GAIN
from tercet.sim.designs import build_unit
from tercet.spec.presets import PRESETS
from tercet.spec.settings import load_config, to_toml

FIXTURES = Path(__file__).parent.parent / "fixtures"


def tercet(capsys, *arguments):
    status = main([*map(str, arguments), "--json"])
    return status, json.loads(capsys.readouterr().out)


@pytest.mark.parametrize("family", ["bitnet", "qwen2", "qwen3", "olmo2", "gemma3"])
def test_an_outline_is_what_the_compiler_makes(family):
    config = PRESETS["ecpix5"]
    image = compile_model(open_checkpoint(FIXTURES / family), config, 3)
    outline = lowered(random_image(family, read_architecture(FIXTURES / family), config, planes=3))
    assert outline.size == lowered(image).size
    assert (outline.labels, outline.image.matrices) == (lowered(image).labels, image.matrices)


def test_a_config_json_is_enough(capsys, tmp_path):
    shutil.copy(FIXTURES / "llama" / "config.json", tmp_path)
    plot, image = tmp_path / "estimate.png", tmp_path / "llama.tercet"
    flags = "--context", 20, "--prompt-tokens", 9
    status, alone = tercet(capsys, "estimate", tmp_path / "config.json", *flags, "--plot", plot)
    assert status == 0 and alone["fits"] and plot.read_bytes().startswith(b"\x89PNG")
    tercet(capsys, "compile", FIXTURES / "llama", "-o", image)
    assert tercet(capsys, "estimate", image, *flags)[1] == alone


@pytest.mark.parametrize(
    ("arguments", "obstacle"),
    [
        ("--shape bitnet-2b", "max_hidden"),
        ("--shape smollm2-135m --config ulx3s", "memory_bytes"),
        ("--shape smollm2-135m --board ulx3s", "memory_bytes"),
        ("--shape smollm2-135m --board ulx3s --config ecpix5", "memory_bytes"),
        ("--shape smollm2-135m --board ulx3s --set memory_bytes=500000000", "DRAM of ulx3s"),
        ("--shape smollm2-135m --config ulx3s --set memory_bytes=500000000", "DRAM of ulx3s"),
        ("--shape smollm2-135m --board kv260 --set clock_mhz=500", "DRAM of kv260"),
        ("--shape smollm2-135m --context 3000", "positions"),
        ("--shape smollm2-135m --set max_ffn=32768", "block RAMs"),
        ("--shape smollm2-135m --config kv260 --board ecpix5", "LUTs"),
    ],
)
def test_what_does_not_fit_says_why(capsys, arguments, obstacle):
    status, result = tercet(capsys, "estimate", *arguments.split())
    assert status == 0 and not result["fits"] and obstacle in result["obstacle"]


@pytest.mark.parametrize(
    ("shape", "planes", "context", "least"),
    [("bitnet-0.7b", 5, 128, 55), ("bitnet-0.7b", 5, 1024, 41), ("bitnet-2b", 4, 250, 16)],
)
def test_the_kv260_preset_keeps_its_speed(capsys, shape, planes, context, least):
    flags = "--shape", shape, "--planes", planes, "--context", context
    _, result = tercet(capsys, "estimate", "--config", "kv260", *flags)
    assert result["fits"] and result["tokens_per_second"] >= least and result["utilisation"] < 1


@pytest.mark.parametrize(
    ("card", "shape", "context", "least"),
    [
        ("ypcb", "ternary-1.7b-grouped", 128, 36),
        ("ypcb", "bonsai2-2b", 128, 30),
        ("ypcb", "bonsai2-2b", 1024, 29),
        ("fk33", "ternary-1.7b-grouped", 128, 215),
    ],
)
def test_the_cards_keep_their_speed(capsys, card, shape, context, least):
    _, result = tercet(capsys, "estimate", "--board", card, "--shape", shape, "--context", context)
    assert result["fits"] and result["tokens_per_second"] >= least and result["utilisation"] < 1


@pytest.mark.parametrize("board", target_names())
def test_a_board_brings_its_memory_and_clock(capsys, tmp_path, board):
    def megahertz(*flags):
        result = tercet(capsys, "estimate", "--board", board, *flags)[1]
        return round(result["tokens_per_second"] * result["decode_cycles"] / 1e6, 2)

    own = find_target(board).config
    (tmp_path / "own.toml").write_text(to_toml(replace(own, clock_mhz=40)))
    assert megahertz() == megahertz("--config", "tiny") == own.clock_mhz
    assert megahertz("--set", "clock_mhz=40") == megahertz("--config", tmp_path / "own.toml") == 40
    (tmp_path / "small.toml").write_text("preset = tiny\nport_bytes = 2\nmemory_rate = 1")
    core = find_target(board).configure(str(tmp_path / "small.toml"), {})
    assert (core.memory_bytes, core.clock_mhz) == (own.memory_bytes, own.clock_mhz)
    assert (core.memory_latency, core.memory_rate) == (own.memory_latency, 1)
    widened = find_target(board).configure("ulx3s", {"port_bytes": own.port_bytes})
    assert widened.memory_rate == own.memory_rate
    if board in PRESETS:
        by_board, by_preset = (
            tercet(capsys, "estimate", x, board) for x in ("--board", "--config")
        )
        assert by_board == by_preset


def test_the_area_of_an_engine_that_was_not_fitted():
    config = replace(PRESETS["ulx3s"], tokens=6)
    real = synthesise(build_unit("matmul", config), "ecp5")
    area = area_by_unit(config, "ecp5")["matmul"]
    assert area.luts == pytest.approx(real.luts, rel=0.2)
    assert area.bram18 == real.bram18


def test_explore_ranks_cores_that_fit(capsys, tmp_path):
    fixed = "--set", "tile_rows=512", "--set", "vector_lanes=2", "--set", "table_sharing=1"
    status, result = tercet(capsys, "explore", "--board", "ulx3s", "-o", tmp_path, *fixed)
    rows = list(csv.DictReader((tmp_path / "explore.csv").read_text().splitlines()))
    assert status == 0 and len(rows) == result["count"] > 10
    points = [(float(row["speculative_tokens_per_second"]), -int(row["luts"])) for row in rows]
    assert points == sorted(points, reverse=True) and points[0][0] > points[-1][0]
    beaten = [any(y != x and y[0] >= x[0] and y[1] >= x[1] for y in points) for x in points]
    assert [row["pareto"] == "False" for row in rows] == beaten
    assert len(result["pareto"]) == beaten.count(False) > 1
    assert {row["vector_lanes"] for row in rows} == {"2"}

    best, target = load_config(tmp_path / "best.toml"), find_target("ulx3s")
    assert all(int(row["luts"]) < target.capacity.luts - target.around.luts for row in rows)
    assert target.overflow(estimate_area(replace(best, tokens=16, vector_lanes=16), "ecp5"))
    again = estimate(config=result["best"], board="ulx3s")
    assert again["fits"] and round(again["speculative_tokens_per_second"], 3) == points[0][0]


def test_a_draft_head_counts_with_its_gain_and_its_cycles():
    plain, headed, useless = (
        estimate(shape="smollm2-135m", draft_head=head, draft_gain=gain)
        for head, gain in ((False, 0.5), (True, 0.5), (True, 0))
    )
    gain = headed["speculative_tokens_per_second"] / plain["speculative_tokens_per_second"]
    assert 1 < gain < (1 + HEAD_GAIN) / 2
    assert useless["speculative_tokens_per_second"] == pytest.approx(plain["tokens_per_second"])


def test_speculation_takes_the_trees_that_pay():
    result = estimate(shape="smollm2-135m", draft_gain=0.5)
    assert result["speculative_nodes"] == 4
    assert result["speculative_tokens_per_second"] == pytest.approx(150e6 / result["verify_cycles"])
    useless = estimate(shape="smollm2-135m", draft_gain=0)
    assert useless["speculative_nodes"] == 1
    assert useless["speculative_tokens_per_second"] == pytest.approx(result["tokens_per_second"])


def test_python_gives_what_the_command_prints(capsys):
    flags = "--shape bitnet-0.7b --board kv260 --set tokens=4 --planes 5 --context 9 --sequences 2"
    options = {"board": "kv260", "overrides": {"Tokens": "4"}, "planes": 5, "sequences": 2}
    result = estimate(shape="bitnet-0.7b", context=np.int64(9), **options)
    assert json.loads(json.dumps(result)) == tercet(capsys, "estimate", *flags.split())[1]
    assert estimate(FIXTURES / "llama") == tercet(capsys, "estimate", FIXTURES / "llama")[1]
    assert estimate(config=load_config("ulx3s")) == estimate(config="ulx3s")


@pytest.mark.parametrize(
    "options",
    [
        *({"context": x} for x in (-1, 1.5, "9", 10**400)),
        *({"shape": "gpt"}, {"family": "xc7"}, {"planes": 6}, {"sequences": 0}, {"draft_gain": 2}),
    ],
)
def test_python_refuses_bad_values(options):
    with pytest.raises(InputError, match=next(iter(options))):
        estimate(**options)
    with pytest.raises(TypeError, match="overrides"):
        estimate(tokens=4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("estimate --board basys", "unknown board"),
        ("estimate --board kv260 --family ecp5", "Leave out --family"),
        ("explore --board ecpix5 --set port_bytes=64 --set tokens=16", "no core"),
        ("explore --board ulx3s --shape smollm2-135m --set tokens=1", "memory_bytes"),
        ("explore --board ulx3s --config ecpix5 --set tokens=1", "DRAM of ulx3s"),
        ("explore --board ulx3s --set clock_mhz=500 --set tokens=1", "DRAM of ulx3s"),
        ("explore --set tokens=0", "tokens is 0"),
        ("explore --set token=2", "token"),
    ],
)
def test_bad_requests_are_refused(capsys, arguments, message):
    status, result = tercet(capsys, *arguments.split())
    assert status == 2 and message in result["error"]


def test_a_long_prompt_is_priced_from_a_sample_of_its_passes(monkeypatch):
    def prefill():
        return estimate(shape="smollm2-135m", prompt_tokens=1500)["prefill_cycles"]

    sampled = prefill()
    monkeypatch.setattr("tercet.compiler.lowering.workload._PRICED_PASSES", 10**6)
    assert sampled == pytest.approx(prefill(), rel=0.002) and sampled != prefill()
