"""Small programs and patterns with which `selftest` tries a core's memory. They overwrite it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..golden.machine import Machine
from ..host.driver import CoreDriver
from ..spec import registers as at
from ..spec.channels import by_channel, image_alignment, round_bytes
from ..spec.config import FAR_START, MAX_PLANES, Config, ceil_div, round_up
from ..spec.device import Device
from ..spec.isa import INSTRUCTION_BYTES, Head, Instruction, Load, Matmul, Quantise
from ..spec.numbers import float_bits, to_words
from ..spec.passes import Node, Pass, Result
from ..spec.sampling import Verification
from ..spec.weights import covering, matmul_beats, pack_matrix, weights_span

PAGE = 4096
MOST_MATMULS = 1024
_STREAM_BEATS = 1 << 14  # at least, in one MATMUL: enough to outlast the prefetched weights
_RATE_PASSES = 4
_NO_INPUT = Quantise(size=16, blocks=1)


def run_program(device: Device, program: Sequence[Instruction], spill: range = range(0)) -> Result:
    device.upload(0, np.frombuffer(b"".join(x.encode() for x in program), np.uint8))
    end = device.config.near_bytes
    request = Pass(
        base=0,
        program=0,
        instructions=len(program),
        nodes=(Node(token=0, root=True),),
        writable=range(spill.start if spill else end, end),
        verification=Verification(spill=bool(spill), spill_address=spill.start),
    )
    return device.run(request)


def weight_stream(config: Config, count: int) -> list[Instruction]:
    """MATMULs that do little but read, one after the other through whatever the memory holds."""
    start, end = _first_free(config), config.near_bytes - config.near_bytes % _step(config)
    room = (end - start) // config.port_bytes // MAX_PLANES // config.engines
    rows = max(min(config.tile_rows, config.scratch_words // config.engines, room), 1)
    widest = min(_most_blocks(config), room // rows)
    matmul = _matmul(config, rows, max(min(ceil_div(_STREAM_BEATS, rows * MAX_PLANES), widest), 1))
    size = len(weights_span(matmul, 0, config))
    places = range(start, end - size + 1, size) or [start]
    matmuls = (
        replace(matmul, weights=places[k % len(places)] // config.engines) for k in range(count)
    )
    return [_NO_INPUT, *matmuls]


def channel_rates(device: CoreDriver) -> list[float]:
    """Bytes a cycle, from the difference between few weights and as many as their queues hold.

    No channel then waits for its engine, or for another channel.
    """
    config = device.config
    blocks = max(min(_most_blocks(config), config.prefetch_beats // (4 * MAX_PLANES)), 1)
    most = min(config.tile_rows, config.scratch_words // config.engines)
    long = _matmul(config, min(config.prefetch_beats // (blocks * MAX_PLANES), most), blocks)
    short = replace(long, planes=1)  # the same rows, so that it reads the same scales
    short = replace(short, beats=matmul_beats(short, config))

    def owing(matmul: Matmul) -> np.ndarray:
        run_program(device, [_NO_INPUT, matmul])
        return np.array(device.bus.read_registers(at.CHANNELS, config.channels))

    cycles = np.mean([owing(long) - owing(short) for _ in range(_RATE_PASSES)], axis=0)
    return ((long.beats - short.beats) * config.slice_bytes / cycles.clip(min=1)).tolist()


def channels_that_forget(device: Device) -> list[int]:
    """As the host sees them. Both ends are written before either is read, to show aliases."""
    config, step = device.config, round_bytes(device.config)
    rounds = config.memory_bytes // step
    size = max(min(ceil_div(PAGE * config.channels, step), rounds // 2), 1) * step
    random = np.random.default_rng()  # so that an earlier run's bytes cannot pass
    samples = {
        x: random.integers(256, size=size, dtype=np.uint8) for x in (0, rounds * step - size)
    }
    for address, sample in samples.items():
        device.upload(address, sample)
    wrong = [by_channel(device.read(x, size) ^ sample, config) for x, sample in samples.items()]
    return np.flatnonzero(np.any(wrong, axis=(0, 2))).tolist()


def engines_that_misread(device: Device) -> list[int]:
    """By the logits of a random matrix at the top of the memory, whose rows they take in turn."""
    config, random = device.config, np.random.default_rng()
    columns = min(round_up(config.block_columns, 16), config.max_columns // 16 * 16)
    own = min(config.burst_beats, config.tile_rows, max(config.max_vocab // config.engines, 1))
    rows, start = min(own * config.engines, config.max_vocab), _first_free(config)
    head = covering(Head(planes=MAX_PLANES, rows=rows, tile_rows=own), columns, config)
    most = 3**MAX_PLANES // 2
    weights = pack_matrix(random.integers(-most, most + 1, (rows, columns), np.int8), head, config)
    far = config.memory_bytes >= FAR_START + len(weights)
    top = (config.memory_bytes if far else config.near_bytes) - len(weights)
    top -= top % _step(config)

    floats = to_words([*random.uniform(1, 2, columns), *[1] * rows]).view(np.uint8)
    spill = range(first := round_up(start + len(floats), PAGE), first + 4 * rows)
    program = [
        Load(address=start, count=columns),
        Quantise(size=columns, blocks=1, factor=float_bits(1)),
        replace(head, weights=top // config.engines, scales=start + 4 * columns),
    ]

    def logits(target: Device) -> np.ndarray:
        target.upload(start, floats)
        target.upload(top, weights)
        run_program(target, program, spill)
        return target.read(spill.start, len(spill)).view("<u4")

    wrong = np.flatnonzero(logits(device) != logits(Machine(config)))
    return np.unique(wrong % config.engines).tolist()


def _matmul(config: Config, rows: int, blocks: int) -> Matmul:
    """`rows` are for each engine."""
    start = _first_free(config)
    op = Matmul(planes=MAX_PLANES, rows=rows * config.engines, tile_rows=rows, blocks=blocks)
    return replace(
        op, scales=start, weights=start // config.engines, beats=matmul_beats(op, config)
    )


def _first_free(config: Config) -> int:
    """Past the longest program."""
    return round_up((MOST_MATMULS + 1) * INSTRUCTION_BYTES, max(PAGE, image_alignment(config)))


def _step(config: Config) -> int:
    """Between the places where a matrix may lie."""
    return image_alignment(config) if config.channels > 1 else config.port_bytes


def _most_blocks(config: Config) -> int:
    return ceil_div(config.max_columns, config.block_columns)
