"""Rules about the source tree and its docs."""

import ast
import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
BELOW_HOST = {"spec", "golden", "rtl", "compiler"}
MAY_IMPORT = {
    "spec": set(),
    "golden": {"spec"},
    "rtl": {"spec"},
    "compiler": {"spec"},
    "host": BELOW_HOST - {"rtl"},
    "sim": BELOW_HOST | {"host"},
    "formal": {"spec", "golden", "rtl", "sim"},
    "fpga": BELOW_HOST | {"host", "sim"},
}


@pytest.mark.parametrize("folder", MAY_IMPORT)
def test_imports_run_one_way(folder):
    for path in (ROOT / folder).rglob("*.py"):
        depth = len(path.relative_to(ROOT).parts)
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.level == depth:
                assert node.module.split(".")[0] in MAY_IMPORT[folder] | {folder}, path


def test_the_instruction_reference_is_current():
    script = runpy.run_path(str(ROOT / "scripts" / "write_reference.py"))
    assert script["PAGE"].read_text() == script["page"]()


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]:
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page} links to {target}"
