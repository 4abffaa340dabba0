"""Rules about the source tree and its docs."""

import ast
import re
import runpy
import tomllib
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest
from conftest import LONG

from tercet.sim.designs import UNITS
from tercet.support.sources import _imported_by, source_files

ROOT = Path(__file__).resolve().parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/*.md")])
SOURCE_TABLE = re.findall(
    r"^\| `(\w+)/` \| .* \| (.*) \|$", (ROOT / "docs" / "architecture.md").read_text(), re.MULTILINE
)
MAY_IMPORT = {folder: set(re.findall(r"`(\w+)`", others)) for folder, others in SOURCE_TABLE}


def module_name(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


MODULES = {module_name(path): path for top in MAY_IMPORT for path in (ROOT / top).rglob("*.py")}


def imported_by(path):
    """Imports inside functions and those for type checking count too."""
    package = ".".join(["tercet", *path.relative_to(ROOT).parent.parts])
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), package)
            names = [f"{base}.{alias.name}" for alias in node.names]
        else:
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        for name in names:
            if name.startswith("tercet."):
                name = name.removeprefix("tercet.")
                yield name if name in MODULES else name.rpartition(".")[0]


def test_the_architecture_page_lists_every_folder_after_those_that_it_imports():
    assert set(MAY_IMPORT) == {path.parent.name for path in ROOT.glob("*/__init__.py")}
    for index, allowed in enumerate(MAY_IMPORT.values()):
        assert allowed <= set(list(MAY_IMPORT)[:index])
    assert "golden" not in MAY_IMPORT["rtl"] and "rtl" not in MAY_IMPORT["host"]


@pytest.mark.parametrize("folder", MAY_IMPORT)
def test_imports_run_one_way(folder):
    for path in (ROOT / folder).rglob("*.py"):
        tops = {name.partition(".")[0] for name in imported_by(path)}
        assert tops <= MAY_IMPORT[folder] | {folder}, path


def test_no_imports_run_in_a_circle():
    TopologicalSorter({name: set(imported_by(path)) for name, path in MODULES.items()}).prepare()


def test_cached_results_depend_on_what_their_code_imports_and_no_more():
    for name, path in MODULES.items():
        assert {MODULES[x] for x in imported_by(path)} <= {*_imported_by(path)}, name
    rtl = {str(x.relative_to(ROOT)) for x in source_files("rtl/**/*.py")}
    assert "spec/isa.py" in rtl and not {"spec/device.py", "golden/machine.py"} & rtl


def test_the_wheel_takes_every_package():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    folders = {module_name(path.with_name("__init__.py")) for path in MODULES.values()}
    assert sorted(listed) == sorted(f"tercet.{folder}" for folder in folders)


def test_the_tests_mirror_the_source():
    folders = {path.parent for path in (ROOT / "tests").glob("*/**/test_*.py")}
    mirrored = {folder.relative_to(ROOT / "tests") for folder in folders} - {Path("promises")}
    assert [folder for folder in mirrored if not (ROOT / folder).is_dir()] == []


@pytest.mark.parametrize("pattern", LONG)
def test_what_is_listed_as_long_still_exists(pattern):
    file, _, name = pattern.partition("::")
    text = (ROOT / "tests" / file).read_text() + " ".join(UNITS)  # tests are named after units
    assert all(word in text for word in re.findall(r"\w+", name))


def test_the_instruction_reference_is_current():
    script = runpy.run_path(str(ROOT / "scripts" / "write_reference.py"))
    assert script["PAGE"].read_text() == script["page"]()


def prose(page):
    return re.sub(r"(?ms)^```.*?^```$", "", page.read_text())


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """The file and the anchor of each link within the project."""
    for target in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        path, _, anchor = target.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for path, anchor in links(page):
        assert path.exists(), f"there is no {path}"
        assert not anchor or anchor in anchors(path), f"{path} has no heading for #{anchor}"


def test_every_page_is_linked_from_another():
    linked = {path for page in PAGES for path, _ in links(page) if path != page}
    assert [page for page in (ROOT / "docs").rglob("*.md") if page not in linked] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_the_source_files_that_a_page_names_exist(page):
    folders = "|".join([*MAY_IMPORT, "docs", "examples", "scripts", "tests"])
    for name in re.findall(rf"`((?:{folders})/[a-z0-9_./]*)`", prose(page)):
        assert (ROOT / name).exists(), f"there is no {name}"
