# amaranth: UnusedElaboratable=no
"""What programs can rely on in the Tercet that Python finds, as a set of facts on each subject.

A fact that starts with ! is a demand on the caller. Only public names and commands are used. On a
release, run `python survey.py > interface-N.json`.
"""

import argparse
import contextlib
import dataclasses
import inspect
import io
import json
import re
import tempfile
import typing
from importlib import import_module
from pathlib import Path
from unittest import mock

from tercet.cli.main import main
from tercet.host import load, load_config

MODULES = (
    "tercet.host",
    "tercet.perf",
    "tercet.fpga.board",
    "tercet.fpga.litex",
    "tercet.rtl",
    "tercet.golden",
    "tercet.sim.benches",
)
# Members that Tercet's own modules share. The docs leave them out, so they are not promised.
INTERNAL = {
    "Runner": "open_loop replace_drafter",
    "PassRecord": "meanwhile_seconds",
    "Verdict": "proposals",
    "Board": "check check_baud loader_names",
    "DramChip": "lanes shape word_bytes",
} | dict.fromkeys(("MatmulEngine", "VectorUnit", "AttentionUnit", "Verifier"), "rams")
UNITS = ("matmul", "attention", "vector", "verify", "core")
# Quick ones, which need no more than the tiny core.
COMMANDS = (
    "run --config tiny --prompt ROMEO: --max-new 3",
    "check --config tiny --max-new 1",
    "bench --config tiny --context 1 --prompt-tokens 2 --sequences 2",
    "bench --config tiny --prompts prompts.jsonl --max-new 4 --costs estimated",
    "compile --config tiny -o demo.tercet",
    "eval --text text.txt --windows 1",
    "info",
    "estimate --sequences 2",
    "sweep --config tiny --vary tokens=1,2",
    "export --config tiny",
    "verilog --config tiny",
    "cosim matmul --config tiny",
    "fuzz --config tiny --cases 1",
    "run --max-new many",
)
# These describe a version, so only their names are promised.
VARYING = re.compile(r"INTERFACE_VERSION|IDENTITY_\w+|CONFIG_CHECKSUM|MODEL_\w+")


def python():
    for module in map(import_module, MODULES):
        yield module.__name__, set(module.__all__)
        for name in module.__all__:
            subject, item = f"{module.__name__}.{name}", getattr(module, name)
            if inspect.isclass(item):
                yield from _class(subject, item)
            else:
                yield f"{subject}()", _parameters(item)
    with load(backend="golden") as runner:
        for name in ("encode", "decode", "chat"):
            yield f"Runner.tokenizer.{name}()", _parameters(getattr(runner.tokenizer, name))


def _class(subject, kind):
    own = [base for base in kind.__mro__ if base.__module__.startswith("tercet")]
    members = {name for base in own for name in vars(base) if not name.startswith("_")}
    members |= {name for name in ("__enter__", "__exit__") if hasattr(kind, name)}
    bases = {f"is:{x.__name__}" for x in kind.__mro__[1:-1] if x.__module__ == "builtins"}
    if dataclasses.is_dataclass(kind):
        members |= {field.name for field in dataclasses.fields(kind)}
    elif issubclass(kind, tuple):
        members.add(f"unpacks:{','.join(kind._fields)}")
    elif subject.startswith("tercet.rtl"):
        members |= {*kind(load_config("tiny")).signature.members}
    members -= {*INTERNAL.get(kind.__name__, "").split()}
    yield subject, members | bases
    # Only Tercet makes the others, so their constructors may change.
    if kind.__name__ == "Guess" or not subject.startswith("tercet.host"):
        yield f"{subject}()", _parameters(kind if issubclass(kind, tuple) else kind.__init__)
    for name in sorted(members):
        if inspect.isfunction(method := getattr(kind, name, None)) and not name.startswith("_"):
            yield f"{subject}.{name}()", _parameters(method)


def _parameters(function):
    facts = {"await", "!await"} if inspect.iscoroutinefunction(function) else set()
    parameters = [x for x in inspect.signature(function).parameters.values() if x.name != "self"]
    for place, x in enumerate(parameters):
        if x.kind == x.VAR_KEYWORD:  # **options: Unpack[SomeTypedDict]
            facts |= {key for keys in typing.get_args(x.annotation) for key in keys.__annotations__}
            continue
        facts.add(x.name)
        default = getattr(x.default, "__name__", repr(x.default))
        facts.add(f"!{x.name}" if x.default is x.empty else f"{x.name}={default}")
        if x.kind != x.KEYWORD_ONLY:
            facts.add(f"{place}:{x.name}")
    return facts


