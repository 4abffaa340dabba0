"""`tercet coverage`: what the random cases exercise."""

import argparse

from ...support.tables import table
from .. import options

HELP = "measure line, toggle and functional coverage of the core under random cases"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_case_arguments(parser)
    options.add_output_argument(parser, _file_names, default="build/coverage")


def run(args: argparse.Namespace) -> dict:
    from ...checks.fuzz.case import draw_cases
    from ...checks.fuzz.coverage import DATA, measure_coverage
    from ...support.files import make_folder

    config = options.config_from(args)
    make_folder(args.output)
    result = measure_coverage(config, draw_cases(args.seed, args.cases), args.output)
    if not args.json:
        rows = (
            (name, _share(x["lines"]), _share(x["toggles"])) for name, x in result["units"].items()
        )
        print(table(rows, ("", "Lines", "Toggles")))
        missed = [name for name, count in result["points"].items() if not count]
        total = len(result["points"])
        print(f"{total - len(missed)} of {total} functional points reached")
        for name in missed:
            print(f"  not reached: {name}")
    return result | {"data": args.output / DATA}


def _file_names(args: argparse.Namespace) -> tuple[str, ...]:
    from ...checks.fuzz.coverage import DATA, DESIGN

    return DESIGN, DATA


def _share(tally: dict) -> str:
    return f"{tally['covered']:,} of {tally['total']:,} {tally['covered'] / tally['total']:>6.1%}"
