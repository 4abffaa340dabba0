"""The `--context` and `--prompt-tokens` half of `tercet bench`: whole passes on the RTL."""

import argparse
from typing import TYPE_CHECKING

from ...spec.config import Config
from ...support.errors import InputError
from ...support.tables import table
from .. import generating, memory_ports, options, paths, workloads

if TYPE_CHECKING:
    from ...compiler.lowering.workload import Workload


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("cycles of whole passes")
    workloads.add_shape_arguments(group)
    workloads.add_pass_arguments(group)
    memory_ports.add_arguments(group)
    group.add_argument(
        "--passes",
        type=lambda text: [name.strip() for name in text.lower().split(",")],
        metavar="decode,verify,batch,prefill",
        help="simulate only these (default: all that the flags above ask for)",
    )
    group.add_argument(
        "--timeline",
        type=paths.Output(),
        metavar="FILE.json",
        help="every instruction, for Perfetto",
    )


def run(args: argparse.Namespace) -> dict:
    from ...compiler.lowering.executable import lower
    from ...compiler.pipeline import make_image
    from ...host.options import sampler_for
    from ...perf.bench.phases import MeasuredPhases
    from ...perf.bench.timeline import write_timeline
    from ...perf.figures import phase_table

    model, config = options.model_from(args)
    # Mistakes in the flags are refused before the model is compiled.
    _choose(args, config)
    sampler = sampler_for(config, generating.generation_from(args))
    shares = memory_ports.shares_from(args, config)
    image = make_image(model, options.storage_from(args), config)
    chosen = _choose(args, config, image.levels)
    measured = MeasuredPhases.simulate(lower(image, config), sampler, chosen, shares)

    result, title = measured.to_json(), workloads.title(image.name, config, args.context)
    result["port_shares"] = shares
    if args.timeline:
        write_timeline(args.timeline, measured.model, measured.passes)
    if args.plot:
        from ...perf.plots.estimates import plot_breakdown

        parts = {name: x["breakdown"] for name, x in result["phases"].items()}
        plot_breakdown(args.plot, title, parts)
    if not args.json:
        print(f"{title}: simulated, and equal to golden\n\n{phase_table(measured.figures)}")
        _print_details(result)
    return result


def _choose(
    args: argparse.Namespace, config: Config, levels: int = 0
) -> dict[str, list["Workload"]]:
    from ...compiler.lowering.workload import PHASES, phases

    if args.sequences > 1 and args.context is None:
        raise InputError("--sequences needs a context to decode at. Add --context N.")
    offered = phases(
        config, args.context, args.prompt_tokens, args.sequences, levels, args.draft_nodes
    )
    needs = {"batch": "--context N and --sequences N", "prefill": "--prompt-tokens N"}
    for name in args.passes or ():
        if name not in PHASES:
            raise InputError(f"There is no pass '{name}'. Choose from {','.join(PHASES)}.")
        if name not in offered:
            raise InputError(f"--passes {name} needs {needs.get(name, '--context N')}. Add that.")
    chosen = {name: passes for name, passes in offered.items() if name in (args.passes or offered)}
    for passes in chosen.values():
        passes[-1].check(config, config.max_context)
    return chosen


def _print_details(result: dict) -> None:
    phases = result["phases"]
    if "prefill_rows" in result:
        print(
            f"Prefill loads {result['prefill_rows']:,} K and V rows a head; a dense schedule "
            f"would load {result['dense_prefill_rows']:,}."
        )
    rows: list[list] = [
        [
            part,
            *(
                cell
                for x in phases.values()
                for cell in (x["breakdown"][part], f"{x['breakdown'][part] / x['cycles']:.1%}")
            ),
        ]
        for part in next(iter(phases.values()))["breakdown"]
    ]
    seconds = (cell for x in phases.values() for cell in (f"{x['seconds_per_pass']:,.1f}", ""))
    headings = ["cycles", *(cell for name in phases for cell in (name, "share"))]
    print("\n" + table([*rows, ["simulator seconds a pass", *seconds]], headings))
    if remembered := sum(x["remembered_passes"] for x in phases.values()):
        print(f"Passes that an earlier run had simulated and checked: {remembered}.")
