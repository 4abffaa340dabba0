"""Checks a board from its host, and measures its memory as the core sees it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from ..compiler.lowering.executable import lower
from ..compiler.lowering.memory_plan import plan_memory
from ..compiler.pipeline import outline
from ..golden.machine import Machine
from ..model.architecture import Architecture, rope_frequencies
from ..model.random import random_model
from ..spec.config import MAX_PLANES, Config, ceil_div, round_up
from ..spec.device import Device
from ..spec.isa import INSTRUCTION_BYTES, Frequencies, Instruction, Matmul, Quantise
from ..spec.passes import DeviceFaultError, Node, Pass, Result, Status
from ..spec.sampling import make_sampler
from ..support.errors import InputError, TercetError

_PAGE = 4096
_SAMPLE_BYTES = 64
_STREAM_BEATS = 1 << 14  # at least, in one MATMUL: enough to outlast the prefetched weights
_MOST_MATMULS = 1024
_TIMED_SECONDS = 0.2
_SHAPE = Architecture(
    family="llama",
    layers=1,
    hidden=16,
    ffn=16,
    heads=4,
    kv_heads=4,
    head_size=4,
    vocab=2,
    context=2,
    norm_eps=1e-5,
    activation="silu",
    rope_frequencies=rope_frequencies(4, 100),
)
_WRONG_BYTES = (
    "the core does not see what the host wrote: the cache was not flushed, or the overlay gives a "
    "port another width than the bitstream"
)
_CAUSES = {
    Status.BUS_ERROR: "the memory is not where the core looks: check the buffer's address, and "
    "that the design maps it on every port",
    Status.ILLEGAL_INSTRUCTION: _WRONG_BYTES,
    Status.ADDRESS_OUT_OF_RANGE: _WRONG_BYTES,
    Status.MALFORMED_TREE: "writes to the registers are lost: check the width of their port",
    Status.ABORTED: "another program is driving the core",
    Status.RESET: "the core was reset: check its clock and its power",
}


@dataclass(frozen=True)
class Check:
    name: str
    passed: bool
    detail: str  # what was found; of a failure, with its likely cause
    figures: dict[str, Any] = field(default_factory=dict)


Finding = tuple[str, dict[str, Any]]


def selftest(connect: Callable[[], Device]) -> Iterator[Check]:
    """The checks in turn, up to the first that fails. They overwrite the board's memory."""
    name = "identity"
    try:
        with closing(connect()) as device:
            # Only a device on a serial line or a network counts errors.
            errors = device.line_errors
            before = errors()
            for name, check in _CHECKS.items():
                yield Check(name, True, *check(device))
            if before:
                name = "link"
                yield Check(name, True, *_link(before, errors()))
    except InputError:
        raise
    except DeviceFaultError as error:
        yield Check(name, False, f"{error}. Likely, {_CAUSES[error.status]}")
    except TercetError as error:
        yield Check(name, False, str(error))


def _identity(device: Device) -> Finding:
    config = device.config
    found = f"a core for {config.tokens} tokens a pass, built for {config.clock_mhz:g} MHz"
    return found, {"config": asdict(config)}


def _memory(device: Device) -> Finding:
    """A sample for each address line. All are written before any is read, to show aliases."""
    size = device.config.memory_bytes
    lines = (1 << bit for bit in range(6, 32) if (1 << bit) + 2 * _SAMPLE_BYTES <= size)
    random = np.random.default_rng()  # so that an earlier run's bytes cannot pass
    samples = {
        address: random.integers(256, size=_SAMPLE_BYTES, dtype=np.uint8)
        for address in (0, *lines, size - _SAMPLE_BYTES)
    }
    for address, sample in samples.items():
        device.upload(address, sample)
    for address, sample in samples.items():
        if not np.array_equal(device.read(address, _SAMPLE_BYTES), sample):
            raise TercetError(
                f"the memory did not keep what was written at {address:#x}. Likely, it is smaller "
                "than the core believes, the cache was not flushed, or the DRAM is faulty"
            )
    return f"{size / 2**20:g} MiB, sampled at {len(samples)} addresses", {"memory_bytes": size}


