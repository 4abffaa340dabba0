"""No command writes over what it reads. The tests find the commands and their flags themselves."""

import os
import shutil
from pathlib import Path

import pytest

from tercet.cli import main, paths
from tercet.support.files import replace_atomically

FIXTURES = Path(__file__).parents[1] / "fixtures"
COMMANDS = main._commands("")
PARSERS = main._parsers(COMMANDS)[1]
NEEDED = {
    "build": ["ulx3s"],
    "check": ["--waves=0"],
    "run": ["--waves=0"],
    "compare": ["tiny", "tiny"],
    "cosim": ["matmul"],
    "sweep": ["--vary", "tokens=1"],
    "selftest": ["--port=uio:a/b"],
}
# The arguments that take a word of the user's, and name no file.
WORDS = {
    *("prompt", "system", "stop", "set", "port", "case", "proof"),
    *("api_key", "model_name", "vary", "energy", "ip", "waves", "cable", "regex"),
}


def of_type(command, wanted):
    return [x for x in PARSERS[command]._actions if wanted(x.type)]


def words(action, value):
    return [*action.option_strings[-1:], str(value)]


OUTPUTS = [
    pytest.param(command, action, id=f"{command} {action.option_strings[-1]}")
    for command in COMMANDS
    for action in of_type(command, lambda x: isinstance(x, paths.Output))
]


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(FIXTURES / "llama3", "m")
    Path("given.toml").write_text('preset = "tiny"\n')
    return tmp_path


@pytest.fixture
def idle(monkeypatch):
    """Commands do nothing, so whatever is refused was refused before their work."""
    for command in COMMANDS.values():
        monkeypatch.setattr(command, "run", lambda args: {})
        monkeypatch.setattr(command, "succeeded", lambda result: True, raising=False)


def declared(command, *arguments):
    args = PARSERS[command].parse_args(arguments)
    return [path for _, path, _ in paths.outputs(PARSERS[command]._actions, args)]


def test_every_argument_says_whether_it_names_a_file():
    for command, parser in PARSERS.items():
        if of_type(command, lambda x: isinstance(x, paths.Output)):
            plain = {x.dest for x in parser._actions if x.type is None and x.nargs != 0}
            assert plain <= WORDS, command
    writers = {"bench", "build", "check", "compile", "cosim", "coverage", "estimate", "explore"}
    assert {x.values[0] for x in OUTPUTS} >= writers | {"export", "run", "verilog"}


@pytest.mark.parametrize(("command", "output"), OUTPUTS)
def test_no_output_may_be_any_input(tercet, here, idle, command, output):
    named = "out" if output.type.names else "out" + "".join(output.type.suffixes[:1])
    writing = [*NEEDED.get(command, []), *words(output, named)]
    assert tercet(command, *writing)[0] == 0
    inputs = of_type(command, lambda x: x is Path or isinstance(x, paths.NamedInput))
    assert inputs or command == "selftest"
    Path("out").mkdir() if output.type.names else None
    for source in inputs:
        if source.type is paths.BOARD:
            continue  # tests/fpga/test_board_files.py has one to give
        is_model = source.type is paths.MODEL
        given, victim = ("m", "m/config.json") if is_model else ("given.toml", "given.toml")
        if {source.dest, output.dest} == {"replay", "dump"}:
            continue  # they exclude each other
        for path in declared(command, *writing):
            path.parent.mkdir(exist_ok=True)
            for link in (os.link, os.symlink):
                link(here / victim, path)
                status, result = tercet(command, *writing, *words(source, given))
                assert status == 2 and "is an input" in result["error"], (source.dest, path)
                path.unlink()


