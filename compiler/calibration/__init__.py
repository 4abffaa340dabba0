"""Trit planes fitted to a text. docs/planes.md explains the method."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from ...spec.config import MAX_PLANES, Config, ceil_div
from ...spec.model import Matrix, Model
from ...support.errors import InputError
from ...support.progress import notice, progress_bar
from ..cache_format import WIDE_CACHE, CacheFormat
from ..compile import checked_dry_run, compile_model, plan_storage
from ..image import BASIS, Image, count_weights, read_whole
from ..limits import check_limits
from ..planes import MatrixKey, Rounded, round_to_nearest
from ..random_model import with_random_coarse_head
from ..storage import choose_storage
from .budget import estimate_demand, share_planes
from .coarse_head import fit_coarse_head
from .feedback import Feedback, RowFeedback
from .measure import Measurements
from .own_text import write_windows

__all__ = ["calibration_windows", "compile_calibrated", "compile_with_shortlist"]

Windows = Sequence[Sequence[int]]

_WINDOW = 512
_HEAD: MatrixKey = (None, "head")
# A coarse head alone needs only the covariance of one input.
_TOKENS_AN_AXIS = 8


def calibration_windows(model: Model, tokens: Sequence[int], count: int) -> list[Sequence[int]]:
    """At most `count` windows, spread evenly over the text."""
    shape = model.architecture
    length = min(_WINDOW, shape.context)
    available = len(tokens) // length
    if not available:
        raise InputError(
            f"The calibration text has {len(tokens):,} tokens. Give at least {length}, and "
            f"{count * length:,} for the best result."
        )
    if available < count:
        notice(
            f"the calibration text fills only {available} of {count} windows of {length} tokens; "
            "a longer one gives a better image"
        )
    count = min(count, available)
    starts = (index * available // count * length for index in range(count))
    return [tokens[start : start + length] for start in starts]


def compile_calibrated(
    model: Model,
    config: Config,
    windows: Windows | int,
    planes: int = 4,
    mean_planes: float | None = None,
    cache: CacheFormat = WIDE_CACHE,
    shortlist: bool = False,
) -> Image:
    """A number of `windows` asks the model to write so many.

    `mean_planes` limits `Image.mean_planes`, and takes the place of `planes` for what that counts.
    """
    check_limits(model.name, model.architecture, config)
    if not isinstance(windows, int):
        _check_windows(model, windows)
    if mean_planes is not None and not 1 <= mean_planes <= MAX_PLANES:
        raise InputError(f"a mean of {mean_planes} planes cannot be; choose from 1 to {MAX_PLANES}")
    storage = choose_storage(model, config, planes).values()
    floats = {stored.key: stored.matrix for stored in storage if not stored.exact}
    centring = cache.key_bits == 4 or model.architecture.qkv_bias
    if not floats and not centring:
        notice("every matrix is exactly ternary, so there is nothing to calibrate")
        return compile_model(model, config, planes, cache=cache)

    stand_in = with_random_coarse_head(model) if shortlist else model
    chosen = dict.fromkeys(floats, planes)
    shared = [key for key in floats if mean_planes and not (stand_in.coarse_head and key == _HEAD)]
    trits = _spare_trits(stand_in, config, shared, mean_planes) if mean_planes else 0
    if shared:
        even = min(trits // sum(math.prod(floats[key].shape) for key in shared), MAX_PLANES)
        chosen |= dict.fromkeys(shared, even)
    checked_dry_run(stand_in, config, chosen, cache)

    with TemporaryDirectory(prefix="tercet-calibration-") as folder:
        measured = Measurements(model, floats, Path(folder))
        measured.run_forward(_own_windows(model, windows) if isinstance(windows, int) else windows)
        if shared or floats.keys() - {_HEAD}:
            measured.run_backward()
        chosen |= _choose_planes({key: floats[key] for key in shared}, measured, trits)

        def rounder(key: MatrixKey, matrix: Matrix, planes: int) -> Rounded:
            rows = None if key[0] is None else RowFeedback(measured.curvature(key))
            return Feedback(measured.hessian(key)).round(matrix, planes, rows)

        if centring:
            centres = zip(model.layers, measured.key_centres, strict=True)
            model = replace(model, layers=tuple(replace(x, key_centre=y) for x, y in centres))
        if stand_in.coarse_head:
            model = _with_coarse_head(model, measured)
        return compile_model(model, config, chosen, rounder, cache)


def compile_with_shortlist(model: Model, config: Config, planes: int, cache: CacheFormat) -> Image:
    """Only the coarse head is fitted, so a shortlisted token has the logit of a plain image."""
    checked_dry_run(with_random_coarse_head(model), config, planes, cache)
    shape = model.architecture
    count = ceil_div(_TOKENS_AN_AXIS * shape.hidden, min(_WINDOW, shape.context))
    with TemporaryDirectory(prefix="tercet-calibration-") as folder:
        measured = Measurements(model, [_HEAD], Path(folder))
        measured.run_forward(_own_windows(model, min(max(count, 8), 32)))

        def rounder(key: MatrixKey, matrix: Matrix, planes: int) -> Rounded:
            if key == BASIS:
                return Feedback(measured.hessian(key)).round(matrix, planes)
            return round_to_nearest(key, matrix, planes)

        return compile_model(_with_coarse_head(model, measured), config, planes, rounder, cache)


def _own_windows(model: Model, count: int) -> Windows:
    return write_windows(model, count, min(_WINDOW, model.architecture.context))


def _with_coarse_head(model: Model, measured: Measurements) -> Model:
    columns = model.architecture.coarse_columns
    return replace(model, coarse_head=fit_coarse_head(model.head, measured.hessian(_HEAD), columns))


def _spare_trits(model: Model, config: Config, shared: list[MatrixKey], mean_planes: float) -> int:
    """What the mean leaves for the `shared` matrices."""
    matrices = plan_storage(model, config, 1).matrices
    weights = count_weights(matrices)
    least = sum(x.rows * x.columns * x.planes for x in read_whole(matrices))
    if int(mean_planes * weights) < least:
        raise InputError(
            f"With its coarse head, {model.name} has a mean of at least "
            f"{math.ceil(100 * least / weights) / 100} planes. Raise --mean-planes."
        )
    own = sum(x.rows * x.columns for x in matrices if (x.layer, x.role) in shared)
    return int(mean_planes * weights) - least + own


def _choose_planes(
    floats: Mapping[MatrixKey, Matrix], measured: Measurements, trits: int
) -> dict[MatrixKey, int]:
    demands = {}
    with progress_bar("Choosing planes", len(floats), "matrices") as progress:
        for key, matrix in floats.items():
            costs = RowFeedback(measured.curvature(key)).costs
            demands[key] = estimate_demand(matrix, costs, Feedback(measured.hessian(key)))
            progress.update()
    return share_planes(demands, trits)


def _check_windows(model: Model, windows: Windows) -> None:
    if len({len(window) for window in windows}) != 1 or not len(windows[0]):
        raise InputError("calibration needs windows of one length; use calibration_windows")
    vocab = model.architecture.vocab
    if not all(0 <= token < vocab for window in windows for token in window):
        raise InputError(
            f"the calibration text has tokens beyond the {vocab:,} of {model.name}; use the "
            "model's own tokenizer, and a text without added special tokens"
        )
