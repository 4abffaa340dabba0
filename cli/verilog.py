"""`tercet verilog`: write a unit as Verilog."""

import argparse
from pathlib import Path

from ..sim.designs import top_name, unit_verilog
from ..spec.errors import InputError
from ..spec.files import replace_atomically
from . import options

HELP = "write a unit as Verilog"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_unit_arguments(parser)
    parser.add_argument(
        "-o", "--output", type=Path, default=Path("build"), metavar="DIR", help="(default: build)"
    )


def run(args: argparse.Namespace) -> dict:
    config, top = options.config_from(args), top_name(args.unit)
    try:
        args.output.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"cannot make the folder {args.output}: {error.strerror}; choose another with -o"
        ) from None
    verilog, path = unit_verilog(args.unit, config), args.output / f"{top}.v"
    with replace_atomically(path) as file:
        file.write(verilog.encode())
    if not args.json:
        print(f"Wrote {path}, whose top module is {top}")
    return {"files": [str(path)], "top": top}