def flags():
    parser = mock.patch.object(argparse.ArgumentParser, "parse_args", autospec=True)
    with parser as parse, contextlib.suppress(SystemExit):
        parse.side_effect = SystemExit
        main(["--help"])
    [commands] = [x.choices for x in parse.call_args.args[0]._actions if x.dest == "command"]
    for name, command in commands.items():
        facts, positional = set(), [x for x in command._actions if not x.option_strings]
        for action in command._actions:
            spellings = action.option_strings or [f"#{positional.index(action) + 1}"]
            facts |= {x + {0: "", "+": "=..."}.get(action.nargs, "=") for x in spellings}
            facts |= {f"{spellings[-1]}={choice}" for choice in action.choices or ()}
            if action.required and action.nargs not in ("?", "*"):
                facts.add(f"!{spellings[-1]}")
        yield f"tercet {name}", facts


def results():
    with _empty_folder():
        Path("prompts.jsonl").write_text('{"category": "verse", "prompt": "ROMEO:"}')
        Path("text.txt").write_text("My lord, I pray you, speak to the king.\n" * 60)
        for command in COMMANDS:
            yield f"tercet {command} --json", set(_keys(_tercet(command)))


def _keys(value, path=""):
    """Tables whose rows are named after the design's parts are followed no further."""
    if isinstance(value, list):
        for item in value:
            yield from _keys(item, path)
    elif isinstance(value, dict) and not path.endswith(("points.", "steps.", "units.")):
        for key, item in value.items():
            name = path + key.replace(" ", "_")
            yield name
            # Every phase has the same keys.
            if not path.endswith("phases.") or key == "decode":
                yield from _keys(item, f"{name}.")


def hardware():
    with _empty_folder():
        for unit in UNITS:
            made = _tercet(f"verilog {unit} --config tiny")
            yield made["top"], _ports(Path(made["files"][0]).read_text(), made["top"])
            yield f"{made['top']} fields", _fields(Path(made["page"]).read_text())
        _tercet("export --config tiny")
        for header in sorted(Path("build").glob("*.h")):
            macros = re.findall(r"#define TERCET_(\w+) ?(\S*)", header.read_text())
            yield header.name, {x if VARYING.fullmatch(x) else f"{x}={y}" for x, y in macros}
            if keys := [x for x, _ in macros if re.match("CONFIG_(?!CHECKSUM)", x)]:
                yield "identity registers", {f"{2 + k}:{key}" for k, key in enumerate(keys)}


def _ports(verilog, top):
    module = re.search(rf"(?ms)^module {top}\(.*?^endmodule", verilog)[0]
    facts = set()
    for flow, high, name in re.findall(r"(?m)^ *(input|output) (?:\[(\d+):0\] )?(\w+);", module):
        # An instruction may gain fields at its top: a narrower wire leaves them zero.
        grows = name == "s_axis_command_tdata" and top in ("tercet_attention", "tercet_vector")
        facts.add(f"{flow}:{name}" if grows else f"{flow}:{name}:{int(high or 0) + 1}")
        if flow == "input":
            facts.add(f"!{name}")
    return facts


def _fields(page):
    """Where each field of a port lies, as its page says: port.field@lowest bit:bits."""
    facts = set()
    for port, section in re.findall(r"(?ms)^### (\w+)\n(.*?)(?=^#|\Z)", page):
        if port.endswith("_tdata") or port == "probe":
            rows = re.findall(r"(?m)^\| `(\S+)` \| (\d+)[^|]*\| (\d+) \|", section)
            facts |= {f"{port}.{name}@{low}:{bits}" for name, low, bits in rows}
    return facts


def _tercet(command):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        main([*command.split(), "--json"])
    return json.loads(output.getvalue())


@contextlib.contextmanager
def _empty_folder():
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        yield


PARTS = (python, flags, results, hardware)

if __name__ == "__main__":
    record = {x.__name__: {name: " ".join(sorted(facts)) for name, facts in x()} for x in PARTS}
    print(json.dumps(record, indent=1))
