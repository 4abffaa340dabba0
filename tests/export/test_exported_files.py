"""What `tercet verilog` and `tercet export` write."""

import os
import random
import re
import subprocess
import sys
from pathlib import Path

import pytest
from wide import FLAGS as WIDE_FLAGS

from tercet.export.lint import WAIVERS
from tercet.export.ports import port_sections, ports_of
from tercet.export.reference import REGISTER_RECORDS
from tercet.host import load_config
from tercet.sim.designs import FOUR_PORT_CORE, UNITS
from tercet.sim.tools import require_verilator
from tercet.spec import registers
from tercet.spec.passes import Pass
from tercet.spec.sampling import Distribution

ROOT = Path(__file__).parents[2]
FOUR_PORTS = ["core", "--axi-ports=4"] + [
    f"--set={key}" for key in ("port_bytes=16", "attention_lanes=16", "tokens=1", "table_group=1")
]


def lint(written):
    command = [require_verilator().executable, "--lint-only", "-Wall", written["waivers"]]
    return subprocess.run([*command, *written["files"]], capture_output=True, text=True)


def compile_c(source):
    Path("test.c").write_text('#include "tercet_core.h"\n' + source)
    command = [require_verilator().compiler, "-x", "c", "-std=c99", "-Wall", "-Werror", "-Ibuild"]
    return subprocess.run([*command, "test.c", "-o", "test"], capture_output=True, text=True)


@pytest.mark.parametrize(
    "design",
    [*([unit] for unit in UNITS), FOUR_PORTS, ["core", *WIDE_FLAGS[1:]]],
    ids=[*UNITS, "four", "wide-core"],
)
def test_the_verilog_is_lint_clean_and_its_page_lists_its_ports(on_tiny, design):
    written = on_tiny("verilog", *design, "-o", "a folder")
    result = lint(written)
    assert (result.returncode, result.stderr) == (0, ""), result.stderr

    top_module = Path(written["files"][0]).read_text().partition("endmodule")[0]
    declared = re.findall(r"^  (in|out)put (?:\[(\d+):0\] )?(\w+);", top_module, re.MULTILINE)
    listed = re.findall(r"\| `(\w+)` \| (in|out) \| (\d+) \|", Path(written["page"]).read_text())
    assert set(listed) == {(name, way, str(int(high or 0) + 1)) for way, high, name in declared}
    assert all(int(bits) % 8 == 0 for name, _, bits in listed if name.endswith("_tdata"))


def test_the_waivers_hide_neither_a_real_truncation_nor_the_users_own_files(on_tiny):
    written = on_tiny("verilog", "matmul")
    path = Path(written["files"][0])
    verilog = path.read_text()
    path.write_text(verilog.replace("endmodule", "wire cut = s_axis_weights_tdata; endmodule", 1))
    assert "WIDTHTRUNC" in lint(written).stderr

    Path("mine.v").write_text(verilog)
    assert "UNUSEDSIGNAL" in lint(written | {"files": ["mine.v"]}).stderr


def test_the_docs_give_every_waiver():
    page = (ROOT / "docs" / "integration.md").read_text("utf-8")
    assert re.findall(r"^\| `([A-Z]+)` \| (.*) \|$", page, re.MULTILINE) == [x[:2] for x in WAIVERS]


@pytest.mark.parametrize("unit", ["matmul", "core"])
def test_exports_are_the_same_everywhere(on_tiny, tmp_path, unit):
    here = on_tiny("verilog", unit, "-o", "here")
    environment = os.environ | {"TERCET_CACHE": str(tmp_path / "cache"), "PYTHONHASHSEED": "77"}
    command = [sys.executable, "-m", "tercet.cli", "verilog", unit, "--config", here["config"]]
    subprocess.run([*command, "-o", tmp_path / "there"], env=environment, check=True)

    first, second = ({x.name: x.read_bytes() for x in Path(y).iterdir()} for y in ("here", "there"))
    assert len(first) == 5 + (unit == "core")
    assert [name for name in first | second if first.get(name) != second.get(name)] == []
    for place in (tmp_path, ROOT / "rtl", sys.prefix):
        assert not any(os.fsencode(place) in contents for contents in first.values())


def test_the_fusesoc_core_names_files_that_exist(on_tiny):
    written = on_tiny("verilog", "verify")
    core = Path(written["fusesoc"]).read_text()
    assert core.startswith("CAPI=2:\n")
    assert f"toplevel: {written['top']}\n" in core
    named = [str(Path("build", name)) for name in re.findall(r"files: \[(.*)\]", core)]
    assert named == [written["waivers"], *written["files"]]


