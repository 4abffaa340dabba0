"""What commands print, wherever it goes and whatever the user's names hold."""

import json
import math
import os
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from tercet.cli import main, streams

FIXTURES = Path(__file__).parents[1] / "fixtures"
COMMANDS = main._commands("")
NEEDED = {
    "build": ["ulx3s"],
    "virtual-board": ["ulx3s"],
    "selftest": ["--port=uio:a/b"],
    "compare": ["tiny", "tiny"],
    "compile": ["-o", "a.tercet"],
    "eval": ["--text", "a"],
    "sweep": ["--vary", "tokens=1"],
}
ODD = os.fsdecode(b"caf\xe9 $\\x$ <&> \x1b[2J\x07\r\xc2\x9b {0} %s *")


def has_controls(text):
    return not text.replace("\n", "").isprintable()


@pytest.mark.parametrize("as_json", [[], ["--json"]], ids=["text", "json"])
@pytest.mark.parametrize("command", COMMANDS)
def test_a_full_disk_is_a_message(monkeypatch, capsys, tmp_path, command, as_json):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(COMMANDS[command], "run", lambda args: print("result") or {})
    monkeypatch.setattr(COMMANDS[command], "succeeded", lambda result: True, raising=False)
    with Path("/dev/full").open("w") as full:
        monkeypatch.setattr(sys, "stdout", full)
        assert main.main([command, *NEEDED.get(command, []), *as_json]) == 1
    assert "cannot write to standard output: No space" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("line", "status", "printed"),
    [
        ("info --json >/dev/full", 1, "standard output"),
        ("info --json >&-", 1, "standard output"),
        ("--help >/dev/full", 1, "standard output"),
        ("nothing --json >/dev/full", 1, "invalid choice"),
        ("nothing 2>/dev/full", 2, ""),
        ("nothing --json 2>&-", 2, '{"error"'),
    ],
)
def test_a_failed_stream_leaves_no_traceback(line, status, printed):
    command = ["sh", "-c", f'"$0" -m tercet.cli {line}', sys.executable]
    ended = subprocess.run(command, capture_output=True, text=True)
    assert ended.returncode == status and printed in ended.stdout + ended.stderr
    assert "Error" not in ended.stderr and "tercet:" not in ended.stdout


def test_json_is_standard(capsys):
    streams.print_json({"a": [math.inf, (np.float64("nan"), 1.5)], "\udce9": "\udce9é"})
    assert json.loads(capsys.readouterr().out) == {"a": [None, [None, 1.5]], "\\udce9": "\\udce9é"}


@pytest.mark.parametrize(
    "arguments",
    [
        ["info", ODD],
        ["info", ODD + "/missing"],
        ["info", "--config", ODD + "?"],
        ["compile", ODD, "-o", ODD + ".tercet"],
        ["export", ODD, "-o", ODD],
        ["estimate", ODD, "--plot", "plot.svg"],
        ["estimate", ODD, "--plot", "plot.pdf", "--set", "memory_bytes=4096"],
        ["explore", ODD, *"--set tokens=1 --set tile_rows=512 --set table_group=5".split()],
        ["sweep", ODD, "--vary", "memory_bytes=4096,1e8"],
        ["bench", ODD, *"--prompts p.jsonl --costs estimated --max-new 3 --plot plot.svg".split()],
    ],
    ids=lambda arguments: arguments[0],
)
def test_an_odd_name_stays_harmless_text(tmp_path, monkeypatch, capsys, arguments):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(FIXTURES / "llama3", ODD)
    Path("p.jsonl").write_text(json.dumps({"category": ODD + "\0", "prompt": "a"}))
    status = main.main(arguments)
    assert status == (2 if arguments[-1].endswith(("missing", "?")) else 0)
    printed = "".join(capsys.readouterr())
    assert "$\\x$" in printed and not has_controls(printed)
    if "plot.svg" in arguments:
        ElementTree.parse("plot.svg")


@pytest.mark.parametrize(("terminal", "shown"), [(False, "a\x1b[2J\r\n"), (True, "a\\x1b[2J\\r\n")])
def test_generated_text_is_exact_except_on_a_terminal(monkeypatch, capsys, terminal, shown):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: terminal)
    main.main(["run", "--backend", "golden", "--max-new", "0", "--prompt", "a\x1b[2J\r"])
    assert capsys.readouterr().out == shown