def _known_answer(device: Device) -> Finding:
    """A small random model, at the top of the memory, so that the core uses every address line."""
    config = device.config
    shape = replace(_SHAPE, vocab=min(config.max_vocab, 64), context=min(config.max_context, 16))
    model = lower(outline(random_model("selftest", shape)), config)
    plan = plan_memory(model)
    first, end = plan.segments.start, plan.segments.start + plan.segments.step
    base = (config.memory_bytes - end) // _PAGE * _PAGE
    nodes = [Node(token=1, root=True, cache=base + first, seed=1)]
    count = min(config.tokens, shape.context)
    nodes += [Node(token=k % 2, forced=True, parent=k - 1, seed=k) for k in range(1, count)]
    request = Pass(
        base=base,
        program=base,
        instructions=model.length(),
        nodes=tuple(nodes),
        writable=range(base + first, base + end),
        sampler=make_sampler(config, temperature=1),
    )

    def answer(target: Device) -> tuple:
        target.upload(base, model.link())
        target.upload(base + first, np.zeros(end - first, np.uint8))
        result = target.run(request)
        return result.accepted, result.reports, target.read(base + first, end - first).tobytes()

    (*reports, cache), (*wanted_reports, wanted_cache) = answer(device), answer(Machine(config))
    if reports != wanted_reports:
        raise TercetError(
            "the core's logits differ from golden's. Likely, its clock is too fast for this "
            "bitstream, or the bitstream is from another version of Tercet"
        )
    if cache != wanted_cache:
        raise TercetError(
            "the logits are right, but the host reads other keys and values than the core wrote. "
            "Likely, the processor's cache was not invalidated"
        )
    return f"{model.length()} instructions on {count} tokens equal golden", {}


def _latency(device: Device) -> Finding:
    program = [Frequencies(address=_PAGE // 2, count=1)]
    # The least of several, since a refresh or the processor may get in the way of one.
    empty, reading = (min(_cycles(_run(device, program[:n])) for _ in range(8)) for n in (0, 1))
    cycles = (reading - empty) // 2  # it reads an instruction, and then a constant
    found = (
        f"about {cycles} cycles with the core's own stages; the configuration assumes "
        f"{device.config.memory_latency} without them"
    )
    return found, {"memory_latency": cycles}


def _bandwidth(device: Device) -> Finding:
    """From the difference between a short stream of weights and a long one, as is the clock."""
    config, count = device.config, 1
    short = long = _run(device, _stream(config, count))
    while count < 3 or (_seconds(long) < _TIMED_SECONDS and count < _MOST_MATMULS):
        count = min(count * 4 - 1, _MOST_MATMULS)
        long = _run(device, _stream(config, count))
    cycles = _cycles(long) - _cycles(short)
    rate = round((_beats(long) - _beats(short)) * config.port_bytes / cycles, 3)
    mhz = cycles / max(_seconds(long) - _seconds(short), 1e-9) / 1e6
    found = (
        f"{rate:g} bytes a cycle; the configuration assumes {config.memory_rate:g}. By the host's "
        f"time, the clock is {mhz:.3g} MHz"
    )
    if not 0.9 < mhz / config.clock_mhz < 1.1:
        found += f", not {config.clock_mhz:g}: the board is virtual, or its clock was not set"
    return found, {"memory_rate": rate, "clock_mhz": round(mhz, 3)}


def _link(before: dict[str, int], after: dict[str, int]) -> Finding:
    """Looking for the board's rate makes errors too, so only those since then count."""
    counts = {name: (after[name] - before[name]) % 2**16 for name in before}
    found = ", ".join(f"{count} {name.replace('_', ' ')}" for name, count in counts.items())
    return found + " during these checks", counts


def _stream(config: Config, count: int) -> list[Instruction]:
    """MATMULs that do little but read, one after the other through whatever the memory holds."""
    start = round_up((_MOST_MATMULS + 1) * INSTRUCTION_BYTES, _PAGE)
    room = (config.memory_bytes - start) // config.port_bytes // MAX_PLANES
    rows = max(min(config.tile_rows, config.scratch_words, room), 1)
    widest = min(ceil_div(config.max_columns, config.block_columns), room // rows)
    blocks = max(min(ceil_div(_STREAM_BEATS, rows * MAX_PLANES), widest), 1)
    size = rows * blocks * MAX_PLANES * config.port_bytes
    places = range(start, config.memory_bytes - size + 1, size) or [start]
    matmul = Matmul(planes=MAX_PLANES, rows=rows, tile_rows=rows, blocks=blocks, scales=start)
    matmul = replace(matmul, beats=size // config.port_bytes)
    matmuls = (replace(matmul, weights=places[k % len(places)]) for k in range(count))
    return [Quantise(size=16, blocks=1), *matmuls]


def _run(device: Device, program: Sequence[Instruction]) -> Result:
    device.upload(0, np.frombuffer(b"".join(x.encode() for x in program), np.uint8))
    end = device.config.memory_bytes
    nodes = (Node(token=0, root=True),)
    request = Pass(
        base=0, program=0, instructions=len(program), nodes=nodes, writable=range(end, end)
    )
    return device.run(request)


def _cycles(result: Result) -> int:
    return result.counters["cycles"]


def _seconds(result: Result) -> float:
    return result.seconds or 0


def _beats(result: Result) -> int:
    return sum(count for name, count in result.counters.items() if name.endswith("_beats"))


_CHECKS = {
    "identity": _identity,
    "memory": _memory,
    "known answer": _known_answer,
    "latency": _latency,
    "bandwidth": _bandwidth,
}
