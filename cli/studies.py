"""The arguments of the commands that answer by formula."""

import argparse
from typing import TYPE_CHECKING

from ..spec.config import MAX_TOKENS
from ..spec.settings import parse_overrides
from . import options, values, workloads
from .paths import BOARD

if TYPE_CHECKING:
    from ..perf.estimates.request import EstimateRequest


def add_study_arguments(parser: argparse.ArgumentParser) -> None:
    """Those that `estimate` and `sweep` share. Read them with `request_from`."""
    options.add_storage_arguments(parser)
    workloads.add_shape_arguments(parser, context=128)
    workloads.add_pass_arguments(parser, prompt_tokens=64)
    parser.add_argument(
        "--board",
        type=BOARD,
        help="the device, with its memory and clock (default: the preset's own, if any)",
    )
    parser.add_argument(
        "--family",
        choices=("ecp5", "gowin", "xcup"),
        help="count area in this family's cells (default: the board's)",
    )
    parser.add_argument(
        "--draft-nodes",
        type=values.whole_number(1, MAX_TOKENS),
        metavar="N",
        help="nodes of the tree that is priced (default: the configuration's tokens per pass)",
    )
    add_gain_argument(parser)
    parser.add_argument(
        "--energy",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="change a constant of the energy estimate, such as dram_byte_pj or idle_watts",
    )


def add_gain_argument(parser: argparse.ArgumentParser) -> None:
    """Read it with `gain_from`."""
    parser.add_argument(
        "--draft-gain",
        type=values.number(0, 1),
        metavar="X",
        help="tokens a pass that each doubling of a draft tree adds (default: as for SmolLM2)",
    )


def gain_from(args: argparse.Namespace) -> float:
    from ..perf.estimates.estimator import DRAFT_GAIN

    return DRAFT_GAIN if args.draft_gain is None else args.draft_gain


def request_from(args: argparse.Namespace) -> "EstimateRequest":
    from ..compiler.pipeline import open_model
    from ..perf.estimates.energy import EnergyCosts
    from ..perf.estimates.request import EstimateRequest

    return EstimateRequest(
        options=options.storage_from(args),
        source=args.config,
        overrides=parse_overrides(args.set),
        board=args.board,
        family=args.family,
        context=args.context,
        prompt_tokens=args.prompt_tokens,
        sequences=args.sequences,
        draft_nodes=args.draft_nodes,
        draft_gain=gain_from(args),
        energy=EnergyCosts.of(dict(x.partition("=")[::2] for x in args.energy)),
        model=open_model(args.model, shape=args.shape, weights=False),  # last: it may download
    )
