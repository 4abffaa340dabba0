"""The `--context` and `--prompt-tokens` half of `tercet bench`: whole passes on the RTL."""

import argparse
from dataclasses import replace
from typing import TYPE_CHECKING

from ...spec.config import Config
from ...support.errors import InputError
from .. import memory_ports, options, paths, workloads

if TYPE_CHECKING:
    from ...compiler.workload import Workload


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
    from ...host.options import sampler_for
    from ...perf.figures import phase_table
    from ...perf.phases import MeasuredPhases
    from ...perf.profile import write_timeline

    shape = workloads.shape_from(args)
    model, config = (None, options.config_from(args)) if shape else options.model_from(args)
    # Mistakes in the flags are refused before the model is compiled.
    _choose(args, config)
    sampler = sampler_for(config, options.generation_from(args))
    # What the penalty costs is the reading of its table, whatever the factors and the histories.
    sampler = replace(sampler, penalise=args.repetition_penalty not in (None, 1))
    shares = memory_ports.shares_from(args, config)
    image = options.image_of(args, model, config) if model else workloads.image_from(args)
    chosen = _choose(args, config, image.levels)
    measured = MeasuredPhases.simulate(image, config, sampler, chosen, shares)

    result, title = measured.to_json(), workloads.title(image.name, config, args.context)
    result["port_shares"] = shares
    if args.timeline:
        write_timeline(args.timeline, image, config, measured.passes)
    if args.plot:
        from ...perf.plots import plot_breakdown

        parts = {name: x["breakdown"] for name, x in result["phases"].items()}
        plot_breakdown(args.plot, title, parts)
    if not args.json:
        print(f"{title}: simulated, and equal to golden\n\n{phase_table(measured.figures)}")
        _print_details(result)
    return result


def _choose(
    args: argparse.Namespace, config: Config, levels: int = 0
) -> dict[str, list["Workload"]]:
    from ...compiler.workload import PHASES, phases

    if args.sequences > 1 and args.context is None:
        raise InputError("--sequences needs a context to decode at. Add --context N.")
    offered = phases(config, args.context, args.prompt_tokens, args.sequences, levels)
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
    print(f"\n{'cycles':<28}" + "".join(f"{name:>22}" for name in phases))
    for part in next(iter(phases.values()))["breakdown"]:
        cells = ((x["breakdown"][part], x["cycles"]) for x in phases.values())
        print(f"{part:<28}" + "".join(f"{n:>14,}{n / total:>8.1%}" for n, total in cells))
    seconds = "".join(f"{x['seconds_per_pass']:>22,.1f}" for x in phases.values())
    print(f"\n{'simulator seconds a pass':<28}{seconds}")
    if remembered := sum(x["remembered_passes"] for x in phases.values()):
        print(f"Passes that an earlier run had simulated and checked: {remembered}.")
