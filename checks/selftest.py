"""Checks a board from its host, and measures its memory as the core sees it."""

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Protocol, runtime_checkable

import numpy as np

from ..compiler.lowering.executable import lower
from ..compiler.lowering.memory_plan import plan_memory
from ..compiler.pipeline import outline
from ..golden.machine import Machine
from ..host.driver import CoreDriver
from ..model.architecture import Architecture, rope_frequencies
from ..model.random import random_model
from ..spec.channels import image_alignment
from ..spec.config import MAX_MEMORY_BYTES, Config
from ..spec.device import Device
from ..spec.isa import Frequencies
from ..spec.passes import DeviceFaultError, Node, Pass, Result, Status
from ..spec.sampling import make_sampler
from ..support.errors import InputError, TercetError
from . import memory_probes as probes
from .memory_probes import MOST_MATMULS, PAGE, run_program, weight_stream

_SAMPLE_BYTES = 64
_TIMED_SECONDS = 0.2
_SLOW = 0.9  # of the fastest channel's rate
_NOMINAL_VOLTS, _LOW = 0.85, 0.97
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


@runtime_checkable
class _Monitored(Protocol):
    def core_volts(self) -> float | None: ...


Finding = tuple[str, dict[str, Any]] | None  # None if the device has no such part


def selftest(connect: Callable[[], Device]) -> Iterator[Check]:
    """The checks in turn, up to the first that fails. They overwrite the board's memory."""
    name = "identity"
    try:
        with closing(connect()) as device:
            # Only a device on a serial line or a network counts errors.
            errors = device.line_errors
            before = errors()
            for name, check in _CHECKS.items():
                if finding := check(device):
                    yield Check(name, True, *finding)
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


def _supply(device: Device) -> Finding:
    """It comes early, since a low one may be why a later check fails."""
    if not isinstance(device, _Monitored) or (volts := device.core_volts()) is None:
        return None
    found = f"VCCINT is {volts:.3f} V"
    if volts < _LOW * _NOMINAL_VOLTS:
        found += f", below the {_NOMINAL_VOLTS} V that timing was checked for. "
        found += "Raise it, or build with a lower clock_mhz"
    return found, {"vccint": round(volts, 3)}


def _channel_data(device: Device) -> Finding:
    if (channels := device.config.channels) == 1:
        return None
    if wrong := probes.channels_that_forget(device):
        raise TercetError(
            f"{_channels(wrong)} did not keep what was written. Likely, the memory there is faulty "
            "or not calibrated, or the design maps two channels to one"
        )
    return f"each of {channels} keeps what is written at both its ends", {}


