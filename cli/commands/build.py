"""`tercet build`: a bitstream for a board with its reports, or a project for Vivado."""

import argparse
from typing import TYPE_CHECKING

from ...fpga.protocol import BAUD_RATES, DEFAULT_IP
from ...spec.config import PRESETS
from ...support.errors import InputError
from ..boards import add_board_arguments, check_link, is_kv260, is_litex, key_from, litex_from
from ..options import add_config_arguments, add_output_argument, config_from, refuse
from ..values import whole_number

if TYPE_CHECKING:
    from pathlib import Path

    from ...fpga.flow.bitstream import Build
    from ...fpga.litex.project import Project
    from ...fpga.litex.targets import Target

HELP = "build a bitstream for a board"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_board_arguments(parser)
    add_output_argument(parser, _file_names)
    parser.add_argument("--program", action="store_true", help="load it with openFPGALoader")
    parser.add_argument("--no-route", action="store_true", help="only write the sources")
    parser.add_argument(
        "--ip", metavar="ADDRESS", help=f"of a board on Ethernet (default: {DEFAULT_IP})"
    )
    parser.add_argument(
        "--baud",
        type=whole_number(1),
        choices=BAUD_RATES,
        default=BAUD_RATES[0],
        help=f"of the serial line (default: {BAUD_RATES[0]})",
    )
    parser.add_argument(
        "--seed",
        type=whole_number(1, 2**31 - 1),
        default=1,
        metavar="N",
        help="of the placer; another may meet timing (default: 1)",
    )
    add_config_arguments(parser)


def run(args: argparse.Namespace) -> dict:
    check_link(args)
    if args.program and args.no_route:
        raise InputError("--no-route makes no bitstream to load: leave it out, or else --program")
    if args.no_route and not is_litex(args):
        refuse(args, ["seed"], "--no-route places nothing")
    if is_litex(args):
        return _litex(args)
    if args.ip is not None:
        raise InputError(f"{args.board} has no Ethernet: leave out --ip, or name a litex:TARGET")
    return _kit(args) if is_kv260(args) else _board(args)


def succeeded(result: dict) -> bool:
    """Only missed timing leaves a routed design without a bitstream."""
    return result["bitstream"] is not None or "timing" not in result


def _kit(args: argparse.Namespace) -> dict:
    from ...export import kit
    from ...export.bundle import write_files
    from ...fpga.flow.fit import check_estimate
    from ...perf.area_model import estimate_area
    from ...perf.memories import memories, memory_area
    from ...perf.targets import XCK26
    from ...support.files import make_folder

    why = "The KV260 is built by Vivado and loaded by its own Linux"
    refuse(args, ["program", "baud", "seed"], why)
    config = config_from(args, PRESETS["kv260"])
    kit.check_config(config)
    check_estimate("kv260", XCK26, estimate_area(config, "xcup"))
    make_folder(args.output)
    every = (memory for unit in memories(config).values() for memory in unit)
    blocks = {(x.width, x.depth) for x in every if memory_area(x, "xcup").bram18}
    files = kit.kit_files(config, blocks)
    write_files(args.output, files)
    bitstream = None if args.no_route else kit.run_vivado(args.output)
    if not args.json:
        built = f"with {bitstream.name}" if bitstream else "but no bitstream, which needs Vivado"
        print(f"Wrote the kit to {args.output}, {built}. Its README.md has the next steps.")
    return {"files": [args.output / name for name in files], "bitstream": bitstream}


def _board(args: argparse.Namespace) -> dict:
    from ...fpga.board import find_board
    from ...fpga.flow.bitstream import build_bitstream, elaborate_board, source_names
    from ...fpga.flow.fit import check_estimate
    from ...fpga.flow.tools import require_tool
    from ...perf.area_model import area_by_unit, estimate_area
    from ...support.files import make_folder

    # Everything that can be refused is refused before the long work.
    board = find_board(args.board)
    config = config_from(args, board.config)
    board.check(config)
    board.check_baud(args.baud, config)
    if args.program:
        require_tool("openFPGALoader")
    if args.no_route:
        engine = area_by_unit(config, board.family)["matmul"]
        area = estimate_area(config, board.family) if board.core.__name__ == "Core" else engine
        check_estimate(board.name, board.capacity, area)
    make_folder(args.output)
    if not args.no_route:
        return _deliver(args, build_bitstream(board, config, args.baud, args.seed))
    design = elaborate_board(board, config, args.baud)
    texts = design.rtlil, design.dram, design.constraints
    files = _write(args, dict(zip(source_names(board), texts, strict=True)))
    return {"files": files, "bitstream": None}


