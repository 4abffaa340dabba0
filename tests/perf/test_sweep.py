"""`tercet sweep`."""

import csv
import shutil
from itertools import product
from pathlib import Path

import pytest

from tercet.cli import main
from tercet.compiler.options import STORAGE_KEYS
from tercet.perf import estimate
from tercet.support.limits import MAX_SWEEP_ROWS

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def no_plot(monkeypatch):
    monkeypatch.setattr("tercet.perf.plots.estimates.plot_sweep", lambda *arguments: None)


def saved(result):
    return list(csv.DictReader(Path(result["csv"]).read_text().splitlines()))


def test_every_row_is_the_estimate_of_its_combination(tercet):
    varied = "--vary tokens=4,8 --vary Port-Bytes=32,64 --vary context=0,1e2 --vary planes=2"
    flags = f"--config kv260 --set clock_mhz=200 --energy idle_watts=1 {varied} -o new/out"
    status, result = tercet("sweep", *flags.split())
    rows = result["rows"]
    assert status == 0 and Path(result["plot"]).read_bytes().startswith(b"\x89PNG")
    points = [(x["tokens"], x["port_bytes"], x["context"], x["planes"]) for x in rows]
    assert points == list(product((4, 8), (32, 64), (0, 100), (2,)))
    for row, (tokens, port, context, planes) in zip(rows, points, strict=True):
        overrides = {"tokens": tokens, "port_bytes": port, "clock_mhz": 200}
        alone = estimate(
            config="kv260",
            overrides=overrides,
            context=context,
            planes=planes,
            energy={"idle_watts": 1},
        )
        assert row.items() >= {x: y for x, y in alone.items() if not isinstance(y, dict)}.items()
        assert (row["vector_lanes"], row["memory_rate"]) == (tokens, 50.9 * port / 64)
    as_text = [{key: "" if x is None else str(x) for key, x in row.items()} for row in rows]
    assert saved(result) == as_text


def test_a_combination_that_is_no_core_has_a_row_that_says_why(tercet, capsys):
    flags = "sweep --vary tokens=1,2 --vary vector_lanes=2,1".split()
    first, *others = tercet(*flags)[1]["rows"]
    assert "vector_lanes is 2" in first["obstacle"] and not first["fits"]
    assert first["tokens_per_second"] is None and list(first) == list(others[0])
    assert [row["fits"] for row in others] == [True] * 3
    assert main.main(flags) == 0
    assert "1 2 - - - - - - no" in " ".join(capsys.readouterr().out.split())


@pytest.mark.parametrize("key", STORAGE_KEYS)
def test_every_storage_flag_can_be_varied(tercet, no_plot, key):
    parser = main._parsers(main._commands("sweep"))[1]["sweep"]
    (flag,) = (x for x in parser._actions if x.dest == key)
    values = list((False, True) if flag.nargs == 0 else flag.choices or (1, 2))
    typed = f"{flag.option_strings[0].lstrip('-')}={','.join(map(str, values))}"
    rows = tercet("sweep", "--shape", "smollm2-135m", "--context", 1024, "--vary", typed)[1]["rows"]
    assert [row.pop(key) for row in rows] == values and rows[0] != rows[1]


def test_values_are_read_as_those_of_set_are(tercet, no_plot):
    varied = "--vary", "memory_bytes= 8MiB, 1e8", "--vary", "uram=yes,no", "--vary", "tokens=4.0,4"
    rows = tercet("sweep", "--config", "kv260", *varied)[1]["rows"]
    points = [(x["memory_bytes"], x["uram"], x["uram_blocks"] > 0) for x in rows]
    assert points == [(size, x, x) for size in (8 << 20, 10**8) for x in (True, False)]


def test_an_image_keeps_its_storage(tercet, no_plot):
    tercet("compile", "-o", "a.tercet", "--config", "tiny")
    assert len(tercet("sweep", "a.tercet", "--vary", "tokens=1,4")[1]["rows"]) == 2
    assert len(tercet("sweep", "a.tercet", "--vary", "port_bytes=4,8")[1]["rows"]) == 2
    status, result = tercet("sweep", "a.tercet", "--vary", "planes=2,3")
    assert status == 2 and "is fixed" in result["error"]


def test_a_name_is_no_formula_in_the_csv(tercet, no_plot):
    shutil.copytree(FIXTURES / "llama", "=1+1")
    result = tercet("sweep", "=1+1", "--vary", "memory_bytes=4096")[1]
    assert saved(result)[0]["obstacle"].startswith("'=1+1 does not fit")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "--vary"),
        ("--vary tokens", "lacks a value"),
        ("--vary tokens=1,,2", "lacks a value"),
        ("--vary token=1", "Did you mean tokens"),
        ("--vary tokens=1,17", "tokens is 17"),
        ("--vary tokens=1,many", "tokens is 'many'"),
        ("--vary planes=4,6", "from 1 to 5"),
        ("--vary context=-1", "whole number"),
        ("--vary context=1,024", "write 1024"),
        ("--vary tokens=1 --vary TOKENS=2", "varied twice"),
        ("--vary tokens=1 --set tokens=2", "both --set and --vary"),
        ("--vary tokens=4,8 --config kv260 --set vector_lanes=8", "vector_lanes is 8"),
        ("--vary context=1 --board basys", "unknown board"),
        pytest.param(
            f"--vary context={','.join(map(str, range(MAX_SWEEP_ROWS + 1)))}",
            "past the limit",
            id="many",
        ),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(tercet, flags, message):
    status, result = tercet("sweep", *flags.split())
    assert status == 2 and message in result["error"] and not Path("build").exists()
