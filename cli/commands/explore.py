"""`tercet explore`: the cores that fit a board, ranked by their speed with speculation."""

import argparse
from collections.abc import Iterable

from ...spec.presets import DEFAULT_PRESET
from ...spec.settings import parse_overrides
from ...support.files import make_folder
from ...support.printable import one_line
from .. import options, studies, workloads
from ..boards import BOARDS
from ..paths import BOARD

HELP = "search the configurations that fit a board for the one that runs a model fastest"
_LEFT_TO_THE_CSV = ("decode_cycles", "verify_cycles", "utilisation", "ffs")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_storage_arguments(parser)
    workloads.add_shape_arguments(parser, context=128)
    parser.add_argument(
        "--board",
        type=BOARD,
        default=DEFAULT_PRESET,
        help=f"{BOARDS} (default: {DEFAULT_PRESET})",
    )
    studies.add_gain_argument(parser)
    options.add_output_argument(parser, _file_names)
    parser.add_argument(
        "--top",
        type=options.whole_number(1),
        default=10,
        metavar="N",
        help="how many to list (default: 10)",
    )


def run(args: argparse.Namespace) -> dict:
    from ...compiler.pipeline import open_model, outline
    from ...fpga.targets import find_target
    from ...perf.estimates.explore import explore, save_ranking, starting_core
    from ...support.tables import text_table

    target, fixed = find_target(args.board), parse_overrides(args.set)
    model = open_model(args.model, shape=args.shape, weights=False)
    image, name = outline(model, options.storage_from(args)), model.name
    base = starting_core(image, target, args.config, args.context, fixed)
    ranked = explore(image, target, base, args.context, fixed, studies.gain_from(args))
    make_folder(args.output)
    title = f"{len(ranked):,} cores for {one_line(name)} that fit {target.name}"
    title += f", context {args.context:,}"
    files = save_ranking(args.output, title, ranked)
    rows = [candidate.row() for candidate in ranked[: args.top]]
    front = [candidate.row() for candidate in ranked if candidate.pareto]
    if not args.json:
        keys = [key for key in rows[0] if key not in _LEFT_TO_THE_CSV]
        print(f"{title}: estimated\n\n{text_table(rows, keys)}")
        print("\nWrote {csv} and {plot}. Use the first with --config {best}".format(**files))
    listed = {"count": len(ranked), "configurations": rows, "pareto": front}
    return files | {"basis": "estimated"} | listed


def _file_names(args: argparse.Namespace) -> Iterable[str]:
    from ...perf.estimates.explore import FILE_NAMES

    return FILE_NAMES.values()
