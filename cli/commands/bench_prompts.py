"""The `--prompts` half of `tercet bench`: what speculation gains, by category."""

import argparse
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from ...spec.settings import preset_name
from ...support.errors import InputError
from ...support.tables import table
from .. import generating, options

if TYPE_CHECKING:
    from ...perf.bench.speculation import DraftScore


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """All but the model's arguments."""
    group = parser.add_argument_group("speculation on a set of prompts")
    group.add_argument(
        "--prompts",
        type=Path,
        metavar="FILE.jsonl",
        help='one {"category": ..., "prompt": ...} a line, or a JSON array of them',
    )
    group.add_argument(
        "--chat",
        action=argparse.BooleanOptionalAction,
        help="apply the chat template (default: if the model has one)",
    )
    group.add_argument(
        "--costs",
        choices=("simulated", "estimated"),
        default="simulated",
        help="take the cycles of a pass from the RTL, or from a formula (default: simulated)",
    )
    group.add_argument("--cold", action="store_true", help="reset the drafter before each prompt")
    group.add_argument(
        "--link",
        choices=("ethernet", "serial"),
        help="count the time of a board's link too (default: that of --port, or none)",
    )
    generating.add_backend_arguments(parser)
    generating.add_generation_arguments(parser, max_new=96)


def run(args: argparse.Namespace) -> dict:
    from ...compiler.pipeline import make_image
    from ...fpga.link.traffic import link_seconds
    from ...host.backends import open_device
    from ...host.loading import wants_bundled_head
    from ...host.options import sampler_for
    from ...model.text.prompt_file import read_prompts
    from ...perf.bench.host_time import DrivenMachine
    from ...perf.bench.prompts import answer_prompts, price_answers
    from ...perf.figures import basis_of
    from ...perf.plots.speculation import plot_scores

    prompts, name = read_prompts(args.prompts), generating.backend_name(args)
    if args.chat is False:
        options.refuse(args, ["chat_template"], "--no-chat uses no template")
    if args.max_new < 2:
        raise InputError("No prompt would get beyond its first new token. Raise --max-new.")
    model, config = options.model_from(args)
    settings, storage = generating.generation_from(args), options.storage_from(args)
    if wants_bundled_head(model, args.draft):
        storage = replace(storage, draft_head=True)
    with generating.backend_from(args, config) as (config, backend), ExitStack() as stack:
        sampler_for(config, settings)  # refuses bad values before the long work
        image, device = make_image(model, storage, config), backend
        if isinstance(device, str):
            device = DrivenMachine(config) if name == "golden" else open_device(name, config)
            stack.callback(device.close)
        if args.link:
            device.link_seconds = partial(link_seconds, config=config, link=args.link)
        runner = stack.enter_context(generating.runner_from(args, image, config, device))
        chat = image.text.chat_template is not None if args.chat is None else args.chat
        answers = answer_prompts(runner, prompts, chat, settings, args.cold)
    simulated, nodes = args.costs == "simulated", args.draft_nodes or config.tokens
    overall, categories, cycles = price_answers(
        prompts, answers, runner, simulated, device.link_seconds
    )
    seconds, host_seconds = sum(x.seconds for x in answers), sum(x.host_seconds for x in answers)

    basis = basis_of(backend)
    if not args.json:
        where = f"the {name} backend" + "".join(f" ({x})" for x in basis.values())
        _print_scores([*categories.items(), ("all prompts", overall)], args.costs)
        print(
            f"\nWith the host's {1000 * overall.host_seconds_per_pass:.2f} ms a pass"
            f"{' and the link' if args.link or args.port else ''}: "
            f"{overall.tokens_per_second:,.1f} tok/s at {config.clock_mhz:g} MHz ({args.costs}).\n"
            f"Wall time of decoding on {where}: {seconds:,.2f} s, of which "
            f"{host_seconds:,.2f} s between passes."
        )
    if args.plot:
        core = preset_name(config) or "a custom core"
        title = f"{image.name} on {core}\ndraft {args.draft}, up to {nodes} nodes"
        plot_scores(args.plot, title, f"{args.costs} cycles", categories, overall)
    return asdict(overall) | {
        "draft_nodes": nodes,
        "categories": {name: asdict(result) for name, result in categories.items()},
        "costs": args.costs,
        **basis,
        "seconds": seconds,
        "host_seconds": host_seconds,
        "level_cycles": round(cycles.level_cycles),
        "pass_cycles": [
            {"context": context, "nodes": count, "cycles": round(value)}
            for (context, count), value in cycles.points.items()
        ],
    }


def _print_scores(rows: Sequence[tuple[str, "DraftScore"]], basis: str) -> None:
    headings = (
        "category",
        "prompts",
        "tokens",
        "passes",
        "tokens a pass",
        f"speed-up ({basis})",
        "with the host",
    )
    cells = (
        [name, x.prompts, x.tokens, x.passes]
        + [f"{ratio:.2f}" for ratio in (x.tokens_per_pass, x.speedup, x.speedup_with_host)]
        for name, x in rows
    )
    print(table(cells, headings))
