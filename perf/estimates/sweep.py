"""A study at every combination of some values."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, fields, replace
from itertools import product
from typing import Any

from ...compiler.image import Image
from ...compiler.options import STORAGE_KEYS
from ...spec.config import Config
from ...support.errors import InputError
from ...support.limits import MAX_SWEEP_ROWS
from ...support.progress import progress_bar
from .request import EstimateRequest

CONFIG_KEYS = tuple(x.name for x in fields(Config))
WORK_KEYS = ("context", "prompt_tokens", "sequences")

Point = dict[str, Any]


def sweep(study: EstimateRequest, axes: Mapping[str, Sequence[Any]]) -> list[dict[str, Any]]:
    """A row a combination, the last key turning fastest. One that is no core has no figures."""
    _check_axes(study, axes)
    points = [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]
    refusals = [_refusal(_at(study, point)) for point in points]
    _check_values(points, refusals)
    rows = []
    with progress_bar("Sweeping", len(points), "estimates") as bar:
        for point, refusal in zip(points, refusals, strict=True):
            refused = point | {"fits": False, "obstacle": refusal}
            rows.append(refused if refusal else _row(_at(study, point), point))
            bar.update()
    columns = max(rows, key=len)
    return [{key: row.get(key) for key in columns} for row in rows]


def _check_axes(study: EstimateRequest, axes: Mapping[str, Sequence[Any]]) -> None:
    if (count := math.prod(map(len, axes.values()))) > MAX_SWEEP_ROWS:
        raise InputError(
            f"{count:,} combinations are past the limit of {MAX_SWEEP_ROWS:,}. Vary fewer values."
        )
    for key in axes:
        if key in study.overrides:
            raise InputError(f"{key} has both --set and --vary. Keep one of them.")
        if key in STORAGE_KEYS and isinstance(study.model, Image):
            raise InputError(f"An image's {key} is fixed. Name its checkpoint to vary that.")


def _at(study: EstimateRequest, point: Point) -> EstimateRequest:
    def among(keys: Sequence[str]) -> Point:
        return {key: value for key, value in point.items() if key in keys}

    options = replace(study.options, **among(STORAGE_KEYS))
    overrides = {**study.overrides, **among(CONFIG_KEYS)}
    return replace(study, options=options, overrides=overrides, **among(WORK_KEYS))


def _refusal(study: EstimateRequest) -> str | None:
    try:
        study.config  # noqa: B018 - it checks its keys
    except InputError as error:
        return str(error)
    return None


def _check_values(points: Sequence[Point], refusals: Sequence[str | None]) -> None:
    """A value that makes a core with none of the others is a mistake."""
    pairs = list(zip(points, refusals, strict=True))
    usable = {item for point, refusal in pairs if not refusal for item in point.items()}
    for point, refusal in pairs:
        if not usable.issuperset(point.items()):
            raise InputError(refusal)


def _row(study: EstimateRequest, point: Point) -> dict[str, Any]:
    """The point, the estimate's plain values, and the rest of the core."""
    figures = {x: y for x, y in study.report().items() if not isinstance(y, dict)}
    if "uram" in point:  # it is a key of the configuration, and a count of the area too
        figures["uram_blocks"] = figures.pop("uram")
    core = {x: y for x, y in asdict(study.config).items() if x not in figures}
    return point | figures | core
