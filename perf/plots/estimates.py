"""The plots of `bench`, `estimate`, `explore` and `sweep`. Each names its figures' basis."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter, PercentFormatter

from ...compiler.lowering.workload import PHASES, Workload
from ...support.tables import Row, cell
from ..estimates.estimator import Estimator
from ..figures import Phase
from .canvas import canvas

# In the order of `breakdown` in perf/bench/profile.py: a hue for each unit, and paler for its
# stalls.
_CYCLE_COLOURS = (
    *("#08519c", "#6baed6", "#c6dbef", "#807dba", "#41ab5d"),
    *("#d94801", "#fdae6b", "#e7ba52", "#c51b7d", "#969696"),
)
_PLAIN_NUMBERS = FuncFormatter(lambda value, _: f"{value:,g}")
_SWEPT = {
    "tokens_per_second": "plain decoding, tok/s",
    "speculative_tokens_per_second": "with speculation, tok/s",
    "joules_per_token": "joules a token",
    "luts": "LUTs",
}
_MOST_TICKS, _MOST_NAMED_LINES = 8, 10  # past ten lines, the colours repeat


class DesignPoint(NamedTuple):
    luts: int
    speculative: float  # tokens a second
    decode: float
    table_group: int
    pareto: bool


def plot_breakdown(path: Path, title: str, phases: Mapping[str, Mapping[str, int]]) -> None:
    totals = np.array([sum(parts.values()) for parts in phases.values()])
    names = [f"{name}\n{total:,} cycles" for name, total in zip(phases, totals, strict=True)]
    with canvas(path, f"{title} (simulated)", 1, (9, 2.0 + 0.6 * len(phases))) as (axes,):
        left = np.zeros(len(phases))
        for part, colour in zip(next(iter(phases.values())), _CYCLE_COLOURS, strict=True):
            shares = np.array([parts[part] for parts in phases.values()]) / totals
            bars = axes.barh(names, shares, left=left, label=part, color=colour)
            labels = [f"{share:.0%}" if share > 0.035 else "" for share in shares]
            shade = "white" if colour in ("#08519c", "#d94801") else "black"
            axes.bar_label(bars, labels, label_type="center", fontsize=8, color=shade)
            left += shares
        axes.set_xlim(0, 1)
        axes.invert_yaxis()
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        axes.figure.legend(loc="outside lower center", ncols=3, frameon=False, fontsize=8)


def plot_estimate(
    path: Path, title: str, estimator: Estimator, phases: Mapping[str, Phase]
) -> None:
    with canvas(path, f"{title} (estimated)", 2) as (left, right):
        _roofline(left, estimator, phases)
        _speed_by_context(right, estimator)


def plot_designs(path: Path, title: str, ranked: Sequence[DesignPoint]) -> None:
    with canvas(path, f"{title} (estimated)", 2) as panels:
        labels = {"speculative": "with speculation, tok/s", "decode": "plain decoding, tok/s"}
        for axes, (speed, label) in zip(panels, labels.items(), strict=True):
            for group, colour in ((1, "#969696"), (3, "#fd8d3c"), (5, "#08519c")):
                points = [(x.luts, getattr(x, speed)) for x in ranked if x.table_group == group]
                if points:
                    name = f"groups of {group}"
                    axes.scatter(*np.transpose(points), s=9, c=colour, alpha=0.6, label=name)
            best = ranked[0].luts, getattr(ranked[0], speed)
            axes.scatter(*best, s=130, c="#cb181d", marker="*", label="ranked first")
            top = 1.08 * max(getattr(x, speed) for x in ranked)
            axes.set(xlabel="thousands of LUTs", ylabel=label, ylim=(0, top))
            axes.xaxis.set_major_formatter(FuncFormatter(lambda luts, _: f"{luts / 1000:g}"))
        front = np.transpose([(x.luts, x.speculative) for x in reversed(ranked) if x.pareto])
        panels[0].step(*front, where="post", c="#cb181d", linewidth=1, label="Pareto front")
        panels[0].legend(frameon=False, loc="lower right")


def plot_sweep(
    path: Path, title: str, varied: Mapping[str, Sequence[object]], rows: Sequence[Row]
) -> None:
    """Along the key with most values, and a line for each combination of the others."""
    along = max(varied, key=lambda key: len(varied[key]))
    lines: dict[str, list[Row]] = {}
    for row in rows:
        name = ", ".join(f"{key} {cell(row[key])}" for key in varied if key != along)
        lines.setdefault(name, []).append(row)
    places = np.arange(len(varied[along]))
    ticks = places[:: len(places) // _MOST_TICKS + 1]
    title = f"{title} (estimated; a hollow point does not fit)"
    with canvas(path, title, len(_SWEPT), (13, 4.2)) as panels:
        for axes, (key, label) in zip(panels, _SWEPT.items(), strict=True):
            for name, line in lines.items():
                heights = np.array([row[key] for row in line], float)
                (drawn,) = axes.plot(places, heights, marker="o", mfc="white")
                fitting = np.where([row["fits"] for row in line], heights, np.nan)
                axes.plot(places, fitting, "o", color=drawn.get_color(), label=name)
            axes.set_xticks(ticks, [cell(varied[along][place]) for place in ticks])
            axes.update_datalim([(0, 0)])
            axes.autoscale_view()
            axes.set(xlabel=along, ylabel=label)
            axes.set_ylim(bottom=0)
            axes.yaxis.set_major_formatter(_PLAIN_NUMBERS)
        if 1 < len(lines) <= _MOST_NAMED_LINES:
            entries = panels[0].get_legend_handles_labels()
            panels[0].figure.legend(*entries, loc="outside lower center", ncols=4, frameon=False)


def _roofline(axes: Axes, estimator: Estimator, phases: Mapping[str, Phase]) -> None:
    config = estimator.config
    giga = config.clock_mhz / 1000
    # A weight of several planes takes the engine as many steps.
    peak = giga * config.macs_per_cycle / estimator.model.image.mean_planes
    intensities = [phase.macs_per_byte for phase in phases.values()]
    ridge = peak / (giga * config.memory_rate)
    x = np.array([min(*intensities, ridge) / 2, ridge, max(*intensities, ridge) * 2])
    roof = np.minimum(peak, x * giga * config.memory_rate)
    axes.loglog(x, roof, color="grey", label="the memory's and the engine's limits")
    for (name, phase), marker in zip(phases.items(), "os^D", strict=False):
        rate = phase.macs / phase.milliseconds / 1e6
        axes.scatter(phase.macs_per_byte, rate, marker=marker, label=PHASES[name], zorder=3)
    axes.set(xlabel="MACs a useful byte", ylabel="GMAC/s", title="Roofline")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axis.set_major_formatter(_PLAIN_NUMBERS)
        axis.set_minor_formatter(NullFormatter())
    axes.legend(frameon=False, fontsize=8, loc="lower right")


def _speed_by_context(axes: Axes, estimator: Estimator) -> None:
    longest = min(estimator.config.max_context, estimator.model.image.architecture.context)
    contexts = np.linspace(0, longest - 1, 33).astype(int).tolist()
    decodes = [estimator.phase([Workload(context)]) for context in contexts]
    limit = [x.tokens_per_second / x.utilisation for x in decodes]
    axes.plot(contexts, limit, color="grey", label="the memory's limit")
    axes.plot(contexts, [x.tokens_per_second for x in decodes], label="without speculation")
    axes.set(xlabel="context", ylabel="tok/s", title="Decoding", ylim=(0, None))
    axes.xaxis.set_major_formatter(_PLAIN_NUMBERS)
    axes.legend(frameon=False, fontsize=8, loc="lower left")
