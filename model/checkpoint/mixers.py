"""Where the checkpoints of hybrid models keep each mixer's rows, which is alike in every format."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...spec.config import MAX_KEY_SIZE, MAX_TAPS
from ...support.errors import InputError
from ...support.limits import MAX_HEAD_SIZE, MAX_HEADS, MAX_WIDTH
from ..architecture import Architecture
from .fields import Fields


class Rows(NamedTuple):
    """Some of the `total` rows of the tensor that the role `stored` names."""

    stored: str
    total: int
    taken: NDArray[np.intp]


def read_taps(settings: Fields, key: str, default: int | None = None) -> int:
    if (taps := settings.count(key, default, MAX_TAPS)) < 2:
        raise settings.invalid(key, f"from 2 to {MAX_TAPS}")
    return taps


def state_fields(
    settings: Fields, key_heads: int, value_heads: int, sizes: tuple[int, int]
) -> dict:
    """Those of `Architecture`. `sizes` are a key's and a value head's."""
    settings.within("the number of recurrent heads", value_heads, MAX_HEADS)
    settings.within("the size of a recurrent key", sizes[0], MAX_KEY_SIZE)
    settings.within("the size of a recurrent value", sizes[1], MAX_HEAD_SIZE)
    settings.within("the recurrent heads' width", value_heads * max(sizes), 8 * MAX_WIDTH)
    if value_heads % key_heads or not min(sizes):
        raise InputError(
            f"{settings.origin}: {value_heads} recurrent heads of size {sizes[1]} cannot share "
            f"{key_heads} keys. Correct it, or use the original file."
        )
    heads = {"key_heads": key_heads, "value_heads": value_heads}
    return heads | {"key_size": sizes[0], "value_size": sizes[1]}


def value_order(shape: Architecture, tiled: bool, size: int = 1) -> NDArray[np.intp]:
    """The rows of heads of this size, with those that share a key together. In a `tiled` file,
    the keys come round in turn."""
    rows = np.arange(shape.value_heads * size)
    return rows.reshape(-1, shape.key_heads, size).swapaxes(0, 1).ravel() if tiled else rows


def channel_order(shape: Architecture, mixer: str, tiled: bool) -> NDArray[np.intp]:
    """A convolution's channels as `Layer` has them: the values, then each query beside its key."""
    if mixer == "conv":
        return np.arange(shape.hidden)
    values = value_order(shape, tiled, shape.value_size)
    both = np.arange(2 * shape.key_heads * shape.key_size).reshape(2, shape.key_heads, -1)
    if mixer == "delta":  # queries, keys, values
        return np.hstack([both.size + values, both.swapaxes(0, 1).ravel()])
    return np.hstack([values, len(values) + both[::-1].swapaxes(0, 1).ravel()])  # values, B, C


def picked_rows(shape: Architecture, mixer: str, tiled: bool) -> dict[str, Rows]:
    """For the roles that are not simply tensors of their own."""
    if mixer == "attention":
        if shape.attention_gate != "element":
            return {}
        rows = np.arange(2 * shape.heads * shape.head_size).reshape(shape.heads, 2, -1)
        return {role: Rows("q", rows.size, rows[:, n].ravel()) for n, role in enumerate("qg")}
    if mixer == "conv":
        rows = np.arange(3 * shape.hidden).reshape(3, -1)
        return {
            role: Rows("mix", rows.size, x)
            for role, x in zip(("mix_gate", "g", "mix"), rows, strict=True)
        }
    channels, width, heads = (
        channel_order(shape, mixer, tiled),
        shape.state_width,
        shape.value_heads,
    )
    if mixer == "delta":
        orders = {"mix": channels, "g": value_order(shape, tiled, shape.value_size)}
        orders |= dict.fromkeys(("step", "strength"), value_order(shape, tiled))
        return {role: Rows(role, len(order), order) for role, order in orders.items()}
    steps = width + len(channels)
    orders = {"g": np.arange(width), "mix": width + channels, "step": steps + np.arange(heads)}
    return {role: Rows("mix", steps + heads, order) for role, order in orders.items()}
