"""A rough global placement, whose purpose is a site for each block RAM and multiplier.

Nets pull their cells together, and logic repels logic like electric charge, as in ePlace (Lu and
others, 2015). Each block is tied to a site of its own, by a spring that stiffens step by step.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy import fft
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

_STEPS = 1000
_STEPS_A_MATCHING = 5
# At the first step and the last.
_REPULSION = (3e-5, 2.0)
_SPRING = (3e-4, 0.3)
_SMOOTHING_TILES = (8.0, 1.0)  # nearer than this, a net's pull fades
_MOMENTUM, _STRIDE, _LEAST_STIFFNESS = 0.985, 1.5, 0.02
_BIN_TILES = 2
_LARGEST_NET = 1000  # clocks and resets go everywhere


class HardBlocks(NamedTuple):
    cells: np.ndarray
    sites: np.ndarray  # a row of x and y for each; at least as many as the cells


def choose_sites(
    size: tuple[int, int],
    nets: Sequence[Sequence[int]],
    fixed: Mapping[int, tuple[int, int]],
    logic: Sequence[np.ndarray],
    blocks: Sequence[HardBlocks],
    cells: int,
    seed: int,
) -> list[np.ndarray]:
    """For each kind of block, the index of each cell's site.

    Cells are numbered from 0. Each kind of `logic` spreads evenly over a chip of `size` tiles, so
    cells on no net stand for empty space.
    """
    wires, field, extent = _Wires(nets, cells), _Field(size), np.array(size)[:, None]
    start = np.random.default_rng(seed).uniform(-0.5, 0.5, (2, cells))
    at = extent * (0.5 + start * np.where(wires.load > 0, 0.02, 1))
    movable, velocity = np.ones(cells), np.zeros_like(at)
    for cell, tile in fixed.items():
        at[:, cell], movable[cell] = tile, 0

    def match(kind: HardBlocks) -> np.ndarray:
        distances = cdist(at[:, kind.cells].T, kind.sites, "sqeuclidean")
        return linear_sum_assignment(distances * wires.load[kind.cells, None])[1]

    chosen = []
    ramps = (np.geomspace(*ends, _STEPS) for ends in (_REPULSION, _SPRING, _SMOOTHING_TILES))
    for step, (repulsion, spring, smoothing) in enumerate(zip(*ramps, strict=True)):
        force, stiffness = wires.pull(at, smoothing), wires.load / smoothing
        for kind in logic:
            push, crowding = field.push(at[:, kind])
            force[:, kind] += repulsion * push
            stiffness[kind] += repulsion * np.maximum(crowding, 1) / _BIN_TILES + _LEAST_STIFFNESS
        if step % _STEPS_A_MATCHING == 0:
            chosen = [match(kind) for kind in blocks]
        for kind, sites in zip(blocks, chosen, strict=True):
            tie = spring * wires.load[kind.cells]
            force[:, kind.cells] += tie * (kind.sites[sites].T - at[:, kind.cells])
            stiffness[kind.cells] += tie
        velocity *= _MOMENTUM
        velocity += _STRIDE * movable * force / np.maximum(stiffness, _LEAST_STIFFNESS)
        at = np.clip(at + velocity, 0, extent)
    return chosen


class _Wires:
    """A net costs its pins' distances from its centre, weighted to follow its routed length."""

    def __init__(self, nets: Sequence[Sequence[int]], cells: int) -> None:
        nets = [net for net in nets if 1 < len(net) < _LARGEST_NET]
        self._sizes = np.array([len(net) for net in nets])
        self._net, self._cell = np.repeat(np.arange(len(nets)), self._sizes), np.concatenate(nets)
        self._weight = 1 / np.sqrt(self._sizes - 1)[self._net]
        self.load = np.bincount(self._cell, self._weight, cells)

    def pull(self, at: np.ndarray, smoothing: float) -> np.ndarray:
        forces = []
        for axis in at:
            away = self._less_its_nets_mean(axis[self._cell])
            slope = self._less_its_nets_mean(self._weight * away / np.sqrt(away**2 + smoothing**2))
            forces.append(-np.bincount(self._cell, slope, len(axis)))
        return np.array(forces)

    def _less_its_nets_mean(self, of_pins: np.ndarray) -> np.ndarray:
        return of_pins - (np.bincount(self._net, of_pins) / self._sizes)[self._net]


class _Field:
    """Poisson's equation on a grid of bins, solved by the cosine transform."""

    def __init__(self, size: tuple[int, int]) -> None:
        self._bins = np.array(size) // _BIN_TILES
        across, down = (2 - 2 * np.cos(np.pi * np.arange(n) / n) for n in self._bins)
        self._laplacian = np.add.outer(across, down)
        self._laplacian[0, 0] = np.inf  # an even charge pushes nothing

    def push(self, at: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The force on each cell, and how many times the mean density it sits in."""
        columns, rows = self._bins
        in_bins = np.clip(at / _BIN_TILES - 0.5, 0, self._bins[:, None] - 1.001)
        (x, y), (column, row) = in_bins % 1, in_bins.astype(int)
        home = column * rows + row
        corners = np.add.outer([0, 1, rows, rows + 1], home)
        shares = np.array([(1 - x) * (1 - y), (1 - x) * y, x * (1 - y), x * y])
        density = np.bincount(corners.ravel(), shares.ravel(), columns * rows)
        density = density / density.mean()
        spectrum = np.asarray(fft.dctn(density.reshape(columns, rows)))
        slopes = np.gradient(np.asarray(fft.idctn(spectrum / self._laplacian)))
        return np.array([-(x.ravel()[corners] * shares).sum(0) for x in slopes]), density[home]
