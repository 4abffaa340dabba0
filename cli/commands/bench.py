"""`tercet bench`: measure speed."""

import argparse

from ...support.errors import InputError
from .. import options
from . import bench_cycles, bench_prompts

HELP = "count the cycles of whole passes on the RTL, or what speculation gains on a set of prompts"
_FOR_PASSES = (
    *("shape", "context", "prompt_tokens", "sequences", "passes", "timeline", "axi_ports"),
    "port_shares",
)
_FOR_PROMPTS = (
    *("chat", "chat_template", "costs", "cold", "link", "backend", "port", "key", "max_new"),
    *("seed", "draft", "draft_planes"),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_storage_arguments(parser)
    options.add_template_argument(parser)
    options.add_plot_argument(parser, "the cycles, or the prompts' categories")
    bench_cycles.add_arguments(parser)
    bench_prompts.add_arguments(parser)


def run(args: argparse.Namespace) -> dict:
    passes = args.context is not None or args.prompt_tokens
    if args.prompts is None and not passes:
        raise InputError(
            "There is nothing to measure. Give --context N, --prompt-tokens N or "
            "--prompts FILE.jsonl."
        )
    if args.prompts is None:
        options.refuse(args, _FOR_PROMPTS, "Without --prompts, bench simulates passes of its own")
        return bench_cycles.run(args)
    options.refuse(args, _FOR_PASSES, "--prompts chooses its own passes, and needs a real model")
    return bench_prompts.run(args)
