"""`tercet explore`: the cores that fit a board, ranked by their speed with speculation."""

import argparse
from collections.abc import Iterable

from ...spec.config import DEFAULT_PRESET
from ...spec.settings import parse_overrides
from ...support.files import make_folder
from ...support.printable import one_line
from .. import options, studies, workloads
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
        help=f"a board, FILE.py or kv260 (default: {DEFAULT_PRESET})",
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
    from ...perf.explore import explore, save_ranking, starting_core
    from ...perf.study import open_subject
    from ...perf.tables import text_table
    from ...perf.targets import find_target

    target, fixed = find_target(args.board), parse_overrides(args.set)
    name, shape, image = open_subject(args.model, args.shape)
    if image:
        options.check_storage(args, image)
    base = starting_core(shape, target, args.config, args.context, fixed)
    recipe, gain = options.recipe_from(args), studies.gain_from(args)
    ranked = explore(name, shape, recipe, target, base, args.context, fixed, gain)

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
    from ...perf.explore import FILE_NAMES

    return FILE_NAMES.values()
