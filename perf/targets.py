"""The devices that a core's area is held against: the boards, and the KV260."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from ..fpga.board import Board, board_names, find_board, is_board_file
from ..fpga.flow.fit import ROUTABLE
from ..fpga.flow.netlist import Area
from ..spec.config import PRESETS, Config
from ..spec.settings import load_config
from ..support.errors import InputError

# No open tool routes the XCK26, so it has no entry in boards/.
_KV260 = "kv260"
_TRELLIS = "trellisboard"  # a LiteX target with a preset
XCK26 = Area(luts=117_120, ffs=234_240, bram18=288, uram=64, dsps=1248)
_KV260_PEAK_MB_PER_SECOND = 19_200  # 64 bits of DDR4-2400
# The DRAM controller and serial link; the KV260 has them in silicon, and needs the interleaver.
_AROUND_THE_CORE = Area(luts=4100, ffs=3000, bram18=1)
_AROUND_THE_KV260_CORE = Area(luts=2000, ffs=5000)
_AROUND_LITEX = Area(luts=13_300, ffs=8700, bram18=11)  # with 32 bits of DDR3, and Ethernet
_BOARD_KEYS = ("memory_bytes", "memory_rate", "memory_latency", "clock_mhz")
_NAMES = {"luts": "LUTs", "ffs": "flip-flops", "bram18": "block RAMs", "uram": "URAMs"}


@dataclass(frozen=True, kw_only=True)
class Target:
    name: str
    family: str
    config: Config  # its usual core, whose memory and clock are the board's
    room: Area  # for the core
    board: Board | None = None

    def configure(self, source: Config | str | Path, overrides: Mapping[str, Any]) -> Config:
        """A core on this board, which brings its memory and clock. `overrides` have the last word.

        Values that a user chose stay, if the board can give them. Those of a preset do not.
        """
        base, own = load_config(source), self.config
        config = load_config(base, {x: overrides[x] for x in overrides if x not in _BOARD_KEYS})
        rate = own.memory_rate * min(config.port_bytes / own.port_bytes, 1)
        brought = {key: getattr(own, key) for key in _BOARD_KEYS} | {"memory_rate": rate}
        changed = min((_differences(base, preset) for preset in (own, *PRESETS.values())), key=len)
        chosen = {key: getattr(config, key) for key in changed}
        if self.mismatch(replace(config, **brought | chosen)):
            chosen = {}
        return load_config(replace(config, **brought | chosen), overrides)

    def mismatch(self, config: Config) -> str | None:
        """Why the board's memory cannot serve this core, if it cannot."""
        asked = config.memory_rate * config.clock_mhz
        if self.name == _KV260 and asked > _KV260_PEAK_MB_PER_SECOND:
            return (
                f"memory_rate at clock_mhz is {asked / 1000:.3g} GB/s, and the DRAM of {_KV260} "
                f"peaks at {_KV260_PEAK_MB_PER_SECOND / 1000}: lower one of them"
            )
        try:
            if self.board:
                self.board.check(config)
        except InputError as error:
            return str(error)
        return None

    def overflow(self, area: Area) -> str | None:
        """Why a core of this area does not fit, if it does not."""
        for resource, needed in asdict(area).items():
            if needed > (room := getattr(self.room, resource)):
                name = _NAMES.get(resource, "multipliers")
                return (
                    f"the core needs about {needed:,} {name}, and {self.name} has {room:,} for it"
                )
        return None


def target_names() -> list[str]:
    return sorted([*board_names(), _KV260, _TRELLIS])


def find_target(name: str) -> Target:
    if (known := name.lower()) == _KV260:
        room = _room(XCK26, _AROUND_THE_KV260_CORE)
        return Target(name=known, family="xcup", config=PRESETS[known], room=room)
    if known == _TRELLIS:
        ecpix5 = find_board("ecpix5")  # the same chip, and half the data pins
        dram = replace(ecpix5.dram, data_bits=32, bytes=PRESETS[known].memory_bytes)
        return _on(replace(ecpix5, name=known, config=PRESETS[known], dram=dram), _AROUND_LITEX)
    if known not in target_names() and not is_board_file(name):
        raise InputError(
            f"unknown board {name!r}: choose one of {', '.join(target_names())}, or a FILE.py"
        )
    return _on(find_board(name), _AROUND_THE_CORE)


def _on(board: Board, taken: Area) -> Target:
    room = _room(board.capacity, taken)
    return Target(name=board.name, family=board.family, config=board.config, room=room, board=board)


def usual_target(preset: str | None, family: str | None) -> Target | None:
    """The device of a preset's name, unless it is of another family."""
    if preset is None or preset.lower() not in target_names():
        return None
    target = find_target(preset)
    return target if family in (None, target.family) else None


def _differences(config: Config, preset: Config) -> list[str]:
    return [key for key in _BOARD_KEYS if getattr(config, key) != getattr(preset, key)]


def _room(capacity: Area, taken: Area) -> Area:
    return Area(
        luts=int(ROUTABLE * capacity.luts) - taken.luts,
        ffs=int(ROUTABLE * capacity.ffs) - taken.ffs,
        bram18=capacity.bram18 - taken.bram18,
        uram=capacity.uram,
        dsps=capacity.dsps,
    )
