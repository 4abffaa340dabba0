"""`tercet verilog`: write a unit as Verilog, with what another design needs to use it."""

import argparse

from ...sim.designs import FOUR_PORT_CORE, is_core, top_name
from ...spec.config import Config
from .. import memory_ports, options

HELP = "write a unit as Verilog, with lint waivers, a C header and a FuseSoC core"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_unit_arguments(parser)
    options.add_output_argument(parser, _file_names)
    memory_ports.add_count_argument(parser)


def run(args: argparse.Namespace) -> dict:
    from ...export.bundle import design_files
    from ...support.files import make_folder, write_files

    design, config = _design(args)
    make_folder(args.output)
    files, top = design_files(design, config), top_name(design)
    write_files(args.output, dict(files.values()))
    paths = {role: args.output / name for role, (name, _) in files.items()}
    verilog = paths.pop("verilog")
    if not args.json:
        print(f"Wrote {verilog}, whose top module is {top}")
        print(f"Beside it: {', '.join(path.name for path in paths.values())}")
    return {"files": [verilog], "top": top, **paths}


def _design(args: argparse.Namespace) -> tuple[str, Config]:
    config = options.config_from(args)
    return FOUR_PORT_CORE if memory_ports.has_four(args, config) else args.unit, config


def _file_names(args: argparse.Namespace) -> list[str]:
    design, _ = _design(args)
    suffixes = (".v", ".vlt", ".md", ".toml", ".core", *([".h"] if is_core(design) else []))
    return [top_name(design) + suffix for suffix in suffixes]
