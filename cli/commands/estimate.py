"""`tercet estimate`: the figures of `bench` and `synth`, and energy, by formula."""

import argparse

from ...spec.config import Config
from ...support.tables import table
from .. import options, studies, workloads

HELP = "estimate speed, memory, area and energy from a model's config.json, without simulating"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    studies.add_study_arguments(parser)
    options.add_plot_argument(parser, "the roofline, and tok/s by context")


def run(args: argparse.Namespace) -> dict:
    study = studies.request_from(args)
    result = study.report()

    title = workloads.title(study.model.name, study.config, study.context)
    figures = {name: study.estimator.phase(passes) for name, passes in study.phases.items()}
    if args.plot:
        from ...perf.plots.estimates import plot_estimate

        plot_estimate(args.plot, title, study.estimator, figures)
    if not args.json:
        _print(title, figures, result, study.config)
    return result


def _print(title: str, figures: dict, result: dict, config: Config) -> None:
    from ...perf.figures import phase_table

    print(f"{title}: estimated\n\n{phase_table(figures)}")
    if (nodes := result["speculative_nodes"]) > 1:
        print(f"Trees of {nodes} would give {result['speculative_tokens_per_second']:,.2f} tok/s.")
    joules = result["phases"]["decode"]["joules"]
    parts = ", ".join(f"{part} {amount:.3g}" for part, amount in joules.items())
    print(f"A single token takes an estimated {result['joules_per_token']:.3g} J: {parts}.\n")
    needs = (f"{x['memory_bytes'] / 2**20:,.1f} to {name}" for name, x in result["phases"].items())
    print(
        f"MiB of memory, of {config.memory_bytes / 2**20:,g}: {result['image_bytes'] / 2**20:,.1f} "
        f"for the image; with KV caches, {', '.join(needs)}.\n"
    )
    resources = result["units"]["matmul"]
    areas = result["units"] | {"core": result}
    rows = ([unit, *(area[name] for name in resources)] for unit, area in areas.items())
    print(table(rows, [result["family"], *resources]))
    if obstacle := result["obstacle"]:
        print(f"\n{obstacle}" if "does not fit" in obstacle else f"\nIt does not fit: {obstacle}")
    elif result["board"]:
        print(f"\nThe model fits the core, and the core fits {result['board']}.")
    else:
        print("\nThe model fits the core. Give --board to hold the core against a device.")
