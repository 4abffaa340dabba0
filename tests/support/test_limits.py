"""The limits are those of docs/limits.md. Input at one is taken, and input past it refused."""

import json
import os
import re
from pathlib import Path

import pytest

from tercet.host import load_config
from tercet.model.text.corpus import sample_text
from tercet.model.text.prompt_file import read_prompts
from tercet.support import limits
from tercet.support.errors import InputError
from tercet.support.quantities import format_size
from tercet.support.textfile import read_bytes, read_text

PAGE = (Path(__file__).parents[2] / "docs" / "limits.md").read_text("utf-8")
STATED = {name: text for text, name in re.findall(r"\| ([^|]+) \| `(\w+)` \|$", PAGE, re.MULTILINE)}


def test_the_table_has_every_limit():
    units = ("KIB", "MIB", "GIB")
    constants = {x: y for x, y in vars(limits).items() if x.isupper() and x not in units}
    assert STATED == {
        name: format_size(value) if name.endswith("_BYTES") else f"{value:,}"
        for name, value in constants.items()
    }


def prompts(categories):
    return "".join(json.dumps({"category": name, "prompt": "a"}) + "\n" for name in categories)


FILES = {
    "MAX_CONFIG_BYTES": (load_config, lambda n: "preset = 'tiny'".ljust(n, "\n")),
    "MAX_CONFIG_LINE": (load_config, lambda n: "preset = 'tiny'".ljust(n, "#")),
    "MAX_CLOCK_MHZ": (load_config, lambda n: f"preset = 'tiny'\nclock_mhz = {n}"),
    "MAX_PROMPTS_BYTES": (read_prompts, lambda n: prompts("a").ljust(n)),
    "MAX_PROMPTS": (read_prompts, lambda n: prompts("a") * n),
    "MAX_CATEGORIES": (read_prompts, lambda n: prompts(range(n))),
    "MAX_CATEGORY_LENGTH": (read_prompts, lambda n: prompts(["a" * n])),
}


@pytest.mark.parametrize("name", FILES)
def test_a_file_at_a_limit_and_one_past_it(tmp_path, name):
    (read, text_of), path, limit = FILES[name], tmp_path / "file", getattr(limits, name)
    path.write_text(text_of(limit))
    assert read(path)
    path.write_text(text_of(limit + 1))
    with pytest.raises(InputError, match=f"past the limit.* {STATED[name]}"):
        read(path)


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("MAX_FILE_BYTES", read_text),
        ("MAX_FILE_BYTES", read_bytes),
        ("MAX_CALIBRATION_BYTES", lambda path: sample_text(path, 1)),
    ],
)
def test_a_large_file_is_refused_unread(tmp_path, name, read):
    """Were it read as text, its zeros would get another refusal."""
    (tmp_path / "file").touch()
    os.truncate(tmp_path / "file", getattr(limits, name) + 1)
    with pytest.raises(InputError, match=f"past the limit of {STATED[name]}"):
        read(tmp_path / "file")


def test_too_many_windows(tercet):
    status, result = tercet("eval", "--text", __file__, "--windows", limits.MAX_WINDOWS + 1)
    assert status == 2 and f"past the limit of {STATED['MAX_WINDOWS']}" in result["error"]