def _litex(args: argparse.Namespace) -> dict:
    from dataclasses import asdict

    from ...fpga.litex.project import make_project, route_project
    from ...fpga.litex.sizing import check_room
    from ...fpga.protocol import UDP_PORT
    from ...perf.area_model import estimate_area
    from ...support.process import announce

    target, link, config = litex_from(args)
    _check_litex_flags(args, target, link)
    if args.no_route:
        check_room(target, link, config, estimate_area)
    ip = DEFAULT_IP if args.ip is None else args.ip
    project = make_project(target, config, link, ip, args.baud, args.seed, key=key_from(args, link))
    port = f"udp://{ip}:{UDP_PORT}" if link == "ethernet" else None
    announce(
        f"{target.name} ({target.device}): {config.tokens} tokens a pass, a port of "
        f"{config.port_bytes} bytes, {config.memory_bytes >> 20} MiB, {config.clock_mhz:g} MHz, "
        f"on {port or 'its serial pins'}"
    )
    result = {"board": target.name, "device": target.device, "link": link, "port": port}
    result |= {"config": asdict(project.config), "files": _write(args, project.files, bool(port))}
    if args.no_route:
        return result | {"bitstream": None}
    if target.family == "ecp5":
        return result | _deliver(args, route_project(project, args.seed))
    return result | _through_vivado(args, project)


def _check_litex_flags(args: argparse.Namespace, target: "Target", link: str) -> None:
    from ...fpga.flow.tools import require_tool

    refuse(args, ["baud" if link == "ethernet" else "ip"], f"The board's link is {link}")
    if target.family != "ecp5":
        refuse(args, ["seed"], "Only nextpnr's placer takes a seed")
    if not target.chip and not args.no_route:
        raise InputError(
            f"Tercet has no flow for the {target.device} of {target.name}: add --no-route, and "
            "build the project with the vendor's tools"
        )
    if args.program and not target.loader_names:
        raise InputError(
            f"Tercet does not know openFPGALoader's name for {target.name}: leave out --program, "
            "and load the bitstream with the board's own tool"
        )
    if args.program:
        require_tool("openFPGALoader")


def _through_vivado(args: argparse.Namespace, project: "Project") -> dict:
    from ...fpga.flow.bitstream import program
    from ...fpga.litex.project import run_vivado, synthesise_project
    from ...support.errors import TercetError

    target, report = project.target, synthesise_project(project)
    if not args.json:
        print(f"{report}\n\nBy Yosys's count, it fits the {target.device}.")
    bitstream = run_vivado(target.name, args.output)
    how = f"run `vivado -mode batch -source {target.name}.tcl` in {args.output}"
    if args.program and not bitstream:
        raise TercetError(f"there is no Vivado on PATH, so no bitstream to load: {how}")
    if args.program and bitstream:
        program(target, bitstream)
    if not args.json:
        print(f"Wrote {bitstream}" if bitstream else f"For the bitstream, {how}.")
    return {"bitstream": bitstream, "synthesis": report.to_json()}


def _write(args: argparse.Namespace, files: dict[str, str], private: bool = False) -> "list[Path]":
    from ...export.bundle import write_files
    from ...support.files import make_folder

    make_folder(args.output)
    write_files(args.output, files, private)
    if not args.json:
        print(f"Wrote {', '.join(files)} to {args.output}")
    return [args.output / name for name in files]


def _deliver(args: argparse.Namespace, build: "Build") -> dict:
    from ...fpga.flow.bitstream import program
    from ...support.process import announce

    bitstream = build.save(args.output)
    if not args.json:
        print(build)
    if bitstream is None:
        announce(
            "Timing was missed, so there is no bitstream: try another --seed, or lower clock_mhz"
        )
    else:
        announce(f"Wrote {bitstream}")
        if args.program:
            program(build.board, bitstream)
    timing = build.timing
    headline = {
        "bitstream": bitstream,
        "fmax_mhz": timing.fmax_mhz,
        "target_mhz": timing.target_mhz,
    }
    return headline | build.to_json()


def _file_names(args: argparse.Namespace) -> list[str]:
    if is_kv260(args):
        from ...export import kit

        return [*kit.file_names(), kit.BITSTREAM, kit.LOG]

    from ...fpga.board import find_board
    from ...fpga.flow.bitstream import file_names, source_names

    if not is_litex(args):
        board = find_board(args.board)
        return source_names(board) if args.no_route else file_names(board)

    from ...fpga.litex.project import known_names
    from ...fpga.litex.targets import find_target

    target = find_target(args.board)
    return known_names(target) + ([] if args.no_route else file_names(target))