@pytest.mark.parametrize(
    ("model", "victim"),
    [
        *(("m", f"m/{path.name}") for path in sorted((FIXTURES / "llama3").iterdir())),
        ("m/config.json", "m/tokenizer.json"),
        ("m", "m/../m/config.json"),
        ("m", "absent/../m/config.json"),
        ("m", "linked/config.json"),
        ("linked", "m/config.json"),
        ("~/m", "~/m/config.json"),
        ("m", "m/more/tools.jinja"),
        ("v.tercet", "./v.tercet"),
        ("model.gguf", "model.gguf"),
        ("m/model.gguf", "m/tokenizer.json"),
        (".", "model.gguf"),
        ("owner/name", "hub/models--owner--name/snapshots/1/config.json"),
        ("owner/name@main/model.gguf", "hub/models--owner--name/blobs/2"),
    ],
)
def test_every_file_of_a_model_is_kept(tercet, here, idle, monkeypatch, model, victim):
    monkeypatch.setenv("HOME", str(here))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(here / "hub"))
    blob = here / "hub/models--owner--name/blobs/2"
    for path in map(Path, ("v.tercet", "model.gguf", "m/model.gguf", "m/more/tools.jinja", blob)):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    (blob.parents[1] / "snapshots/1").mkdir(parents=True)
    (blob.parents[1] / "snapshots/1/config.json").symlink_to(blob)
    Path("linked").symlink_to("m")
    for naming in ([model], ["--draft", model]):
        status, result = tercet("run", *naming, "--logits", victim)
        assert status == 2 and "is an input" in result["error"]


def test_the_demo_model_is_kept(tercet, idle):
    config = Path(main.__file__).parents[1] / "model" / "demo" / "config.json"
    assert "is an input" in tercet("bench", "--timeline", config)[1]["error"]


def test_results_beside_a_model_can_be_made_again(tercet, here, idle):
    for name in ("a.tercet", "a.npy", "a.png", "tercet_model.bin"):
        Path("m", name).touch()
    Path("m/trace.json").write_text('{"traceEvents": []}')
    Path("tiny").mkdir()
    Path("tiny/tercet_core.toml").touch()
    for arguments in (
        "compile m -o m/a.tercet",
        "run m --logits m/a.npy",
        "bench m --plot m/a.png --timeline m/trace.json",
        "export m -o m",
        "verilog --config tiny -o tiny",
    ):
        assert tercet(*arguments.split()) == (0, {}), arguments


def test_two_outputs_may_not_be_one_file(tercet, here, idle):
    Path("out").mkdir()
    Path("out/tercet_core.v").symlink_to("tercet_core.h")
    for arguments in ("bench --plot a.png --timeline out/../a.png", "verilog -o out"):
        status, result = tercet(*arguments.split())
        assert status == 2 and "the same file" in result["error"]


@pytest.mark.parametrize(("command", "output"), OUTPUTS)
def test_a_path_that_cannot_be_written_is_refused_at_once(tercet, here, idle, command, output):
    Path("loop").symlink_to("loop")
    for named in ("given.toml/a.png", "loop/a.png", "x" * 300 + ".png", ""):
        status, result = tercet(command, *NEEDED.get(command, []), *words(output, named))
        assert status == 2 and ("Cannot write" if named else "empty") in result["error"], named


def test_a_file_that_was_not_declared_is_still_kept(tercet, here, monkeypatch):
    def forgetful(args):
        with replace_atomically(Path("m/config.json")):
            return {}

    monkeypatch.setattr(COMMANDS["info"], "run", forgetful)
    assert tercet("info", "m")[0] == 2
    assert Path("m/config.json").read_bytes() == (FIXTURES / "llama3/config.json").read_bytes()


@pytest.mark.parametrize(
    "arguments",
    [
        "verilog --config tiny",
        "verilog matmul --config tiny",
        "export --config tiny",
        "sweep --vary tokens=1",
        "explore --set tokens=1 --set tile_rows=512 --set table_group=5",
    ],
)
def test_a_command_writes_the_files_that_it_declares(tercet, here, arguments):
    arguments = [*arguments.split(), "-o", "new/out"]
    assert tercet(*arguments)[0] == 0
    assert sorted(Path("new/out").iterdir()) == sorted(declared(*arguments))
