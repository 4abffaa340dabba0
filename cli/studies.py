"""The arguments of the commands that answer by formula."""

import argparse
from typing import TYPE_CHECKING

from ..spec.settings import parse_overrides
from . import options, values, workloads
from .paths import BOARD

if TYPE_CHECKING:
    from ..perf.study import Study


def add_study_arguments(parser: argparse.ArgumentParser) -> None:
    """Those that `estimate` and `sweep` share. Read them with `study_from`."""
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
    from ..perf.estimator import DRAFT_GAIN

    return DRAFT_GAIN if args.draft_gain is None else args.draft_gain


def study_from(args: argparse.Namespace) -> "Study":
    from ..perf.energy import EnergyCosts
    from ..perf.study import Study, open_subject

    study = Study(
        recipe=options.recipe_from(args),
        source=args.config,
        overrides=parse_overrides(args.set),
        board=args.board,
        family=args.family,
        context=args.context,
        prompt_tokens=args.prompt_tokens,
        sequences=args.sequences,
        draft_gain=gain_from(args),
        energy=EnergyCosts.of(dict(x.partition("=")[::2] for x in args.energy)),
        subject=open_subject(args.model, args.shape),  # last, since it may need the network
    )
    if study.subject.image:
        options.check_storage(args, study.subject.image)
    return study
