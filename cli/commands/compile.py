"""`tercet compile`: a checkpoint as a memory image in a file."""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from ...spec.config import MAX_PLANES
from ...support.errors import InputError
from ...support.limits import DEFAULT_DRAFT_TOKENS, MAX_DRAFT_TOKENS, MIN_DRAFT_TOKENS
from ...support.progress import notice
from .. import options, paths, values, workloads

if TYPE_CHECKING:
    from ...compiler.image import Image

HELP = "compile a model to a .tercet image"
_WINDOWS = 32
_OWN_TEXT = "self"
# docs/heads.md has the speed and the cost of this mix.
_FAST = {"calibrate": _OWN_TEXT, "mean_planes": 2.7, "head": "shortlist"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_storage_arguments(parser)
    parser.set_defaults(head=None)  # so that --fast can tell whether it was given
    workloads.add_shape_argument(parser)
    options.add_template_argument(parser)
    parser.add_argument(
        "-o",
        "--output",
        type=paths.Output(),
        required=True,
        metavar="FILE.tercet",
        help="the image to write",
    )
    parser.add_argument(
        "--draft-tokens",
        type=values.whole_number(MIN_DRAFT_TOKENS, MAX_DRAFT_TOKENS),
        metavar="N",
        help=f"the tokens of text to train the draft head on (default: {DEFAULT_DRAFT_TOKENS})",
    )
    calibration = parser.add_argument_group("calibration")
    calibration.add_argument(
        "--fast",
        action="store_true",
        help=f"stands for {_flags(_FAST)}, except for those that you give",
    )
    calibration.add_argument(
        "--calibrate",
        type=paths.Source(lambda name: [] if name in (None, _OWN_TEXT) else [Path(name)]),
        metavar="TEXTFILE|self",
        help="fit the trit planes to this plain text, or to one that the model writes",
    )
    calibration.add_argument(
        "--mean-planes",
        type=values.number(1, MAX_PLANES),
        metavar="X",
        help="in place of --planes: choose each matrix's, with at most X a weight on average",
    )
    calibration.add_argument(
        "--windows",
        type=options.whole_number(1),
        metavar="N",
        help=f"use at most N windows of 512 tokens, spread over the text (default: {_WINDOWS})",
    )


def run(args: argparse.Namespace) -> dict:
    from ...compiler.image_file import save_image

    _check_arguments(args)
    stands_for = {name: x for name, x in _FAST.items() if args.fast and vars(args)[name] is None}
    if "planes" in args.given:
        stands_for.pop("mean_planes", None)
    vars(args).update(stands_for)
    args.head = args.head or "full"
    if stands_for:
        notice(f"--fast stands for {_flags(stands_for)}")
    image = workloads.image_from(args) if args.shape else _compile(args)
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


def _compile(args: argparse.Namespace) -> "Image":
    from ...compiler.origin import origin_of
    from ...host.calibrating import calibrate_on_text
    from ...host.draft_heads import add_draft_head
    from ...host.text.corpus import check_window_count, sample_text
    from ...spec.model import Model

    windows, from_file = args.windows or _WINDOWS, args.calibrate not in (None, _OWN_TEXT)
    check_window_count(windows)
    text = sample_text(Path(args.calibrate), windows) if from_file else None
    (model, config), recipe = options.model_from(args), options.recipe_from(args)
    assert isinstance(model, Model)
    if text is not None:
        image = calibrate_on_text(model, config, recipe, text, windows, args.mean_planes)
    elif args.calibrate or args.mean_planes:
        image = recipe.calibrated_image(model, config, windows, args.mean_planes)
    else:
        image = recipe.image(model, config)
    if args.draft_head:
        image = add_draft_head(image, model, args.draft_tokens)
    return replace(image, origin=origin_of(model, args.model))


def _flags(settings: dict) -> str:
    return " ".join(f"--{name.replace('_', '-')} {value}" for name, value in settings.items())


def _check_arguments(args: argparse.Namespace) -> None:
    from ...host.models import is_image_file

    if is_image_file(args.model):
        raise InputError(f"{args.model} is compiled already. Name the checkpoint it was made from.")
    if not is_image_file(args.output):
        raise InputError(f"{args.output} would not be known as an image. End its name in .tercet.")
    calibrating = args.fast or args.calibrate is not None or args.mean_planes is not None
    if args.mean_planes:
        options.refuse(args, ["planes"], "--mean-planes chooses each matrix's planes")
    if args.shape:
        options.refuse(args, ["chat_template"], "A --shape has no tokenizer")
    if args.shape and calibrating:
        raise InputError("Random weights cannot be calibrated. Use --planes and --head alone.")
    if args.draft_tokens and (args.shape or not args.draft_head):
        remedy = "Name a model, not a --shape." if args.shape else "Add --draft-head."
        raise InputError(f"--draft-tokens needs a draft head to train. {remedy}")
    if args.windows is not None and not calibrating:
        raise InputError("--windows needs a text to measure on. Add --calibrate TEXTFILE|self.")
