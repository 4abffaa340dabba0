"""`tercet check`: generate text on the RTL and the golden model in lockstep."""

import argparse
import shlex
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from ...support.errors import InputError
from ...support.textfile import read_text
from .. import generating, memory_ports, options, paths, waves
from .run import generate

HELP = "run the RTL and the golden model in lockstep, and report the first difference"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model_arguments(parser)
    generating.add_prompt_arguments(parser)
    generating.add_generation_arguments(parser, max_new=8)
    parser.add_argument(
        "--verilog",
        type=Path,
        metavar="FILE.v",
        help="check this core, such as an edited `tercet verilog`, in place of the generated one",
    )
    memory_ports.add_arguments(parser)
    waves.add_arguments(parser)
    mismatch = parser.add_mutually_exclusive_group()
    mismatch.add_argument(
        "--dump",
        type=paths.Output(names=_file_names),
        metavar="DIR",
        help="where a mismatch leaves its tensors and waveform (default: a folder in the cache)",
    )
    mismatch.add_argument(
        "--replay", type=Path, metavar="DIR", help="run only the instruction that was dumped there"
    )


def run(args: argparse.Namespace) -> dict:
    if args.axi_ports and (args.verilog or args.replay):
        raise InputError("--verilog and --replay bring their own core; leave out --axi-ports")
    verilog = read_text(args.verilog) if args.verilog else None
    return _replay(args, verilog) if args.replay else _generate(args, verilog)


def succeeded(result: dict) -> bool:
    return result["match"]


def _file_names(args: argparse.Namespace) -> tuple[str, ...]:
    from ...checks.lockstep.dump import FILE_NAMES

    return FILE_NAMES


def _generate(args: argparse.Namespace, verilog: str | None) -> dict:
    from ...checks.lockstep.device import MismatchError
    from ...checks.lockstep.dump import describe, dump, place_in_model
    from ...checks.lockstep.side_by_side import SideBySide
    from ...compiler.lowering.executable import lower
    from ...compiler.pipeline import make_image
    from ...host.loading import wants_bundled_head
    from ...host.options import sampler_for
    from ...sim.designs import core_verilog
    from ...support.files import make_folder

    model, config = options.model_from(args)
    sampler_for(config, generating.generation_from(args))  # refuses bad values before the build
    shares = memory_ports.shares_from(args, config)
    if args.prompt is None and args.prompt_file is None and args.tokens is None:
        args.tokens = [1, 0, 1]  # any model has these
    if args.dump:
        make_folder(args.dump)
    storage = replace(options.storage_from(args), draft_head=wants_bundled_head(model, args.draft))
    image = make_image(model, storage, config)
    choice = waves.chosen(args, lambda: lower(image, config))
    verilog = verilog or core_verilog(config, len(shares))
    with closing(SideBySide(config, verilog, shares if args.port_shares else None)) as device:
        try:
            with waves.traced(args, choice, device, device.tracer) as watched:
                generation = generate(args, image, config, watched)
            device.finish()
        except MismatchError as error:
            place = place_in_model(error, lower(image, config))
            if not args.json:
                print(f"\nMISMATCH at {place['label']}\n{error}", flush=True)
            folder = dump(error, device, args.dump)
            if not args.json:
                _print_dump(args, folder)
            return describe(error) | {"instructions": device.instructions, **place, "dump": folder}
    if not args.json:
        work = f"{device.instructions:,} instructions of {device.passes} passes"
        print(f"\nRTL equals golden in all {work}")
    return {
        "match": True,
        "instructions": device.instructions,
        "tokens": generation.tokens,
        "text": generation.text,
    }


def _print_dump(args: argparse.Namespace, folder: Path) -> None:
    edited = [f"--verilog={args.verilog}"] if args.verilog else []
    print(f"Its tensors and waveforms are in {folder}. To run that instruction alone:")
    print(" ", shlex.join(["tercet", "check", f"--replay={folder}", *edited]))


def _replay(args: argparse.Namespace, verilog: str | None) -> dict:
    from ...checks.lockstep.device import MismatchError
    from ...checks.lockstep.dump import describe
    from ...checks.lockstep.replay import Replay

    if args.model or args.given.keys() - {"replay", "verilog", "json"}:
        raise InputError("a replay has its own model, core and input; give only --verilog")
    replay = Replay.open(args.replay)
    try:
        instructions = replay.run(verilog)
    except MismatchError as error:
        if not args.json:
            print(f"MISMATCH in {error.opcode}: {error.difference.detail}")
        agreed = error.pass_index * replay.request.instructions + error.instruction
        return describe(error) | {"instructions": agreed}
    if not args.json:
        print("RTL equals golden in the replayed instruction")
    return {"match": True, "instructions": instructions}
