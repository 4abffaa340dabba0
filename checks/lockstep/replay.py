"""One instruction of a pass, saved with all that it needs to run alone.

The core has no port for loading its state, so a few instructions rebuild it: they LOAD what the
instruction reads of the scratchpad, and repeat the QUANTISE that fed it. LOAD gives every node the
same values, so the instruction runs once for each node's.
"""

import json
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Self
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from ...golden.execution import Step
from ...golden.machine import Machine
from ...spec import isa
from ...spec.config import Config, round_up
from ...spec.device import Device
from ...spec.layout import ALIGNMENT
from ...spec.passes import Node, Pass
from ...spec.sampling import Distribution, Sampler, Verification
from ...spec.state import StateBuffers
from ...support.errors import InputError
from ...support.files import replace_atomically
from .device import Lockstep, MismatchError

FORMAT = 1
FILE_NAME = "replay.npz"
Words = NDArray[np.uint32]


@dataclass(frozen=True)
class Replay:
    config: Config  # with room in its memory for the program
    request: Pass  # the instruction is its last
    memory: dict[int, NDArray[np.uint8]]  # by address
    loads: dict[int, Words]  # [nodes, elements], by the address that a LOAD reads

    @classmethod
    def of(cls, error: MismatchError, golden: Machine) -> Self:
        """`golden` has just run the pass."""
        request, steps = error.request, error.steps
        program, loads, memory = [], {}, {}
        free = round_up(request.writable.stop, ALIGNMENT)
        for index in _needed(steps):
            op = steps[index].instruction
            if span := _scratch_read(op):
                loads[free] = _scratch(steps[:index], golden.config)[:, span.start : span.stop]
                address = free - request.base
                program.append(isa.Load(destination=span.start, address=address, count=len(span)))
                free += round_up(4 * len(span), ALIGNMENT)
            program.append(replace(op, always=True) if isinstance(op, isa.Expert) else op)
            for read in [*steps[index].read, *_verifier_reads(op, request, golden.config)]:
                if len(read) >= len(memory.get(read.start, ())):
                    memory[int(read.start)] = _as_it_was(read, golden, steps[:index])
        request = replace(request, levels=int(isinstance(program[-1], isa.Propose)))
        if request.levels:
            program[-1] = replace(program[-1], destination=0)
        if isinstance(program[-1], isa.Commit):
            program, request = _accepting(error.accepted, program[-1], request, free, golden.config)
            free += ALIGNMENT

        memory[free] = np.frombuffer(b"".join(op.encode() for op in program), np.uint8)
        end = free + round_up(len(memory[free]), ALIGNMENT)
        writable = range(request.writable.start, end)
        request = replace(request, program=free, instructions=len(program), writable=writable)
        config = replace(golden.config, memory_bytes=max(golden.config.memory_bytes, end))
        return cls(config, request, memory, loads)

    def save(self, folder: Path) -> None:
        request = asdict(self.request)
        request["writable"] = [self.request.writable.start, self.request.writable.stop]
        header = {"format": FORMAT, "config": asdict(self.config), "request": request}
        arrays: dict = {f"memory {address}": x for address, x in self.memory.items()}
        arrays |= {f"load {address}": x for address, x in self.loads.items()}
        with replace_atomically(folder / FILE_NAME) as file:
            np.savez(file, header=json.dumps(header), **arrays)

    @classmethod
    def open(cls, folder: Path) -> Self:
        try:
            with np.load(folder / FILE_NAME, allow_pickle=False) as file:
                header, arrays = json.loads(file["header"].item()), dict(file)
            if header["format"] != FORMAT:
                raise ValueError(f"it has format {header['format']}, and not {FORMAT}")
            memory, loads = (
                {int(key.split()[1]): x for key, x in arrays.items() if key.startswith(kind)}
                for kind in ("memory", "load")
            )
            return cls(Config(**header["config"]), _pass_from(header["request"]), memory, loads)
        except (OSError, ValueError, KeyError, TypeError, EOFError, BadZipFile) as error:
            raise InputError(
                f"cannot replay {folder / FILE_NAME} ({error}): name a folder that `tercet check` "
                "wrote for a mismatch"
            ) from None

    def run(self, verilog: str | None = None) -> int:
        """Returns how many instructions agreed, or raises `MismatchError`."""
        with closing(Lockstep(self.config, verilog)) as device:
            for node in range(len(self.request.nodes) if self.loads else 1):
                self.upload(device, node)
                device.run(self.request)
            return device.instructions

    def upload(self, device: Device, node: int) -> None:
        """Prepare a run from this node's scratchpad."""
        for address, contents in self.memory.items():
            device.upload(address, contents)
        for address, words in self.loads.items():
            device.upload(address, np.ascontiguousarray(words[node]).view(np.uint8))

    def inputs(self) -> Words:
        """What the instruction, or the QUANTISE before it, reads of the scratchpad."""
        return next(iter(self.loads.values()), np.zeros((len(self.request.nodes), 0), np.uint32))


