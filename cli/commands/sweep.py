"""`tercet sweep`: the estimate at every combination of some values."""

import argparse
import re
import reprlib
from collections.abc import Mapping, Sequence
from typing import Any

from ...spec.settings import parse_settings, parse_truth, suggestion
from ...support.errors import InputError
from ...support.files import make_folder
from ...support.printable import one_line
from .. import options, studies

HELP = "estimate every combination of some configuration keys, contexts and storage flags"
_FILE_NAMES = {"csv": "sweep.csv", "plot": "sweep.png"}
_SHOWN = (
    *("tokens_per_second", "speculative_tokens_per_second", "joules_per_token"),
    *("luts", "bram18", "dsps", "fits"),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    studies.add_study_arguments(parser)
    parser.add_argument(
        "--vary",
        action="append",
        required=True,
        metavar="KEY=A,B,C",
        help="a configuration key, context or a storage flag, and its values; may be repeated",
    )
    options.add_output_argument(parser, lambda args: _FILE_NAMES.values())


def run(args: argparse.Namespace) -> dict:
    from ...perf.estimates.sweep import CONFIG_KEYS, sweep
    from ...perf.plots.estimates import plot_sweep
    from ...support.tables import text_table, write_csv

    axes = _axes(args.vary)
    options.refuse(args, axes, "--vary sets that")
    study = studies.request_from(args)
    rows = sweep(study, axes)

    make_folder(args.output)
    files = {role: args.output / name for role, name in _FILE_NAMES.items()}
    title = f"{one_line(study.model.name)} by {', '.join(axes)}"
    title += f", on {study.target.name}" if study.target else ""
    title += "" if "context" in axes else f", context {study.context:,}"
    write_csv(files["csv"], rows)
    plot_sweep(files["plot"], title, axes, rows)
    if not args.json:
        moved = [x for x in CONFIG_KEYS if x != "uram" and len({r[x] for r in rows} - {None}) > 1]
        keys = list(dict.fromkeys([*axes, *moved, *_SHOWN]))
        print(f"{title}: estimated\n\n{text_table(rows, keys)}")
        print("\nWrote {csv}, which says why a row does not fit, and {plot}".format(**files))
    return files | {"basis": "estimated", "rows": rows}


def _axes(assignments: Sequence[str]) -> dict[str, list[Any]]:
    from ...perf.estimates.sweep import CONFIG_KEYS, STORAGE_KEYS, WORK_KEYS

    parser = argparse.ArgumentParser()
    studies.add_study_arguments(parser)
    flags = {x.dest: x for x in parser._actions if x.dest in (*STORAGE_KEYS, *WORK_KEYS)}
    known, axes = [*flags, *CONFIG_KEYS], {}
    for assignment in assignments:
        typed, _, values = assignment.partition("=")
        if (key := typed.strip().lower().lstrip("-").replace("-", "_")) not in known:
            remedy = suggestion(key[:100], known) or f" The keys are {', '.join(known)}."
            raise InputError(f"--vary has no key {reprlib.repr(typed)}.{remedy}")
        if key in axes:
            raise InputError(f"{key} is varied twice. Give all its values to one --vary.")
        axes[key] = list(dict.fromkeys(_value(key, x.strip(), flags) for x in values.split(",")))
    return axes


def _value(key: str, text: str, flags: Mapping[str, argparse.Action]) -> Any:
    """It is read as its own flag, or --set, would read it."""
    if not text:
        raise InputError(f"--vary {key} lacks a value. Write it as --vary {key}=A,B,C.")
    if re.fullmatch(r"0\d\d", text):
        raise InputError(f"--vary {key} has the value {text}. Commas part values: write 1024.")
    if key not in flags:
        return parse_settings({key: text})[key]
    flag = flags[key]
    parse: Any = parse_truth if flag.nargs == 0 else flag.type or str.lower
    choices = (False, True) if flag.nargs == 0 else flag.choices
    try:
        value = parse(text)
    except (argparse.ArgumentTypeError, ValueError) as error:
        raise InputError(f"--vary {key}: {error}.") from None
    if choices and value not in choices:
        wanted = ", ".join(str(x).lower() for x in choices)
        raise InputError(f"--vary {key}: {reprlib.repr(text)} is not one of {wanted}.")
    return value