def _memory(device: Device) -> Finding:
    """A sample for each address line. All are written before any is read, to show aliases."""
    size = device.config.memory_bytes
    bits = range(6, MAX_MEMORY_BYTES.bit_length())
    lines = (1 << bit for bit in bits if (1 << bit) + 2 * _SAMPLE_BYTES <= size)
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
    """A small random model, as high as a cache can lie, so that the core uses its address lines."""
    config = device.config
    shape = _shape(config)
    model = lower(outline(random_model("selftest", shape)), config)
    plan = plan_memory(model)
    first, end = plan.segments.start, plan.segments.start + plan.segments.step
    alignment = max(PAGE, image_alignment(config))
    base = (config.near_bytes - end) // alignment * alignment
    nodes = [Node(token=1, root=True, cache=base + first, seed=1)]
    count = min(config.tokens, shape.context)
    nodes += [Node(token=k % 2, forced=True, parent=k - 1, seed=k) for k in range(1, count)]
    request = Pass(
        base=base,
        program=base,
        instructions=model.length(),
        nodes=tuple(nodes),
        writable=range(base + first, base + end),
        samplers=(make_sampler(config, temperature=1),),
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


def _shape(config: Config) -> Architecture:
    size = max(_SHAPE.head_size, 2 * config.vector_width)
    return replace(
        _SHAPE,
        heads=_SHAPE.hidden // size,
        kv_heads=_SHAPE.hidden // size,
        head_size=size,
        rope_frequencies=rope_frequencies(size, 100),
        vocab=min(config.max_vocab, 64),
        context=min(config.max_context, 16),
    )


def _weights(device: Device) -> Finding:
    """The little model's are too few to reach every channel, and lie below 4 GiB."""
    if (config := device.config).channels == 1:
        return None
    if engines := probes.engines_that_misread(device):
        each = config.engine_channels
        suspects = [engine * each + part for engine in engines for part in range(each)]
        raise TercetError(
            f"the core reads other weights than the host wrote, within {_channels(suspects)}. "
            "Likely, the core and the host reach different memory there, or its port misses timing"
        )
    return "every engine reads the top of its channels as golden does", {}


def _latency(device: Device) -> Finding:
    program = [Frequencies(address=PAGE // 2, count=1)]
    # The least of several, since a refresh or the processor may get in the way of one.
    empty, reading = (
        min(_cycles(run_program(device, program[:n])) for _ in range(8)) for n in (0, 1)
    )
    cycles = (reading - empty) // 2  # it reads an instruction, and then a constant
    found = (
        f"about {cycles} cycles with the core's own stages; the configuration assumes "
        f"{device.config.memory_latency} without them"
    )
    return found, {"memory_latency": cycles}


def _bandwidth(device: Device) -> Finding:
    """From the difference between a short stream of weights and a long one, as is the clock."""
    config, count = device.config, 1
    short = long = run_program(device, weight_stream(config, count))
    while count < 3 or (_seconds(long) < _TIMED_SECONDS and count < MOST_MATMULS):
        count = min(count * 4 - 1, MOST_MATMULS)
        long = run_program(device, weight_stream(config, count))
    cycles = _cycles(long) - _cycles(short)
    rate = round((_beats(long, config) - _beats(short, config)) * config.port_bytes / cycles, 3)
    mhz = cycles / max(_seconds(long) - _seconds(short), 1e-9) / 1e6
    found = (
        f"{rate:g} bytes a cycle; the configuration assumes {config.memory_rate:g}. By the host's "
        f"time, the clock is {mhz:.3g} MHz"
    )
    if not 0.9 < mhz / config.clock_mhz < 1.1:
        found += f", not {config.clock_mhz:g}: the board is virtual, or its clock was not set"
    # Several engines may take less than their channels could give.
    name = "memory_rate" if config.channels == 1 else "stream_rate"
    return found, {name: rate, "clock_mhz": round(mhz, 3)}


def _channel_rates(device: Device) -> Finding:
    """All channels hold equal shares of a matrix, so the slowest sets the memory's rate."""
    config = device.config
    if config.channels == 1 or not isinstance(device, CoreDriver):
        return None
    rates = [round(rate, 3) for rate in probes.channel_rates(device)]
    found = (
        f"{', '.join(f'{rate:.3g}' for rate in rates)} bytes a cycle; the configuration assumes "
        f"{config.memory_rate / config.channels:.3g} of each"
    )
    if slow := [channel for channel, rate in enumerate(rates) if rate < _SLOW * max(rates)]:
        found += f". The others wait for {_channels(slow)}"
    rate = round(min(rates) * config.channels, 3)
    return found, {"memory_rate": rate, "channel_rates": rates, "slow_channels": slow}


def _link(before: dict[str, int], after: dict[str, int]) -> tuple[str, dict[str, Any]]:
    """Looking for the board's rate makes errors too, so only those since then count."""
    counts = {name: (after[name] - before[name]) % 2**16 for name in before}
    found = ", ".join(f"{count} {name.replace('_', ' ')}" for name, count in counts.items())
    return found + " during these checks", counts


def _cycles(result: Result) -> int:
    return result.counters["cycles"]


def _seconds(result: Result) -> float:
    return result.seconds or 0


def _beats(result: Result, config: Config) -> int:
    beats = sum(count for name, count in result.counters.items() if name.endswith("_beats"))
    return beats + (config.engines - 1) * result.counters["weight_beats"]


def _channels(numbers: list[int]) -> str:
    return f"channel{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers))}"


_CHECKS = {
    "identity": _identity,
    "supply": _supply,
    "channel data": _channel_data,
    "memory": _memory,
    "weights": _weights,
    "known answer": _known_answer,
    "latency": _latency,
    "bandwidth": _bandwidth,
    "channel rates": _channel_rates,
}
