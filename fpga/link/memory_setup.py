"""What the host does for a board's DRAM after each reset: read levelling, then a test."""

import random
from contextlib import suppress
from dataclasses import asdict
from itertools import groupby, product
from typing import NamedTuple

from ...host.driver import Bus
from ...spec.presets import PRESETS
from ...support.errors import TercetError
from ...support.limits import MIB
from ...support.process import announce
from ...support.progress import notice
from ..protocol import Adjust, Crossing, Register

_WORD_BYTES = 128  # whole words of any DRAM, so that only the last test depends on the mask pins
_TEST_BYTES = 1024
_PATTERNS = 3  # that a setting must read, as in LiteX's BIOS
_GLANCE_BYTES = 32  # enough to rule a crossing out
_TRIALS = 8  # with new patterns, of the setting that is chosen
_SCANS = 3
_SEE_BRING_UP = "power the board off and on, and see docs/bring-up.md if this repeats"

Setting = tuple[int, int]  # a lane's bitslip and delay


class _MemoryFaultError(TercetError):
    """Of the DRAM, and not of the link to it."""


class Eye(NamedTuple):
    """The byte lanes that need levelling, and the settings that each has. At 1:4 there are
    several `crossings` too."""

    lanes: int
    delays: int
    bitslips: int
    crossings: int = 1


def prepare_memory(bus: Bus, declared: int, eye: Eye) -> int:
    """Returns the bytes that the board has, which may be fewer than its target declares."""
    if eye.crossings > 1:
        _cross(bus, eye)
    elif eye.lanes:
        _level(bus, eye)
    if (size := _fitted_bytes(bus, declared)) < declared:
        notice(f"the board has {size // MIB} MiB of DRAM, not the {declared // MIB} of its target")
    _test_words(bus, size)
    _test_masks(bus)
    return size