def _needed(steps: Sequence[Step]) -> list[int]:
    """The last instruction, after those whose results it finds outside the scratchpad."""
    op = steps[-1].instruction

    def feeds(earlier: isa.Instruction) -> bool:
        if isinstance(op, isa.Quantise):
            return op.rope and isinstance(earlier, isa.Frequencies)
        if isinstance(op, isa.Embed):
            return op.chosen and isinstance(earlier, (isa.Head, isa.Propose))
        if not isinstance(earlier, isa.Quantise) or isinstance(earlier, isa.Transform):
            return False
        return isinstance(
            op, (isa.Store, isa.Attend, isa.Recur) if earlier.to_attention else isa.Matmul
        )

    feeders = [index for index, step in enumerate(steps[:-1]) if feeds(step.instruction)]
    scores = [index for index, step in enumerate(steps) if isinstance(step.instruction, isa.Score)]
    sources = [*(scores[-1:] if isinstance(op, isa.Refine) else []), *feeders[-1:]]
    if isinstance(op, isa.Quantise) and op.weighted:
        sources += [k for k, x in enumerate(steps) if isinstance(x.instruction, isa.Expert)][-1:]
    return sorted({len(steps) - 1}.union(*(_needed(steps[: index + 1]) for index in sources)))


def _scratch_read(op: isa.Instruction) -> range:
    if isinstance(op, isa.Quantise):
        return range(op.source, op.source + op.blocks * op.size)
    if isinstance(op, isa.Matmul) and (op.accumulate or op.epilogue == isa.Epilogue.GATE):
        return range(op.destination, op.destination + op.results)
    if isinstance(op, isa.Route):
        return range(min(op.source, op.ranks), max(op.source, op.ranks) + op.count)
    if isinstance(op, isa.Expert):
        return range(op.source, op.source + 1)
    if isinstance(op, isa.Load) and op.multiply:
        return range(min(op.source, op.destination), max(op.source, op.destination) + op.count)
    if isinstance(op, isa.Load) and not (op.accumulate or op.epilogue == isa.Epilogue.GATE):
        return range(0)
    if isinstance(op, isa.Load | isa.Convolve):
        return range(op.destination, op.destination + op.count)
    if isinstance(op, isa.Recur):
        ends = op.source + op.heads * op.value_size, op.gates + 2 * op.pitch + op.heads
        return range(min(op.source, op.gates), max(ends))
    return range(0)


def _scratch(steps: Sequence[Step], config: Config) -> Words:
    """The scratchpad after these steps."""
    scratch = np.zeros((config.tokens, config.scratch_words), np.uint32)
    for op, results, *_ in steps:
        if isinstance(op, (isa.Transfer, isa.Attend, isa.Recur)) or type(op) is isa.Matmul:
            scratch[: len(results), op.destination : op.destination + results.shape[1]] = results
        elif isinstance(op, isa.Transform | isa.Route):
            scratch[: len(results), op.source : op.source + results.shape[1]] = results
    return scratch[: len(steps[0].results)]


def _verifier_reads(op: isa.Instruction, request: Pass, config: Config) -> Iterator[range]:
    if isinstance(op, isa.Propose):
        yield range(table := request.base + op.tokens & ~3, table + 4 * op.rows)
    if isinstance(op, isa.Head):
        yield from (range(draft.logits, draft.logits + 4 * op.rows) for draft in request.drafts)
    if isinstance(op, isa.Head | isa.Score):
        yield from request.tables(op.rows, config)


def _as_it_was(span: range, golden: Machine, steps: Sequence[Step]) -> NDArray[np.uint8]:
    """Memory after these steps. Later in the pass, COMMIT may have moved the rows they stored."""
    contents = golden.read(span.start, len(span))
    for addresses, words in (write for step in steps for write in step.written):
        inside = (span.start <= addresses) & (addresses < span.stop)
        contents.view(np.uint32)[(addresses[inside] - span.start) // 4] = words[inside]
    return contents


def _accepting(
    accepted: Sequence[bool], commit: isa.Commit, request: Pass, zeros: int, config: Config
) -> tuple[list[isa.Instruction], Pass]:
    """A program and a pass that end in `commit`, with these nodes accepted.

    A vocabulary of one always samples token 0, so the nodes with that token are accepted.
    """
    address, size = zeros - request.base, 2 * config.vector_width
    program = [
        isa.Load(address=address, count=size),
        isa.Quantise(blocks=1, size=size),
        isa.Head(planes=1, scales=address, rows=1, tile_rows=1, weights=0, blocks=1, beats=1),
        commit,
    ]
    pairs = zip(request.nodes, accepted, strict=True)
    nodes = tuple(replace(node, token=int(not chosen), forced=False) for node, chosen in pairs)
    plain: dict = {"samplers": (Sampler(),), "verification": Verification()}
    return program, replace(request, nodes=nodes, stop_ids=(), drafts=(), **plain)


def _pass_from(fields: dict) -> Pass:
    parts = {
        "nodes": tuple(Node(**node) for node in fields["nodes"]),
        "writable": range(*fields["writable"]),
        "samplers": tuple(Sampler(**sampler) for sampler in fields["samplers"]),
        "stop_ids": tuple(fields["stop_ids"]),
        "drafts": tuple(Distribution(**draft) for draft in fields["drafts"]),
        "verification": Verification(**fields["verification"]),
        "states": tuple(StateBuffers(**buffers) for buffers in fields.get("states", ())),
    }
    return Pass(**fields | parts)
