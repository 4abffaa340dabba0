"""The golden model: an interpreter of the instruction set that gives the core's exact bits."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import chain, pairwise, takewhile
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..spec import isa
from ..spec.config import FAR_START, SEGMENT, Config
from ..spec.device import Device, Meanwhile
from ..spec.layout import HeadLayout
from ..spec.numbers import Reals
from ..spec.passes import DeviceFaultError, Pass, Result, Status
from ..spec.weights import matmul_beats
from ..support.errors import TercetError
from .accesses import constants_of, state_end, within_limit
from .execution import Execution, Step, makes_logits
from .memory import OutOfRangeError
from .program import OP, Nodes, op_record
from .weights import Unpacked, unpack

# Python sees no interrupt while kernels run, so they get so many nodes times instructions at once.
_STRETCH = 4096


class _Program(NamedTuple):
    """The instructions up to the first that is illegal, and how far they reach in memory."""

    ops: list[isa.Instruction]
    records: NDArray
    judged: list[int]  # the instructions that make logits
    constants_end: int
    tables: list[isa.Embed]
    cache_end: int  # within a segment
    stride: int
    state_end: int

    def stays_within(self, request: Pass, nodes: Nodes, end: int) -> bool:
        """If not, it may still."""
        logits = self.records["rows"][self.judged].tolist()
        rows = max([int(nodes[x].max()) + 1 for x in ("token", "chosen")] + logits)
        tables = (request.base + op.address + op.row_bytes * rows for op in self.tables)
        caches = nodes["cache"] + nodes["slot"] // SEGMENT * self.stride + self.cache_end
        reach, lowest = max(self.constants_end, caches.max(), *tables), nodes["cache"].min()
        if self.state_end:
            reach = max(reach, max(nodes["held"].max(), nodes["next"].max()) + self.state_end)
            lowest = min(lowest, nodes["next"].min())
        return reach <= end and lowest >= request.writable.start


class Machine(Device):
    """A device that runs passes on the host. `observer` sees every instruction's results."""

    # A token's results do not depend on its pass, so long prompts may go in long passes.
    max_nodes = 512

    def __init__(self, config: Config, observer: Callable[[Step], None] | None = None) -> None:
        self.config = config
        self.observer = observer
        self._memory = np.zeros(config.memory_bytes, np.uint8)  # untouched pages cost nothing
        self._matrices: dict[tuple, Unpacked] = {}
        self._programs: dict[tuple[int, bytes], _Program] = {}
        self._unpacked_end = 0
        self._logits = np.empty((0, 0))  # kept, since new pages cost as much as the head's products

    def upload(self, address: int, data: NDArray[np.uint8]) -> None:
        self.config.check_memory(address, len(data))
        self._memory[address : address + len(data)] = data
        self._forget_from(address if address < FAR_START else 0)

    def read(self, address: int, size: int) -> NDArray[np.uint8]:
        self.config.check_memory(address, size)
        return self._memory[address : address + size].copy()

    def run(self, request: Pass, meanwhile: Meanwhile = None) -> Result:
        """The host's work shares the processor here, but counts as done during the pass."""
        started = time.perf_counter()
        if meanwhile:
            meanwhile()
        return replace(self._run(request), seconds=time.perf_counter() - started)

    def think(
        self, request: Pass, stops: Sequence[int], floats: slice
    ) -> tuple[list[Reals], Reals]:
        """Run a sound program as far as its first logits, and leave them unjudged.

        Returns those floats of the scratchpad after each of so many instructions, and the
        logits, which last until the next pass.
        """
        execution, seen = Execution(self.config, self._memory, request), []
        execution.chip = execution.chip._replace(logits=self._logits)
        program = self._decode(request.base, self._code(request))
        for start, stop in pairwise([0, *stops, program.judged[0] + 1]):
            execution.compute(program.records[start:stop], program.ops[stop - 1])
            seen.append(execution.chip.scratch[:, floats].copy())
        self._logits = execution.chip.logits
        return seen[:-1], self._logits

    def close(self) -> None:
        self._forget_from(0)

    def _run(self, request: Pass) -> Result:
        self._forget_from(request.writable.start)
        execution = Execution(self.config, self._memory, request)
        end = min(request.writable.stop // 4 * 4, len(self._memory))
        program = self._decode(request.base, code := self._code(request))
        at_once = not self.observer and program.stays_within(request, execution.chip.nodes, end)
        start, most = 0, _STRETCH // len(request.nodes) + 1 if at_once else 1
        while start < len(program.ops):
            judged = (index + 1 for index in program.judged if index >= start)
            stop = min(next(judged, len(program.ops)), start + most)
            records, last = program.records[start:stop], program.ops[stop - 1]
            try:
                step = execution.run(records, last) if at_once else execution.step(last, records)
            except OutOfRangeError:
                raise DeviceFaultError(Status.ADDRESS_OUT_OF_RANGE, stop - 1) from None
            if step and self.observer:
                self.observer(step)
            start = stop
        if start < request.instructions:
            fetched = start < len(code) // isa.INSTRUCTION_BYTES
            status = Status.ILLEGAL_INSTRUCTION if fetched else Status.ADDRESS_OUT_OF_RANGE
            raise DeviceFaultError(status, start)
        levels = (execution.proposals[level] for level in range(request.levels))
        return replace(
            execution.result, proposals=tuple([*chain(*x)] for x in zip(*levels, strict=True))
        )

    def _code(self, request: Pass) -> NDArray[np.uint8]:
        readable = self._memory[request.program : request.writable.stop]
        return readable[: request.instructions * isa.INSTRUCTION_BYTES]

    def _decode(self, base: int, code: NDArray[np.uint8]) -> _Program:
        if program := self._programs.get(key := (base, code.tobytes())):
            return program
        config, size = self.config, isa.INSTRUCTION_BYTES
        rows = code[: len(code) // size * size].reshape(-1, size)
        ops: list = list(takewhile(bool, (isa.decode(row.tobytes(), config) for row in rows)))
        cached = [op for op in ops if isinstance(op, isa.CacheAccess)]
        heads_ends = (op.offset + op.kv_heads * HeadLayout.of(op, config).size for op in cached)
        constants = (x for op in ops for x in constants_of(op, base, config))
        program = self._programs[key] = _Program(
            ops,
            np.array([op_record(op, config, self._matrix(op, base)) for op in ops], OP),
            [index for index, op in enumerate(ops) if makes_logits(op)],
            max((x.stop for x in within_limit(constants, config)), default=0),
            [op for op in ops if isinstance(op, isa.Embed)],
            max(heads_ends, default=0),
            max((op.stride for op in cached), default=0),
            max(
                (state_end(x, config) for x in ops if isinstance(x, isa.Convolve | isa.Recur)),
                default=0,
            ),
        )
        return program

    def _matrix(self, op: isa.Instruction, base: int) -> Unpacked | None:
        if not isinstance(op, isa.Matmul):
            return None
        span = constants_of(op, base, self.config)[0]
        key = span, op.rows, op.tile_rows, op.blocks, op.short, op.planes, op.grouped, op.OPCODE
        if key not in self._matrices and span.stop <= len(self._memory):
            if op.beats != matmul_beats(op, self.config):
                raise TercetError(f"{op} does not take as many beats as it says")
            self._matrices[key] = unpack(self._memory[span.start : span.stop], op, self.config)
            self._unpacked_end = max(self._unpacked_end, span.stop if span.start < FAR_START else 1)
        return self._matrices.get(key)

    def _forget_from(self, address: int) -> None:
        """Memory may change from here on."""
        if address < self._unpacked_end:
            self._programs, self._matrices, self._unpacked_end = {}, {}, 0
