"""Trit planes fitted to a text. docs/planes.md explains the method."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from ...model.architecture import PRECISE_ROLES
from ...model.random import with_random_coarse_head
from ...model.weights import Matrix, Model
from ...spec.config import ceil_div
from ...support.errors import InputError
from ...support.progress import notice, progress_bar
from ..image import BASIS, HEAD, CacheFormat, Image, Key
from ..writing.windows import write_windows
from .budget import estimate_demand, share_planes
from .coarse_head import fit_coarse_head
from .feedback import Feedback, RowFeedback
from .measure import Measurements
from .planes import Rounded, round_to_nearest
from .storage import matrices_of, round_model

Windows = Sequence[Sequence[int]]

_WINDOW = 512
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


def round_calibrated(
    model: Model,
    windows: Windows | int,
    planes: int,
    mean_planes: float | None,
    cache: CacheFormat,
    shortlist: bool,
) -> Image:
    """A number of `windows` asks the model to write so many.

    `mean_planes` limits `Image.mean_planes`, and takes the place of `planes` for what that counts.
    """
    if not isinstance(windows, int):
        _check_windows(model, windows)
    stored = round_model(model).matrices
    floats = {key: matrix for key, matrix in matrices_of(model) if stored[key].rotated}
    centring = cache.key_bits == 4 or model.architecture.qkv_bias
    if not floats and not centring:
        notice("every matrix is exactly ternary, so there is nothing to calibrate")
        return round_model(model, planes, cache=cache).held()

    stand_in = with_random_coarse_head(model) if shortlist else model
    chosen = dict.fromkeys(floats, planes)
    fixed = (*PRECISE_ROLES, *["head"] * bool(stand_in.coarse_head))
    shared = [key for key in floats if mean_planes and key[1] not in fixed]
    trits = _spare_trits(stand_in, shared, mean_planes) if mean_planes else 0

    with TemporaryDirectory(prefix="tercet-calibration-") as folder:
        measured = Measurements(model, floats, Path(folder))
        measured.run_forward(_own_windows(model, windows) if isinstance(windows, int) else windows)
        if shared or floats.keys() - {HEAD}:
            measured.run_backward()
        chosen |= _choose_planes({key: floats[key] for key in shared}, measured, trits)

        def rounder(key: Key, matrix: Matrix, planes: int) -> Rounded:
            rows = None if key[0] is None else RowFeedback(measured.curvature(key))
            return Feedback(measured.hessian(key)).round(matrix, planes, rows)

        if centring:
            centres = zip(model.layers, measured.key_centres, strict=True)
            model = replace(model, layers=tuple(replace(x, key_centre=y) for x, y in centres))
        if stand_in.coarse_head:
            model = _with_coarse_head(model, measured)
        return round_model(model, chosen, rounder, cache).held()


def round_with_shortlist(model: Model, planes: int, cache: CacheFormat) -> Image:
    """Only the coarse head is fitted, so a shortlisted token has the logit of a plain image."""
    shape = model.architecture
    count = ceil_div(_TOKENS_AN_AXIS * shape.hidden, min(_WINDOW, shape.context))
    with TemporaryDirectory(prefix="tercet-calibration-") as folder:
        measured = Measurements(model, [HEAD], Path(folder))
        measured.run_forward(_own_windows(model, min(max(count, 8), 32)))

        def rounder(key: Key, matrix: Matrix, planes: int) -> Rounded:
            if key == BASIS:
                return Feedback(measured.hessian(key)).round(matrix, planes)
            return round_to_nearest(key, matrix, planes)

        return round_model(_with_coarse_head(model, measured), planes, rounder, cache).held()


def _own_windows(model: Model, count: int) -> Windows:
    return write_windows(model, count, min(_WINDOW, model.architecture.context))


def _with_coarse_head(model: Model, measured: Measurements) -> Model:
    columns = model.architecture.coarse_columns
    return replace(model, coarse_head=fit_coarse_head(model.head, measured.hessian(HEAD), columns))


def _spare_trits(model: Model, shared: list[Key], mean_planes: float) -> int:
    """What the mean leaves for the `shared` matrices."""
    image = round_model(model, 1)
    weights = image.weights
    least = sum(x.rows * x.columns * x.planes for x in image.read_whole.values())
    if int(mean_planes * weights) < least:
        raise InputError(
            f"With its coarse head, {model.name} has a mean of at least "
            f"{math.ceil(100 * least / weights) / 100} planes. Raise --mean-planes."
        )
    own = sum(x.rows * x.columns for key, x in image.matrices.items() if key in shared)
    return int(mean_planes * weights) - least + own


def _choose_planes(
    floats: Mapping[Key, Matrix], measured: Measurements, trits: int
) -> dict[Key, int]:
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
