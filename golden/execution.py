"""One pass: its kernels, and the verifier between them."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..spec import isa
from ..spec.config import PAGE_ROWS, Config
from ..spec.numbers import Integers, Reals, to_words
from ..spec.passes import DeviceFaultError, Pass, Result, Status, place_nodes
from ..spec.sampling import REPORT_WORDS
from ..support.errors import InputError
from . import threads
from .accesses import accesses_of, within_limit
from .chip import Chip
from .memory import Memory, OutOfRangeError
from .program import OP, TOKEN_MASK, node_records, op_record
from .shortlist import Scores, shortlists
from .verify import draw_rows, propose, verify
from .verify_processor import allowed


class Step(NamedTuple):
    """What one instruction did. One that was skipped appears as the EXPERT that skipped it."""

    instruction: isa.Instruction
    # [nodes, elements], as the core's probe port shows them: a float in the top 24 bits, and
    # for QUANTISE the int8 below its scale.
    results: NDArray[np.uint32]
    # The addresses and words that it wrote.
    written: list[tuple[Integers, NDArray[np.uint32]]]
    # The memory that it read, but for what the verifier did.
    read: list[range]
    # Of an ATTEND that may skip pages of values: those that it read, as [node, KV head, page].
    pages: NDArray[np.bool_] | None = None


def makes_logits(op: isa.Instruction) -> bool:
    return isinstance(op, isa.Matmul) and op.OPCODE != isa.Opcode.MATMUL


class Execution:
    def __init__(self, config: Config, contents: NDArray[np.uint8], request: Pass) -> None:
        try:
            places = place_nodes(request.nodes, config.max_context)
        except InputError as error:
            raise DeviceFaultError(Status.MALFORMED_TREE, 0) from error
        if not config.block_attention and any(x.joined and not x.root for x in request.nodes):
            raise DeviceFaultError(Status.MALFORMED_TREE, 0)
        self._config, self._contents, self._request = config, contents, request
        self._memory, count = Memory(contents, request.writable), len(request.nodes)
        self.chip = Chip.of(config, contents, request.base, node_records(request, places, config))
        self.result, self._guard = Result(), isa.Expert()
        self.proposals: dict[int, list[list[int]]] = {}  # by level
        self._shortlists = np.zeros((count, 0), np.int64)
        self._scores = Scores(self._memory, request.verification.spill_address, count, config)

    def run(self, records: NDArray, last: isa.Instruction) -> None:
        """Instructions that stay within memory, of which only the last may make logits."""
        self.compute(records, last)
        if makes_logits(last) and not self.chip.skipping[0]:
            self._judge(last, self.chip.logits)

    def compute(self, records: NDArray, last: isa.Instruction) -> None:
        if isinstance(last, isa.Matmul) and makes_logits(last):
            if self.chip.logits.shape != (shape := (len(self.chip.nodes), last.rows)):
                self.chip = self.chip._replace(logits=np.empty(shape))
        threads.run(records, self.chip)

    def step(self, op: isa.Instruction, record: NDArray | None = None) -> Step:
        """One instruction, with its bounds checked. A MATMUL needs its record."""
        if isinstance(op, isa.Expert):
            self._guard = op
        elif self.chip.skipping[0]:
            return Step(self._guard, self._results(self._guard), [], [])
        memory = self._memory
        read, written = accesses_of(op, self._request.base, self.chip.nodes, self._config)
        readable = all(x.stop <= memory.end for x in within_limit(read, self._config))
        if not (readable and all(map(memory.writable, written))):
            raise OutOfRangeError
        if record is None:
            record = np.array([op_record(op, self._config, None)], OP)
        memory.written, memory.read_ranges = [], read
        pages, chip = None, self.chip
        if isinstance(op, isa.Attend) and op.within:
            count = chip.nodes["slot"].max() // PAGE_ROWS + 1
            pages = np.zeros((len(chip.nodes), op.kv_heads, count), np.bool_)
            self.chip = chip._replace(pages=pages)
        self.run(record, op)
        self.chip = self.chip._replace(pages=chip.pages)
        words = [(x, memory.words[x >> 2]) for x in written]
        return Step(op, self._results(op), words + memory.written, read, pages)

    def _judge(self, op: isa.Instruction, logits: Reals) -> None:
        nodes, request, config = self.chip.nodes, self._request, self._config
        memory = Memory(self._contents, request.writable)  # whose reads are not noted
        if isinstance(op, isa.Score):
            self._scores.write(np.arange(op.rows), logits)
            masked = request.verification.as_run_on(config).masked
            self._shortlists = shortlists(
                logits, not masked or allowed(op.rows, request, config, memory)
            )
        elif isinstance(op, isa.Propose):
            drawn = {}
            if request.draws_proposals(config):
                table = memory.read(request.base + op.tokens & ~3, 4 * op.rows)
                tokens = table.view(np.uint32).astype(np.int64) & TOKEN_MASK
                drawn = draw_rows(logits, request, nodes["position"] + 1 + op.destination, tokens)
            accepted = self.result.accepted
            self.proposals[op.destination] = propose(logits, request.nodes, accepted, drawn)
            nodes["chosen"], nodes["foreseen"] = logits.argmax(axis=1), False
            nodes["chosen"][[*drawn]] = [*drawn.values()]
        else:
            if isinstance(op, isa.Refine):  # the core reads only the shortlisted rows
                self._scores.write(
                    self._shortlists, np.take_along_axis(logits, self._shortlists, 1)
                )
                logits[:] = self._scores.read(op.rows)
            positions, written = nodes["position"].tolist(), self._memory.written
            self.result = verify(logits, request, positions, self._contents, config, written)
            samples = np.bitwise_and(self.result.reports.words[::REPORT_WORDS], TOKEN_MASK)
            nodes["chosen"] = np.where(nodes["foreseen"], nodes["chosen"], samples)
            nodes["accepted"] = self.result.accepted

    def _results(self, op: isa.Instruction) -> NDArray[np.uint32]:
        chip, start, count = self.chip, 0, 0
        match op:
            case isa.Transform():
                start, count = op.source, op.blocks * op.size
            case isa.Quantise():
                values = (chip.heads if op.to_attention else chip.inputs)[:, : op.blocks * op.size]
                scales = (chip.head_scales if op.to_attention else chip.input_scales)[
                    :, : op.blocks
                ]
                return to_words(scales).repeat(op.size, axis=1) | values.astype(np.uint8)
            case isa.Matmul() if makes_logits(op):
                return to_words(chip.logits)
            case isa.Matmul():
                start, count = op.destination, op.results
            case isa.Route():
                start, count = op.source, op.count
            case isa.Recur():
                start, count = op.destination, op.heads * op.value_size
            case isa.Embed() | isa.Load() | isa.Convolve():
                start, count = op.destination, op.count
            case isa.Attend():
                start, count = op.destination, op.kv_heads * op.group * op.head_size
        return to_words(chip.scratch[:, start : start + count])
