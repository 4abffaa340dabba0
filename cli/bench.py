"""`tercet bench`: measure speed."""

import argparse

from ..spec.errors import InputError
from . import bench_prompts, options

HELP = "measure what speculation gains on a set of prompts"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model_arguments(parser)
    bench_prompts.add_arguments(parser)


def run(args: argparse.Namespace) -> dict:
    if args.prompts is None:
        raise InputError("There is nothing to measure. Give --prompts FILE.jsonl.")
    return bench_prompts.run(args)
