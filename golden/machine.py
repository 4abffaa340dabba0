"""The golden model: an interpreter of the instruction set that gives the core's exact bits."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..spec import isa
from ..spec.config import Config
from ..spec.device import Device, Meanwhile
from ..spec.groups import spread_groups
from ..spec.numbers import Integers, Reals, from_words, round_float, to_words
from ..spec.passes import DeviceFaultError, Pass, Result, Status, place_nodes
from ..spec.sampling import Candidates
from ..support.errors import InputError
from . import matmul, vector
from .attention import attend
from .cache import Cache, sequences, within_window
from .memory import Memory, OutOfRangeError
from .shortlist import Scores, full_products, shortlists
from .verify import propose, verify

_decode = lru_cache(maxsize=1 << 14)(isa.decode)


class Step(NamedTuple):
    """What one instruction did."""

    instruction: isa.Instruction
    # [nodes, elements], as the core's probe port shows them: a float in the top 24 bits, and
    # for QUANTISE the int8 below its scale.
    results: NDArray[np.uint32]
    # The addresses and words that STORE, COMMIT or a spill wrote.
    written: list[tuple[Integers, NDArray[np.uint32]]]
    # The memory that it read, but for histories and the logits of sampled drafts.
    read: list[range]


class Machine(Device):
    """A device that runs passes in NumPy. `observer` sees every instruction's results."""

    # A token's results do not depend on its pass, so long prompts may go in long passes.
    max_nodes = 512

    def __init__(self, config: Config, observer: Callable[[Step], None] | None = None) -> None:
        self.config = config
        self.observer = observer
        self._memory = np.zeros(config.memory_bytes, np.uint8)  # untouched pages cost nothing
        self._weights = matmul.WeightCache(config)

    def upload(self, address: int, data: NDArray[np.uint8]) -> None:
        self.config.check_memory(address, len(data))
        self._memory[address : address + len(data)] = data
        self._weights.forget(range(address, address + len(data)))

    def read(self, address: int, size: int) -> NDArray[np.uint8]:
        self.config.check_memory(address, size)
        return self._memory[address : address + size].copy()

    def run(self, request: Pass, meanwhile: Meanwhile = None) -> Result:
        """The host's work shares the processor here, but counts as done during the pass."""
        started = time.perf_counter()
        if meanwhile:
            meanwhile()
        return replace(self._run(request), seconds=time.perf_counter() - started)

    def _run(self, request: Pass) -> Result:
        self._weights.forget(request.writable)
        execution = _Execution(self.config, self._memory, self._weights, request)
        memory = execution.memory
        for index in range(request.instructions):
            try:
                address = request.program + index * isa.INSTRUCTION_BYTES
                op = _decode(memory.read(address, isa.INSTRUCTION_BYTES).tobytes(), self.config)
                if op is None:
                    raise DeviceFaultError(Status.ILLEGAL_INSTRUCTION, index)
                memory.written, memory.read_ranges = [], []
                floats, integers = execution.execute(op)
            except OutOfRangeError:
                raise DeviceFaultError(Status.ADDRESS_OUT_OF_RANGE, index) from None
            if self.observer:
                results = trace_words(floats, integers)
                self.observer(Step(op, results, memory.written, memory.read_ranges.copy()))
        levels = (execution.proposals[level] for level in range(request.levels))
        return replace(execution.result, proposals=tuple(zip(*levels, strict=True)))

    def close(self) -> None:
        self._weights.forget(range(len(self._memory)))


def trace_words(floats: Reals, integers: NDArray[np.int8] | None = None) -> NDArray[np.uint32]:
    if integers is None:
        return to_words(floats)
    return (to_words(floats)[..., None] | integers.view(np.uint8)).reshape(len(floats), -1)


