"""What the host does for a board's DRAM after each reset: read levelling, then a test."""

import random
from itertools import product
from typing import NamedTuple

from ...host.driver import Bus
from ...support.errors import TercetError
from ...support.process import announce
from ..protocol import Adjust, Register

_WORD_BYTES = 128  # whole words of any DRAM, so that only the last test depends on the mask pins
_TEST_BYTES = 1024
_SEE_BRING_UP = "power the board off and on, and see docs/bring-up.md if this repeats"

Setting = tuple[int, int]  # a lane's bitslip and delay


class Eye(NamedTuple):
    """The byte lanes that need levelling, and the settings that each has."""

    lanes: int
    delays: int
    bitslips: int


def prepare_memory(bus: Bus, size: int, eye: Eye) -> None:
    if eye.lanes:
        _level(bus, eye)
    _test_words(bus, size)
    _test_masks(bus)


def centre_of_eye(working: set[Setting]) -> Setting | None:
    """The middle of the longest run of delays that work with one bitslip."""
    runs = [
        (length, bitslip, first + (length - 1) // 2)
        for (bitslip, first), length in product(working, range(1, len(working) + 1))
        if all((bitslip, first + step) in working for step in range(length))
    ]
    return max(runs)[1:] if runs else None


def _level(bus: Bus, eye: Eye) -> None:
    """Try every setting on all lanes at once. Writes work before levelling."""
    lanes, delays, bitslips = eye
    every_lane = (1 << lanes) - 1
    pattern = random.randbytes(_WORD_BYTES)
    bus.write_memory(0, pattern)
    bus.read_memory(0, 1)  # the pattern is in the chip before any lane is paused
    working: list[set[Setting]] = [set() for _ in range(lanes)]
    _adjust(bus, every_lane, every_lane, Adjust.RESET_BITSLIP | Adjust.RESET_DELAY)
    for setting in product(range(bitslips), range(delays)):
        data = bus.read_memory(0, len(pattern))
        bursts = bus.read_registers(Register.LANE_BURSTS, 1)[0]
        for lane in range(lanes):
            if bursts >> lane & 1 and data[lane::lanes] == pattern[lane::lanes]:
                working[lane].add(setting)
        wraps = setting[1] == delays - 1
        _adjust(
            bus, every_lane, every_lane, Adjust.NEXT_DELAY | (Adjust.NEXT_BITSLIP if wraps else 0)
        )

    for lane in range(lanes):
        if not (centre := centre_of_eye(working[lane])):
            raise TercetError(
                f"read levelling found no setting that works for byte lane {lane} of the DRAM: "
                f"{_SEE_BRING_UP}"
            )
        bitslip, delay = centre
        steps = [Adjust.NEXT_BITSLIP] * bitslip + [Adjust.NEXT_DELAY] * delay
        for step in (Adjust.RESET_BITSLIP | Adjust.RESET_DELAY, *steps):
            _adjust(bus, every_lane, 1 << lane, step)
        announce(
            f"DRAM lane {lane}: bitslip {bitslip}, delay {delay} "
            f"({len(working[lane])} of {bitslips * delays} settings work)"
        )


def _adjust(bus: Bus, every_lane: int, chosen: int, change: int) -> None:
    bus.write_registers(Register.LANE_SELECT, [chosen, change | Adjust.FORGET_BURSTS])
    # Pausing all lanes together brings their read pointers back into step.
    for select in (every_lane, 0):
        bus.write_registers(Register.LANE_SELECT, [select])


def _test_words(bus: Bus, size: int) -> None:
    """Random data exercises the data lines, and a mark at each power of two the address lines."""
    marks = [1 << bit for bit in range(size.bit_length() - 1) if 1 << bit >= _TEST_BYTES]
    written = {at: random.randbytes(_WORD_BYTES) for at in (*marks, size - _WORD_BYTES)}
    written[0] = random.randbytes(_TEST_BYTES)
    for address, data in written.items():
        bus.write_memory(address, data)
    for address, data in written.items():
        if bus.read_memory(address, len(data)) != data:
            raise TercetError(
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
