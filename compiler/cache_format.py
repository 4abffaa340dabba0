"""How an image keeps its keys and values. docs/caches.md explains the choices."""

from dataclasses import dataclass

import numpy as np

from ..spec.config import Config
from ..spec.isa import CacheAccess
from ..spec.layout import SCALE_PAIR_BYTES, HeadLayout
from ..spec.model import Architecture, Floats, Layer
from ..support.errors import InputError

CACHE_BITS = (8, 4)
# The keys' default centre suits positions up to here, and the early ones most.
_CENTRED_POSITIONS = 1024


@dataclass(frozen=True, kw_only=True)
class CacheFormat:
    key_bits: int = 8
    value_bits: int = 8

    def __post_init__(self) -> None:
        for name, bits in vars(self).items():
            if type(bits) is not int or bits not in CACHE_BITS:
                raise InputError(f"{name} is {bits!r}. Use 8 or 4.")

    def row_fields(self, shape: Architecture) -> dict:
        """The fields of a `CacheAccess` that shape a head's rows."""
        narrow = {"narrow_keys": self.key_bits == 4, "narrow_values": self.value_bits == 4}
        return {"head_size": shape.head_size, **narrow}

    def head_layout(self, shape: Architecture, config: Config) -> HeadLayout:
        return HeadLayout.of(CacheAccess(**self.row_fields(shape)), config)

    def segment_bytes(self, shape: Architecture, config: Config) -> int:
        return shape.layers * shape.kv_heads * self.head_layout(shape, config).size

    def useful_bytes(
        self, shape: Architecture, positions: int, nodes: int, sequences: int
    ) -> float:
        """Each key and value that some node can see, once and without padding."""
        row = shape.head_size * (self.key_bits + self.value_bits) / 8 + SCALE_PAIR_BYTES
        windows = (shape.window(layer) for layer in range(shape.layers))
        rows = sum(min(positions, nodes + sequences * (x - 1)) if x else positions for x in windows)
        return rows * shape.kv_heads * row


WIDE_CACHE = CacheFormat()


def key_centre(layer: Layer, shape: Architecture, index: int) -> Floats | None:
    """A vector to take from every key after RoPE, which moves all of a query's scores alike.

    Unless one was measured, it is the mean of the bias as RoPE turns it. That keeps the bias in
    the pairs that turn slowly, which is where models put the large ones.
    """
    if layer.key_centre is not None or layer.k_bias is None or layer.k_norm is not None:
        return layer.key_centre
    positions = np.arange(min(shape.context, _CENTRED_POSITIONS))
    turns = np.exp(1j * np.outer(positions, shape.frequencies(index)))
    low, high = layer.k_bias.reshape(shape.kv_heads, 2, -1).swapaxes(0, 1)
    centre = (low + 1j * high) * np.average(turns, axis=0, weights=1 / (positions + 1))
    return np.hstack([centre.real, centre.imag]).ravel().astype(np.float32)
