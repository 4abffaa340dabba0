"""`check`, `verilog`, `cosim` and `synth`, as a user runs them."""

from dataclasses import replace
from pathlib import Path

import pytest

from tercet.fpga.flow.synth import synthesise
from tercet.rtl import MatmulEngine
from tercet.rtl.core import Core
from tercet.rtl.lib.convert import to_rtlil
from tercet.spec.presets import PRESETS


def test_check_passes_on_the_exported_core(tercet, tmp_path):
    status, written = tercet("verilog", "--config", "tiny", "-o", tmp_path / "a folder")
    assert (status, written["top"]) == (0, "tercet_core")
    [path] = written["files"]
    assert "m_axi_araddr" in Path(path).read_text()
    status, result = tercet(
        "check", "--config", "tiny", "--verilog", path, "--prompt", "my lord, my lord, my"
    )
    assert (status, result["match"]) == (0, True)
    assert result["instructions"] > 500


def test_check_refuses_verilog_of_another_configuration(tercet, tmp_path):
    [path] = tercet("verilog", "--config", "tiny", "-o", tmp_path)[1]["files"]
    status, result = tercet("check", "--config", "tiny", "--set", "tile_rows=64", "--verilog", path)
    assert status == 2
    assert "tile_rows" in result["error"]


def test_cosim_keeps_waves(tercet):
    status, result = tercet("cosim", "matmul", "--config", "tiny", "--seed", 5, "--waves")
    assert (status, result["passed"], result["failed"]) == (0, 12, 0)
    assert Path(result["units"]["matmul"]["waves"]).stat().st_size > 10_000


def test_the_matmul_engine_keeps_to_its_area(tercet):
    status, result = tercet("synth", "matmul", "--family", "ecp5")
    assert (status, result["macs_per_cycle"]) == (0, 160)
    plain = synthesise(MatmulEngine(replace(PRESETS["ecpix5"], group_scales=False)), "ecp5")
    assert 0 < plain.luts <= 16 * 160
    assert 0 < result["luts"] - plain.luts <= 3 * 160  # for the factors of grouped matrices
    assert result["bram18"] >= 16


@pytest.mark.parametrize(
    "keys",
    [
        {"tokens": 1, "port_bytes": 2, "memory_rate": 1, "max_context": 2, "max_query_group": 1},
        {"tokens": 3, "max_head_size": 4, "max_hidden": 16, "max_ffn": 16, "tile_rows": 2},
    ],
    ids=str,
)
def test_the_smallest_configurations_elaborate(keys):
    assert "m_axi_araddr" in to_rtlil(Core(replace(PRESETS["tiny"], **keys)), "core")


@pytest.mark.long
def test_synthesis_counts_every_copy_of_a_repeated_part(tercet):
    flags = "synth", "matmul", "--config", "tiny", "--family", "xc7", "--depth", 2, "--set"
    two, four = (tercet(*flags, f"engines={n}")[1]["submodules"] for n in (2, 4))
    assert four["engine"]["bram18"] == 2 * two["engine"]["bram18"] > 0
    assert four["tables"]["bram18"] == two["tables"]["bram18"]
    assert "engine.tables" in two