def centres(working: set[Setting]) -> list[Setting]:
    """The middle of each run of delays that work with one bitslip, the longest run first."""
    runs = groupby(enumerate(sorted(working)), lambda x: (x[1][0], x[1][1] - x[0]))
    windows = sorted(([setting for _, setting in run] for _, run in runs), key=len, reverse=True)
    return [window[(len(window) - 1) // 2] for window in windows]


def _cross(bus: Bus, eye: Eye) -> None:
    """Only reads through the controller, with its lanes levelled, show that a crossing works."""
    for value in range(eye.crossings):
        bus.write_registers(Register.CROSSING, [value])
        if all(_scan(bus, eye, _GLANCE_BYTES)):
            with suppress(_MemoryFaultError):
                _level(bus, eye)
                _test_words(bus, MIB)
                found = asdict(Crossing.unpack(value)).items()
                announce(
                    "DRAM crossing: " + ", ".join(f"{x.replace('_', ' ')} {y}" for x, y in found)
                )
                return
    slower = (
        name for name, x in PRESETS.items() if (x.ddr3_ratio, x.port_bytes) == (2, 4 * eye.lanes)
    )
    raise TercetError(
        "no setting of the clock crossing works for this DRAM at 1:4: load the bitstream again, "
        f"build with another --seed, or build the slower preset, --config {next(slower)}"
    )


def _level(bus: Bus, eye: Eye) -> None:
    """A marginal window can pass the scan, so its centre is tried again, and then the next's."""
    bad_lane = 0
    for _ in range(_SCANS):
        working = _scan(bus, eye)
        candidates = [centres(settings) for settings in working]
        while all(candidates):
            # Every lane is set again, since adjusting one can disturb another.
            for lane, ((bitslip, delay), *_) in enumerate(candidates):
                steps = [Adjust.NEXT_BITSLIP] * bitslip + [Adjust.NEXT_DELAY] * delay
                for step in (Adjust.RESET_BITSLIP | Adjust.RESET_DELAY, *steps):
                    _adjust(bus, eye, 1 << lane, step)
            trials = (_lanes_that_read(bus, eye, _write_patterns(bus)) for _ in range(_TRIALS))
            if not (failed := set(range(eye.lanes)) - set.intersection(*trials)):
                for lane, ((bitslip, delay), *_) in enumerate(candidates):
                    announce(
                        f"DRAM lane {lane}: bitslip {bitslip}, delay {delay} "
                        f"({len(working[lane])} of {eye.bitslips * eye.delays} settings work)"
                    )
                return
            for lane in failed:
                del candidates[lane][0]
        bad_lane = candidates.index([])
    raise _MemoryFaultError(
        f"read levelling found no setting that works for byte lane {bad_lane} of the DRAM: "
        f"{_SEE_BRING_UP}"
    )


def _scan(bus: Bus, eye: Eye, size: int = _PATTERNS * _WORD_BYTES) -> list[set[Setting]]:
    """Try every setting on all lanes at once. Writes work before levelling."""
    every_lane, patterns = (1 << eye.lanes) - 1, _write_patterns(bus, size)
    bus.read_memory(0, 1)  # they are in the chip before any lane is paused
    working: list[set[Setting]] = [set() for _ in range(eye.lanes)]
    _adjust(bus, eye, every_lane, Adjust.RESET_BITSLIP | Adjust.RESET_DELAY)
    for setting in product(range(eye.bitslips), range(eye.delays)):
        for lane in _lanes_that_read(bus, eye, patterns):
            working[lane].add(setting)
        wraps = setting[1] == eye.delays - 1
        _adjust(bus, eye, every_lane, Adjust.NEXT_DELAY | (Adjust.NEXT_BITSLIP if wraps else 0))
    return working


def _write_patterns(bus: Bus, size: int = _PATTERNS * _WORD_BYTES) -> bytes:
    bus.write_memory(0, patterns := random.randbytes(size))
    return patterns


def _lanes_that_read(bus: Bus, eye: Eye, patterns: bytes) -> set[int]:
    data, step = bus.read_memory(0, len(patterns)), eye.lanes
    (bursts,) = bus.read_registers(Register.LANE_BURSTS, 1)
    return {n for n in range(step) if bursts >> n & 1 and data[n::step] == patterns[n::step]}


def _adjust(bus: Bus, eye: Eye, chosen: int, change: int) -> None:
    bus.write_registers(Register.LANE_SELECT, [chosen, change | Adjust.FORGET_BURSTS])
    # Pausing all lanes together brings their read pointers back into step.
    for select in ((1 << eye.lanes) - 1, 0):
        bus.write_registers(Register.LANE_SELECT, [select])


def _fitted_bytes(bus: Bus, size: int) -> int:
    """A smaller chip ignores the top address lines, so its upper half is its lower half again."""
    while size > MIB:
        bus.write_memory(0, bytes(_WORD_BYTES))
        bus.write_memory(size // 2, mark := random.randbytes(_WORD_BYTES))
        if bus.read_memory(0, _WORD_BYTES) != mark:
            break
        size //= 2
    return size


def _test_words(bus: Bus, size: int) -> None:
    """Random data exercises the data lines, and a mark at each power of two the address lines."""
    marks = [1 << bit for bit in range(size.bit_length() - 1) if 1 << bit >= _TEST_BYTES]
    written = {at: random.randbytes(_WORD_BYTES) for at in (*marks, size - _WORD_BYTES)}
    written[0] = random.randbytes(_TEST_BYTES)
    for address, data in written.items():
        bus.write_memory(address, data)
    for address, data in written.items():
        if bus.read_memory(address, len(data)) != data:
            raise _MemoryFaultError(
                f"the board's memory failed its test at {address:#x}: {_SEE_BRING_UP}"
            )


def _test_masks(bus: Bus) -> None:
    """Invert one byte of each word, at another place in each, and see what else has changed."""
    expected = bytearray(bus.read_memory(0, _TEST_BYTES))
    for at in range(0, _TEST_BYTES, _WORD_BYTES + 1):
        expected[at] ^= 0xFF
        bus.write_memory(at, bytes([expected[at]]))
    found = bus.read_memory(0, _TEST_BYTES)
    if wrong := [at for at in range(_TEST_BYTES) if found[at] != expected[at]]:
        raise TercetError(
            "the board's memory keeps whole words, but not parts of them, which Tercet writes "
            f"too (the first wrong one is at {wrong[0]:#x}): its mask pins are stuck or swapped. "
            "See docs/bring-up.md"
        )
