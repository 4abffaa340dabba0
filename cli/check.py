"""`tercet check`: generate text on the RTL and the golden model in lockstep."""

import argparse
import re
from contextlib import closing
from pathlib import Path

from ..spec.textfile import read_text
from . import options
from .run import generate

HELP = "run the RTL and the golden model in lockstep, and report the first difference"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model_arguments(parser)
    options.add_prompt_arguments(parser)
    options.add_generation_arguments(parser, max_new=8)
    parser.add_argument(
        "--verilog",
        type=Path,
        metavar="FILE.v",
        help="check this core, such as an edited `tercet verilog`, in place of the generated one",
    )


def run(args: argparse.Namespace) -> dict:
    from ..host.models import image_for
    from ..sim.lockstep import Lockstep, MismatchError

    verilog = read_text(args.verilog) if args.verilog else None
    model, config = options.model_from(args)
    if args.prompt is None and args.tokens is None:
        args.tokens = [1, 0, 1]  # any model has these
    image = image_for(model, config, args.planes)
    with closing(Lockstep(config, verilog)) as device:
        try:
            generation = generate(args, image, config, device)
        except MismatchError as error:
            # Only the main model lies at address 0; a draft model's labels are not at hand.
            label = image.labels[error.instruction] if error.base == 0 else "the draft model"
            layer = re.match(r"layer (\d+)", label)
            if not args.json:
                print(f"\nMISMATCH at {label}\n{error}")
            return {
                "match": False,
                "instructions": device.instructions,
                "pass": error.pass_index,
                "instruction": error.instruction,
                "opcode": error.opcode,
                "label": label,
                "layer": int(layer[1]) if layer else None,
                "node": error.node,
                "element": error.element,
                "detail": error.detail,
            }
    if not args.json:
        work = f"{device.instructions:,} instructions of {device.passes} passes"
        print(f"\nRTL equals golden in all {work}")
    return {
        "match": True,
        "instructions": device.instructions,
        "tokens": generation.tokens,
        "text": generation.text,
    }


def succeeded(result: dict) -> bool:
    return result["match"]
