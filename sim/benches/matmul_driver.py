"""Matrices into the matmul engine's streams, and products out."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...golden import checked_inputs, checked_weights, pack_weights
from ...rtl.lib import records
from ...spec.config import ceil_div
from ...spec.isa import Matmul
from ...support.errors import InputError
from .common import drain, pack_activations
from .streams import Sink, Source, bench_config


class MatmulDriver:
    """Its sources idle with probability `gaps`, and its sink stalls with probability `stalls`."""

    def __init__(self, dut: Any, gaps: float = 0.0, stalls: float = 0.0) -> None:
        if not (0 <= gaps < 1 and 0 <= stalls < 1):
            raise InputError(f"gaps is {gaps} and stalls is {stalls}; keep both from 0 to below 1")
        self._dut, self._config = dut, bench_config()
        self._command = Source(dut, "command")
        engines = range(self._config.engines) if self._config.is_wide else [""]
        self._activations = Source(dut, "activations", gaps)
        self._weights = [Source(dut, f"weights{n}", gaps) for n in engines]
        self._products = Sink(dut, "products", stalls)
        self._patience = round(30 / (1 - max(gaps, stalls)))  # cycles an item, before it is a hang
        self._tokens = 0
        self.cycles = 0  # of the last `multiply`'s commands

    async def multiply(self, weights: ArrayLike, inputs: ArrayLike) -> NDArray[np.int64]:
        """[tokens, rows], as `tercet.golden.multiply` gives. Many tokens take several commands."""
        config = self._config
        matrix = checked_weights(weights, config)
        vectors = checked_inputs(inputs, matrix.shape[1])
        command, beats = pack_weights(matrix, config)
        fields: dict[str, Any] = command
        self.cycles, products = 0, []
        for first in range(0, len(vectors), config.tokens):
            await self._load(vectors[first : first + config.tokens])
            products.append(await self._run(Matmul(**fields), beats))
        return np.concatenate(products)

    async def _load(self, inputs: NDArray[np.int8]) -> None:
        self._tokens = len(inputs)
        scales = np.ones((len(inputs), 1))
        width = self._config.table_inputs
        padded = np.pad(inputs, ((0, 0), (0, -inputs.shape[1] % width)))
        self._activations.send(pack_activations(self._config, padded[:, None], scales, width))
        await self._activations.finish(self._patience * (inputs.size + 10))

    async def _run(self, op: Matmul, beats: list[int]) -> NDArray[np.int64]:
        for index, source in enumerate(self._weights):
            source.send(beats[index :: len(self._weights)])
        self._command.send([op.pack()])
        fills = op.blocks * (self._config.band_blocks if op.grouped else 1)
        fills *= ceil_div(op.rows, op.tile_rows)
        self.cycles += await self._command.finish(
            self._patience * (op.rows * op.planes * fills + 10)
            + fills * (self._config.fill_cycles + 99)
        )
        assert not any(x.pending for x in self._weights), "the command ended before its weights"
        layout: Any = records.products(self._config, width := self._config.vector_width)
        items = await drain(self._dut, self._products)
        assert len(items) == ceil_div(op.rows, width), f"{len(items)} items came of {op.rows} rows"
        rows = np.array([list(layout.from_bits(x)) for x in items]).reshape(-1, self._config.tokens)
        return rows[: op.rows, : self._tokens].T
