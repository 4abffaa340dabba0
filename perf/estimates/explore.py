"""A search of the configurations that a device holds, for the one that generates fastest."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

from ...compiler.image import Image
from ...compiler.lowering.executable import Executable, lower
from ...compiler.lowering.limits import sizes_of, working_words
from ...compiler.lowering.workload import phases
from ...fpga.area.model import estimate_area
from ...fpga.flow.netlist import Area
from ...fpga.targets.protocol import Target
from ...model.architecture import Architecture
from ...spec.config import CODE_BITS, Config, next_power_of_two
from ...spec.settings import load_config, to_toml
from ...support.errors import InputError
from ...support.files import replace_atomically
from ...support.progress import progress_bar
from ...support.tables import write_csv
from ..figures import Phase
from ..plots.estimates import DesignPoint, plot_designs
from .estimator import Estimator, Speculation

FILE_NAMES = {"csv": "explore.csv", "plot": "explore.png", "best": "best.toml"}
SEARCHED_KEYS = (
    "tokens",
    "table_group",
    "table_sharing",
    "tile_rows",
    "vector_lanes",
    "attention_lanes",
)


@dataclass(frozen=True, kw_only=True)
class Candidate:
    config: Config
    area: Area
    decode: Phase
    verify: Phase
    speculation: Speculation
    pareto: bool = False  # every faster core has more LUTs, and every smaller one is slower

    def row(self) -> dict[str, Any]:
        keys = {key: getattr(self.config, key) for key in SEARCHED_KEYS}
        return keys | {
            "decode_cycles": self.decode.cycles,
            "verify_cycles": self.verify.cycles,
            "tokens_per_second": round(self.decode.tokens_per_second, 3),
            "utilisation": round(self.decode.utilisation, 4),
            **vars(self.area),
            "speculative_tokens_per_second": round(self.speculation.tokens_per_second, 3),
            "speculative_nodes": self.speculation.nodes,
            "pareto": self.pareto,
        }


def starting_core(
    image: Image, target: Target, source: str | None, context: int, fixed: Mapping[str, Any]
) -> Config:
    """The keys that the search leaves alone. Without a `source`, the limits shrink to the model."""
    base = target.configure(source or target.config, {})
    if source is None:
        base = _sized_for(image.architecture, base, context)
    # The search replaces the lanes; until then they only have to suit any port.
    given = {key: value for key, value in fixed.items() if key not in SEARCHED_KEYS}
    return load_config(base, given | {"attention_lanes": 32})


def _sized_for(shape: Architecture, base: Config, context: int) -> Config:
    """The base with the smallest limits that hold the model, which leaves most room for lanes."""
    limits: dict = {"max_hidden": 16, "max_ffn": max(working_words(shape), 16), "max_head_size": 4}
    limits |= {key: getattr(base, key) for key in ("max_vocab", "max_taps", "max_hadamard")}
    for _, key, size in sizes_of(shape):
        limits[key] = max(limits.get(key, 1), size)
    limits["recurrent_lanes"] = (base.recurrent_lanes or 8) * shape.is_recurrent
    if shape.is_recurrent and not base.recurrent_lanes:
        limits["attention_queries"] = 1  # whose multipliers the new unit needs
    reach = min(next_power_of_two(context + 16), 65536)
    return replace(base, **limits, max_context=max(base.max_context, reach))


def explore(
    image: Image,
    target: Target,
    base: Config,
    context: int,
    fixed: Mapping[str, Any],
    draft_gain: float,
) -> list[Candidate]:
    """The cores that fit, fastest with speculation first. `fixed` keys are not searched."""
    sized = [(x, estimate_area(x, target.family)) for x in _variants(base, fixed)]
    if not sized:
        replace(base, **fixed)  # names the value that no core can have
    fitting = [(config, area) for config, area in sized if not target.overflow(area)]
    if not fitting:
        smallest = min((area for _, area in sized), key=lambda area: (area.bram18, area.luts))
        raise InputError(
            f"no core for {image.name} fits: at best {target.overflow(smallest)}. Choose a larger "
            "board or a smaller model."
        )
    if mismatch := target.mismatch(base):
        raise InputError(mismatch)

    outlines: dict[tuple[int, int], Executable] = {}
    found, obstacles = [], []
    with progress_bar("Exploring", len(fitting), "cores") as bar:
        for config, area in fitting:
            layout = config.table_group, config.tile_rows
            if layout not in outlines:
                outlines[layout] = lower(image, config)
            estimator, passes = (
                Estimator(replace(outlines[layout], config=config)),
                phases(config, context),
            )
            if obstacle := estimator.why_not(passes):
                obstacles.append(obstacle)
            else:
                found.append(
                    Candidate(
                        config=config,
                        area=area,
                        decode=estimator.phase(passes["decode"]),
                        verify=estimator.phase(passes["verify"]),
                        speculation=estimator.speculation(context, draft_gain),
                    )
                )
            bar.update()
    if not found:
        raise InputError(f"{image.name} cannot run on {target.name}: {obstacles[0]}")
    return list(_with_front(sorted(found, key=_rank)))


def save_ranking(folder: Path, title: str, ranked: Sequence[Candidate]) -> dict[str, Path]:
    """Returns the files by their roles."""
    paths = {role: folder / name for role, name in FILE_NAMES.items()}
    write_csv(paths["csv"], [candidate.row() for candidate in ranked])
    with replace_atomically(paths["best"]) as file:
        file.write(to_toml(ranked[0].config).encode())
    points = [
        DesignPoint(
            luts=x.area.luts,
            speculative=x.speculation.tokens_per_second,
            decode=x.decode.tokens_per_second,
            table_group=x.config.table_group,
            pareto=x.pareto,
        )
        for x in ranked
    ]
    plot_designs(paths["plot"], title, points)
    return paths


def _rank(candidate: Candidate) -> tuple[float, ...]:
    """By the speed as it is reported, so that the front can be told from the table."""
    speed, area = candidate.row()["speculative_tokens_per_second"], candidate.area
    return -speed, area.luts, area.bram18 + area.uram


def _with_front(ranked: Sequence[Candidate]) -> Iterator[Candidate]:
    fewest, last = math.inf, None
    for candidate in ranked:
        if candidate.area.luts < fewest:
            fewest, last = candidate.area.luts, _rank(candidate)[:2]
        yield replace(candidate, pareto=_rank(candidate)[:2] == last)


def _variants(base: Config, fixed: Mapping[str, Any]) -> Iterator[Config]:
    choices: dict[str, Sequence[int]] = {
        "tokens": (1, 2, 4, 8, 16),
        "table_group": tuple(CODE_BITS),
        "table_sharing": (1, 2, 4),
        "tile_rows": (512, 1024, 2048, 4096),
        "vector_lanes": (1, 2, 4, 8, 16),
        "attention_lanes": [base.kv_alignment << doubling for doubling in range(4)],
    }
    choices |= {key: [fixed[key]] for key in SEARCHED_KEYS if key in fixed}
    for values in product(*choices.values()):
        try:
            config = replace(base, **dict(zip(choices, values, strict=True)))
        except InputError:  # such as more vector lanes than tokens
            continue
        # Otherwise it is the same core as one with less sharing.
        if "table_sharing" in fixed or config.tables_per_filler > config.table_sharing // 2:
            yield config
