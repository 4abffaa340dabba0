"""A remembered pass says "equal to golden" only of the code and tools that are here now."""

import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from uuid import uuid4

import pytest
from compiled import compile_model, lowered
from host_helpers import demo

from tercet.compiler.lowering.workload import Workload
from tercet.perf.bench import passes as bench
from tercet.spec.presets import PRESETS
from tercet.support.sources import source_files

ROOT = Path(__file__).parents[2]
MEASURE = """
from tercet.compiler.lowering.executable import lower
from tercet.compiler.pipeline import make_image, open_model
from tercet.compiler.lowering.workload import Workload
from tercet.perf.bench.passes import PassBench
from tercet.spec.presets import PRESETS

with PassBench(lower(make_image(open_model()), PRESETS["tiny"])) as bench:
    print(bench.measure(Workload(1)).remembered)
"""


@pytest.fixture
def package(tmp_path):
    """A copy of the source, which a test may edit."""
    for marker in ROOT.glob("*/__init__.py"):
        shutil.copytree(marker.parent, tmp_path / "tercet" / marker.parent.name)
    return tmp_path / "tercet"


def measure(package):
    """Whether the pass was remembered."""
    return b"True" in subprocess.check_output([sys.executable, "-c", MEASURE], cwd=package.parent)


@pytest.mark.parametrize("file", ["golden/matmul.py", "sim/harness.py"])
def test_an_edit_runs_the_pass_again(package, file):
    measure(package)
    with (package / file).open("a") as source:
        source.write(f"# {uuid4()}\n")  # an edit that no earlier run has left in the cache
    assert not measure(package)


def test_the_key_has_the_files_of_a_pass_and_not_where_they_lie(package):
    measure(shutil.copytree(package, package.parent / "elsewhere" / "tercet"))
    assert measure(package)
    assert ROOT / "sim/memory_model.h" in source_files(*bench.SOURCES)


def test_another_verilator_runs_the_pass_again(monkeypatch):
    image = compile_model(demo(), PRESETS["tiny"])

    def remembered():
        with bench.PassBench(lowered(image)) as measuring:
            return measuring.measure(Workload(1)).remembered

    remembered()
    assert remembered()
    other = replace(bench.require_verilator(), version=str(uuid4()))
    monkeypatch.setattr(bench, "require_verilator", lambda: other)
    assert not remembered()