def test_the_page_places_the_fields_of_a_payload(on_tiny):
    page = Path(on_tiny("verilog", "attention")["page"]).read_text()
    assert "| `nodes[i].seed` | 24 + 131 i, for i < 2 | 32 |  |" in page
    assert "| `values[i]` | 0 + 8 i, for i < 1 | 8 | signed |" in page


@pytest.mark.parametrize("preset", ["ecpix5", "kv260"])
@pytest.mark.parametrize("design", [*UNITS, FOUR_PORT_CORE])
def test_every_port_and_field_is_explained(design, preset):
    config = load_config("kv260" if design in (FOUR_PORT_CORE, "recurrent", "router") else preset)
    rows = re.findall(r"^\| `.*", "\n".join(port_sections(ports_of(design, config))), re.MULTILINE)
    assert len(rows) > 15
    assert [row for row in rows if row.endswith("|  |")] == []


@pytest.mark.parametrize("unit", [unit for unit in UNITS if unit != "core"])
def test_a_page_lists_the_instructions_of_its_own_unit(on_tiny, unit):
    page = Path(on_tiny("verilog", unit)["page"]).read_text("utf-8")
    manual = (ROOT / "docs" / "units" / f"{unit}.md").read_text("utf-8")
    command = re.search(r"^\| `command` .*", manual, re.MULTILINE)[0]
    listed = re.findall(r"^## ([A-Z]+)$", page, re.MULTILINE)
    assert set(listed) == set(re.findall(r"\b[A-Z]{4,}\b", command))


def test_the_header_packs_every_record_as_python_does(on_tiny):
    on_tiny("verilog")
    rng, lines, expected = random.Random(0), [], []
    for kind in REGISTER_RECORDS:
        name, packed = kind.__name__.upper(), 0
        lines.append(f"uint32_t {name}[TERCET_{name}_WORDS] = {{0}};")
        for field in kind.layout():
            macro, value = f"{name}_{field.name.upper()}", rng.getrandbits(field.width)
            lines.append(f"TERCET_SET({name}, {macro}, -1); TERCET_SET({name}, {macro}, {value}u);")
            lines.append(f"show(TERCET_GET({name}, {macro}));")
            packed |= value << field.offset
            expected.append(value)
        lines.append(f"for (unsigned k = 0; k < TERCET_{name}_WORDS; k++) show({name}[k]);")
        expected += [packed >> 32 * k & 0xFFFF_FFFF for k in range(kind.word_count())]

    # The C example uses the other offsets.
    drafts = (Distribution(logits=0xABC),)
    request = Pass(base=0, program=0, instructions=0, nodes=(), writable=range(0), drafts=drafts)
    words = registers.request_words(request, load_config("tiny"))
    lines.append("show(TERCET_REG_DRAFTS); show(TERCET_COUNTER_MATMUL_CYCLES);")
    expected += [registers.REQUEST + 4 * words.index(0xABC), registers.COUNTERS + 4]

    show = '#include <stdio.h>\nvoid show(unsigned long x) { printf("%lu ", x); }\n'
    built = compile_c(show + "int main(void) {\n" + "\n".join(lines) + "\n}\n")
    assert built.returncode == 0, built.stderr
    assert list(map(int, subprocess.check_output(["./test"]).split())) == expected


def test_a_model_for_another_core_does_not_compile(on_tiny):
    on_tiny("verilog")
    written = on_tiny("export", "--set", "table_group=3")
    assert Path(written["memory"]).stat().st_size == written["bytes"]
    built = compile_c('#include "tercet_model.h"\nint main(void) { return 0; }\n')
    assert "another configuration" in built.stderr


@pytest.mark.parametrize("command", [["verilog", "matmul"], ["export"]], ids=lambda x: x[0])
def test_a_file_is_refused_as_the_folder(on_tiny, command):
    Path("taken").write_text("mine")
    assert "taken" in on_tiny(*command, "-o", "taken", status=2)["error"]
    assert Path("taken").read_text() == "mine"


def test_a_failed_export_replaces_nothing(on_tiny):
    Path("build/tercet_matmul.core").mkdir(parents=True)
    Path("build/tercet_matmul.v").write_text("mine")
    assert "tercet_matmul.core" in on_tiny("verilog", "matmul", status=2)["error"]
    assert Path("build/tercet_matmul.v").read_text() == "mine"
    assert len(list(Path("build").iterdir())) == 2
