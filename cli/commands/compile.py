"""`tercet compile`: a checkpoint as an image in a file."""

import argparse
from pathlib import Path

from ...compiler.options import DEFAULT_WINDOWS, FAST, OWN_TEXT, flags
from ...spec.config import MAX_PLANES
from ...support.limits import DEFAULT_DRAFT_TOKENS, MAX_DRAFT_TOKENS, MIN_DRAFT_TOKENS
from .. import options, paths, values, workloads

HELP = "compile a model to a .tercet image"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_storage_arguments(parser)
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
    parser.add_argument(
        "--draft-prompts",
        type=paths.FILE,
        metavar="FILE",
        help="prompts like your own, as for `bench --prompts`, for some of that text to answer",
    )
    parser.add_argument(
        "--draft-head-file",
        type=paths.FILE,
        metavar="FILE",
        help="use the draft head in this file or, with --draft-head, save it there",
    )
    calibration = parser.add_argument_group("calibration")
    calibration.add_argument(
        "--fast",
        action="store_true",
        help=f"stands for {flags(FAST)}, except for those that you give",
    )
    calibration.add_argument(
        "--calibrate",
        type=paths.NamedInput(lambda name: [] if name in (None, OWN_TEXT) else [Path(name)]),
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
        help=f"at most N windows of 512 tokens, spread over the text (default: {DEFAULT_WINDOWS})",
    )


def run(args: argparse.Namespace) -> dict:
    from ...compiler import compile

    given = {name: vars(args)[name] for name in args.given.keys() - {"output", "json"}}
    result = compile(args.model, args.output, **given)
    if not args.json:
        print(
            "{image}: {bytes:,} bytes, {mean_planes:.2f} planes and {bits_per_weight:.2f} bits a "
            "weight".format(**result)
        )
    return result
