"""The table of published models in docs/checkpoints.md."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SCRIPT = runpy.run_path(str(ROOT / "scripts" / "write_model_table.py"))
PAGE = (ROOT / "docs" / "checkpoints.md").read_text("utf-8")


def without_speeds(text):
    return re.sub(r"\*\*[\d.]+\*\*", "held", text)


@pytest.mark.parametrize("model", SCRIPT["models"](), ids=lambda model: model["name"])
def test_the_page_says_what_opens_and_what_holds_it(model):
    cells = SCRIPT["row"](**model)
    assert without_speeds(f"| {' | '.join(cells)} |") in without_speeds(PAGE)
    _, _, opens, billions, *_, on_kv260 = cells
    if opens == "Yes" and float(billions) <= 2:
        assert on_kv260.startswith("**")
