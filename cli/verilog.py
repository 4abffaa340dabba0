"""`tercet verilog`: write a unit as Verilog."""

import argparse
from pathlib import Path

from ..sim.designs import FOUR_PORT_CORE, top_name, unit_verilog
from ..spec.errors import InputError
from ..spec.files import replace_atomically
from . import options

HELP = "write a unit as Verilog"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_unit_arguments(parser)
    parser.add_argument(
        "-o", "--output", type=Path, default=Path("build"), metavar="DIR", help="(default: build)"
    )
    parser.add_argument(
        "--axi-ports",
        type=int,
        choices=(1, 4),
        help="AXI masters of the core (default: 4 for a port of 64 bytes, as the KV260 needs)",
    )


def run(args: argparse.Namespace) -> dict:
    config, design = options.config_from(args), args.unit
    if design != "core" and args.axi_ports:
        raise InputError(f"only the core has AXI masters; leave out --axi-ports for {design}")
    if design == "core" and (args.axi_ports or (4 if config.port_bytes == 64 else 1)) == 4:
        design = FOUR_PORT_CORE
    top = top_name(design)
    try:
        args.output.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"cannot make the folder {args.output}: {error.strerror}; choose another with -o"
        ) from None
    verilog, path = unit_verilog(design, config), args.output / f"{top}.v"
    with replace_atomically(path) as file:
        file.write(verilog.encode())
    if not args.json:
        print(f"Wrote {path}, whose top module is {top}")
    return {"files": [str(path)], "top": top}