class _Execution:
    """The on-chip state of one pass. Nothing but memory outlives it."""

    def __init__(
        self,
        config: Config,
        contents: NDArray[np.uint8],
        weights: matmul.WeightCache,
        request: Pass,
    ) -> None:
        try:
            self._places = place_nodes(request.nodes, config.max_context)
        except InputError as error:
            raise DeviceFaultError(Status.MALFORMED_TREE, 0) from error
        self._config, self._contents, self._weights = config, contents, weights
        self._request = request
        self.memory = Memory(contents, request.writable)
        self.result = Result()
        self.proposals: dict[int, list[Candidates]] = {}  # by level

        nodes = len(request.nodes)
        self._positions = np.array([place.position for place in self._places])
        self._slots = np.array([place.slot for place in self._places])
        self._sequences = list(sequences(request.nodes))
        self._scratch = np.zeros((nodes, config.scratch_words))
        self._turns = vector.rope_turns(self._positions, np.zeros(0, np.int64))
        self._inputs = np.zeros((nodes, config.input_blocks * config.block_columns), np.int8)
        self._input_scales = np.zeros(nodes)
        self._heads = np.zeros((nodes, 0, 0), np.int8)
        self._head_scales = np.zeros((nodes, 0))
        self._chosen = [0] * nodes
        self._shortlists = np.zeros((nodes, 0), np.int64)
        self._scores = Scores(self.memory, request.sampler.spill_address, nodes, config)

    def execute(self, op: isa.Instruction) -> tuple[Reals, NDArray[np.int8] | None]:
        """The floats that the instruction makes, and for QUANTISE the integers they scale."""
        nothing = self._scratch[:, :0]
        match op:
            case isa.Embed():
                return self._put(op.destination, self._embed(op)), None
            case isa.Load():
                values = self.memory.read_floats(self._request.base + op.address, op.count)
                return self._put(op.destination, vector.load(op, values, self._scratch)), None
            case isa.Frequencies():
                words = self.memory.read(self._request.base + op.address, 4 * op.count)
                frequencies = words.view(np.uint32).astype(np.int64)
                self._turns = vector.rope_turns(self._positions, frequencies)
            case isa.Transform():
                floats = vector.transform(op, *self._operands(op))
                return self._put(op.source, floats.reshape(len(floats), -1)), None
            case isa.Quantise():
                return self._quantise(op)
            case isa.Score():
                coarse = self._project(op)
                self._scores.write(np.arange(op.rows), coarse)
                self._shortlists = shortlists(coarse)
                return coarse, None
            case isa.Head():
                logits = self._refine(op) if isinstance(op, isa.Refine) else self._project(op)
                positions, written = self._positions.tolist(), self.memory.written
                self.result = verify(logits, self._request, positions, self._contents, written)
                self._chosen = [report.sample for report in self.result.reports]
                return logits, None
            case isa.Propose():
                logits, nodes = self._project(op), self._request.nodes
                self.proposals[op.destination] = propose(logits, nodes, self.result.accepted)
                self._chosen = logits.argmax(axis=1).tolist()
                return logits, None
            case isa.Matmul():
                return self._put(op.destination, self._project(op)), None
            case isa.Store():
                for nodes, address, _ in self._sequences:
                    rows, scales = self._heads[nodes], self._head_scales[nodes]
                    self._cache(address, op).store(self._slots[nodes], rows, scales, op.values)
            case isa.Attend():
                return self._put(op.destination, self._attend(op)), None
            case isa.Commit():
                for place, accepted in zip(self._places, self.result.accepted, strict=False):
                    if accepted and place.slot != place.position:
                        address = self._request.nodes[place.root].cache
                        self._cache(address, op).move(place.slot, place.position)
        return nothing, None

    def _cache(self, address: int, op: isa.CacheAccess) -> Cache:
        return Cache(self.memory, address, op, self._config)

    def _put(self, address: int, values: Reals) -> Reals:
        region = self._scratch[:, address : address + values.shape[1]]
        region[:] = values
        return region

    def _embed(self, op: isa.Embed) -> Reals:
        table, size = self._request.base + op.address, 2 * op.count
        tokens = self._chosen if op.chosen else [node.token for node in self._request.nodes]
        rows = [self.memory.read(table + token * size, size) for token in tokens]
        return round_float(from_words(np.stack(rows).view(np.uint16).astype(np.uint32) << 16))

    def _operands(self, op: isa.Quantise) -> tuple[Reals, Reals | None, vector.Turns | None]:
        """The blocks, and their gains and angles if the instruction has them."""
        count = op.blocks * op.size
        x = self._scratch[:, op.source : op.source + count].reshape(-1, op.blocks, op.size)
        gains = None
        if op.norm:
            gains = self.memory.read_floats(self._request.base + op.gains, count)
            gains = gains.reshape(op.blocks, op.size)
        cos, sin = (part[..., : op.size // 2] for part in self._turns)
        return x, gains, (cos, sin) if op.rope else None

    def _quantise(self, op: isa.Quantise) -> tuple[Reals, NDArray[np.int8]]:
        values, scales = vector.quantise(op, *self._operands(op))
        if op.to_attention:
            self._heads, self._head_scales = values, scales
        else:
            inputs = spread_groups(values[:, 0], self._config) if op.grouped else values[:, 0]
            self._inputs[:, : inputs.shape[1]], self._input_scales = inputs, scales[:, 0]
        return scales, values

    def _project(self, op: isa.Matmul) -> Reals:
        packed, row_scales = self._matrix(op)
        if op.grouped:
            products = matmul.multiply_grouped(packed, self._inputs, op, self._config)
        else:
            weights = self._weights.get(self._request.base + op.weights, op, packed)
            products = matmul.multiply(weights, self._columns(op), op.planes)
        held = self._scratch[:, op.destination : op.destination + op.rows]
        return vector.dequantise(op, products, from_words(row_scales), self._input_scales, held)

    def _refine(self, op: isa.Refine) -> Reals:
        (packed, row_scales), tokens = self._matrix(op), self._shortlists
        products = full_products(op, packed, tokens, self._columns(op), self._config)
        scales, nothing = from_words(row_scales[tokens]), self._scratch[:, :0]
        full = vector.dequantise(op, products, scales, self._input_scales, nothing)
        self._scores.write(tokens, full)
        return self._scores.read(op.rows)

    def _matrix(self, op: isa.Matmul) -> tuple[NDArray[np.uint8], NDArray[np.uint32]]:
        """The packed weights, and the words of the row scales."""
        base, memory = self._request.base, self.memory
        packed = memory.read(base + op.weights, matmul.weight_bytes(op, self._config))
        return packed, memory.read(base + op.scales, 4 * op.rows).view(np.uint32)

    def _columns(self, op: isa.Matmul) -> NDArray[np.int8]:
        width = self._config.block_columns
        return self._inputs[:, op.first_block * width : (op.first_block + op.blocks) * width]

    def _attend(self, op: isa.Attend) -> Reals:
        outputs = []
        for nodes, address, visible in self._sequences:
            segments = self._cache(address, op).segments(within_window(visible, op.window))
            outputs.append(
                attend(self._heads[nodes], self._head_scales[nodes], op.kv_heads, segments)
            )
        return np.concatenate(outputs)
