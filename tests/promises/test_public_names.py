"""What is public must keep working, so a name joins these lists only on purpose."""

import ast
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

from tercet.golden import multiply, pack_weights
from tercet.host import InputError, load_config

ROOT = Path(__file__).parents[2]
PUBLIC = {
    "tercet.host": "Drafter Generation Guess InputError PassRecord Runner TercetError Verdict "
    "load load_config",
    "tercet.host.lm_harness": "TercetLM",
    "tercet.compiler": "compile",
    "tercet.perf": "estimate",
    "tercet.fpga.board": "Area Board DramChip Pins",
    "tercet.fpga.litex": "add_tercet",
    "tercet.rtl": "AttentionUnit ConvolutionUnit Core MatmulEngine RecurrentUnit "
    "Router VectorUnit Verifier",
    "tercet.golden": "PackedWeights multiply pack_weights",
    "tercet.sim.benches": "MatmulDriver Sink Source bench_config reset start_clock",
}


@pytest.mark.parametrize("name", PUBLIC)
def test_the_public_names_are_these_and_are_documented(name):
    module = import_module(name)
    assert module.__all__ == PUBLIC[name].split()
    assert all(hasattr(module, member) for member in module.__all__)
    page = (ROOT / "docs" / "python.md").read_text("utf-8")
    [row] = re.findall(rf"^\| `{name}` \| (.*) \|$", page, re.MULTILINE)
    assert sorted(re.findall(r"`(\w+)`", row)) == module.__all__


def test_docs_and_examples_import_only_public_names():
    sources = [(path, path.read_text("utf-8")) for path in (ROOT / "examples").rglob("*.py")]
    for page in [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]:
        blocks = re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
        sources += [(page, block) for block in blocks]
    for path, source in sources:
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("tercet"):
                assert {x.name for x in node.names} <= {*PUBLIC.get(node.module, "").split()}, path
            elif isinstance(node, ast.Import):
                assert all(x.name in PUBLIC for x in node.names if "tercet" in x.name), path


def test_the_host_and_golden_do_not_load_the_hardware_tools():
    code = "import sys, tercet.golden, tercet.host; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"amaranth", "cocotb", "tercet.rtl", "tercet.sim"} & set(loaded)


def test_multiply_is_exact_beyond_float32():
    weights, inputs = np.full((2, 9001), 121), np.full((3, 9001), 127)
    products = multiply(weights, inputs)
    assert products.dtype == np.int64 and np.array_equal(products, inputs @ weights.T)
    with pytest.raises(InputError, match="differ in length"):
        multiply([[1], [1, 0]], [[1]])


@pytest.mark.parametrize(("weight", "planes"), [(0, 1), (-1, 1), (2, 2), (-5, 3), (40, 4), (41, 5)])
def test_weights_take_the_fewest_planes(weight, planes):
    command, beats = pack_weights([[weight] * 21], load_config("tiny"))
    assert command == {"rows": 1, "tile_rows": 1, "blocks": 2, "planes": planes}
    assert len(beats) == 2 * planes
