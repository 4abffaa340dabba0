"""The `--prompts` half of `tercet bench`: what speculation gains, by category."""

import argparse
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from ...spec.settings import preset_name
from ...support.errors import InputError
from ...support.printable import one_line
from .. import options

if TYPE_CHECKING:
    from ...perf.speculation import Score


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
    options.add_backend_arguments(parser)
    options.add_generation_arguments(parser, max_new=96)


def run(args: argparse.Namespace) -> dict:
    from ...compiler.image import Image
    from ...fpga.link.traffic import link_seconds
    from ...host import load
    from ...host.loading import checked_nodes, method_maker, open_draft, ready_to_draft
    from ...host.models import image_for
    from ...host.options import sampler_for
    from ...perf.figures import basis_of
    from ...perf.host_time import DrivenMachine
    from ...perf.prompt_bench import answer_prompts, price_answers
    from ...perf.prompt_file import read_prompts
    from ...perf.speculation_plot import plot_scores
    from ...spec.model import Model

    prompts, name = read_prompts(args.prompts), options.backend_name(args)
    if args.chat is False:
        options.refuse(args, ["chat_template"], "--no-chat uses no template")
    if args.max_new < 2:
        raise InputError("No prompt would get beyond its first new token. Raise --max-new.")
    model, config = options.model_from(args)
    draft, settings = open_draft(args.draft, model), options.generation_from(args)
    with options.backend_from(args, config) as (config, backend):
        sampler_for(config, settings)  # refuses bad values before the long work
        nodes = checked_nodes(args.draft_nodes, config)
        link = getattr(backend, "link_seconds", None)
        if args.link:
            link = partial(link_seconds, config=config, link=args.link)
        image = ready_to_draft(options.image_of(args, model, config), model, draft)
        if isinstance(draft, Model | Image):
            planes = args.draft_planes or (args.planes if isinstance(draft, Model) else None)
            second, make = image_for(draft, config, planes), None
        else:
            second, make = None, method_maker(draft, image, config, link)
        with load(
            image,
            backend=DrivenMachine(config) if name == "golden" else backend,
            config=config,
            draft=make() if make else second,
            draft_nodes=args.draft_nodes,
        ) as runner:
            chat = image.text.chat_template is not None if args.chat is None else args.chat
            answers = answer_prompts(runner, prompts, chat, settings, make if args.cold else None)
    overall, categories, cycles = price_answers(
        prompts, answers, image, second, config, args.costs == "simulated", link
    )
    seconds, host_seconds = sum(x.seconds for x in answers), sum(x.host_seconds for x in answers)

    basis = basis_of(backend)
    if not args.json:
        where = f"the {name} backend" + "".join(f" ({x})" for x in basis.values())
        _print_scores([*categories.items(), ("all prompts", overall)], args.costs)
        print(
            f"\nWith the host's {1000 * overall.host_seconds_per_pass:.2f} ms a pass"
            f"{' and the link' if link else ''}: "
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


def _print_scores(rows: Sequence[tuple[str, "Score"]], basis: str) -> None:
    rows = [(one_line(name), x) for name, x in rows]
    width = max(len(name) for name, _ in rows) + 2
    speedup = f"speed-up ({basis})"
    print(
        f"{'category':<{width}}prompts   tokens   passes  tokens a pass  {speedup}  with the host"
    )
    for name, x in rows:
        print(
            f"{name:<{width}}{x.prompts:>7}{x.tokens:>9,}{x.passes:>9,}"
            f"{x.tokens_per_pass:>15.2f}{x.speedup:>22.2f}{x.speedup_with_host:>15.2f}"
        )
