"""`tercet compile`: a checkpoint as a memory image in a file."""

import argparse
from pathlib import Path

from ..spec.errors import InputError
from . import options

HELP = "compile a model to a .tercet image"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model_arguments(parser)
    parser.add_argument(
        "-o", "--output", type=Path, required=True, metavar="FILE.tercet", help="the image to write"
    )


def run(args: argparse.Namespace) -> dict:
    from ..compiler.image_file import save_image
    from ..host.models import is_image_file
    from ..host.outputs import check_writable

    if is_image_file(args.model):
        raise InputError(f"{args.model} is compiled already. Name the checkpoint it was made from.")
    if not is_image_file(args.output):
        raise InputError(f"{args.output} would not be known as an image. End its name in .tercet.")
    check_writable(args.output)
    image, _ = options.image_from(args)
    save_image(image, args.output)

    size = args.output.stat().st_size
    if not args.json:
        print(
            f"{args.output}: {size:,} bytes, {image.mean_planes:.2f} planes and "
            f"{image.bits_per_weight:.2f} bits a weight"
        )
    return {
        "image": args.output,
        "bytes": size,
        "memory_bytes": len(image.memory),
        "bits_per_weight": image.bits_per_weight,
        "mean_planes": image.mean_planes,
    }
