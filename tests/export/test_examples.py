"""Everything in examples/, run as its README says."""

import os
import re
import runpy
import subprocess
import sysconfig
from pathlib import Path

import numpy as np
import pytest

from tercet.host import load

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_amaranth_layer():
    names = runpy.run_path(str(EXAMPLES / "amaranth_layer.py"), run_name="__main__")
    expected = np.maximum(names["vectors"] @ names["weights"].T, 0)
    assert expected.any() and np.array_equal(names["results"], expected)


def test_the_cocotb_test(on_tiny):
    assert on_tiny("cosim", "matmul", "--bench", EXAMPLES / "cocotb_matmul.py")["passed"] == 2


def test_the_custom_drafter():
    names = runpy.run_path(str(EXAMPLES / "custom_drafter.py"), run_name="__main__")
    plain, drafted = names["plain"], names["drafted"]
    assert drafted.tokens == plain.tokens
    assert drafted.passes == plain.passes - names["drafter"].accepted < 0.6 * plain.passes


@pytest.mark.parametrize("model", [(), ("hybrid-demo",)])
def test_the_c_host(tmp_path, model):
    folder = tmp_path / "it's a folder"
    path = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
    environment = os.environ | {"PATH": path, "OPTIMISE": "-O0"}
    subprocess.run([EXAMPLES / "c_host" / "build.sh", folder, *model], env=environment, check=True)

    def generate(file, *numbers):
        command = [folder / "generate", folder / file, *map(str, numbers)]
        return subprocess.run(command, capture_output=True, text=True)

    # The README's prompt: a pass without logits, a pass of two nodes, then plain decoding.
    readme = (EXAMPLES / "README.md").read_text("utf-8")
    prompt = list(map(int, re.findall(r"tercet_model\.bin \d+ ([\d ]+\d)", readme)[0].split()))
    with load(*model, backend="golden", config="tiny") as runner:
        expected = runner.generate(prompt, max_new=3).tokens
    assert len(set(expected)) == 3
    assert list(map(int, generate("tercet_model.bin", 3, *prompt).stdout.split())) == expected

    assert "vocabulary" in generate("tercet_model.bin", 1, 512).stderr
    assert "context" in generate("tercet_model.bin", 512, 1).stderr
    assert "not the model" in generate("tercet_core.v", 1, 1).stderr
