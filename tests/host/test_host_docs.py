import re
from dataclasses import asdict
from pathlib import Path

import pytest

from tercet.spec.presets import PRESETS

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize("page", ["python.md", "speculation.md", "images.md"])
def test_the_examples_run(page):
    examples = re.findall(r"```python\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)
    assert examples
    for example in examples:
        exec(example, {})


def test_every_key_is_described_with_its_value_in_each_preset():
    page = (DOCS / "configuration.md").read_text("utf-8")
    for key in asdict(PRESETS["tiny"]):
        _description, values = re.findall(rf"^\| `{key}` \| (.*) \|$", page, re.MULTILINE)
        actual = [getattr(config, key) for config in PRESETS.values()]
        if key == "memory_bytes":
            actual = [f"{size >> 20} MiB" for size in actual]
        assert values.replace(",", "").lower().split(" | ") == [str(x).lower() for x in actual]
