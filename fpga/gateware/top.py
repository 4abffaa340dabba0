# amaranth: UnusedElaboratable=no
"""A board's top level: the system, attached to the pins."""

from collections.abc import Callable
from typing import Any

from amaranth import ClockDomain, Elaboratable, Module
from amaranth.lib import io

from ...spec.config import Config
from ..board import Board
from .dram import Dram, DramWiring, dram_verilog
from .system import System


class Top(Elaboratable):
    """Requests the board's pins from `platform`. The design also needs `verilog`."""

    def __init__(
        self, board: Board, platform: Any, core: Callable, config: Config, baud: int
    ) -> None:
        self.pins = pins = board.pins(platform)
        self._crystal, self._reset = (
            io.Buffer(io.Direction.Input, pins.crystal),
            io.Buffer(io.Direction.Input, pins.reset),
        )
        attached = DramWiring(
            family=board.family,
            device=platform.device if board.family == "ecp5" else platform.part,
            crystal_mhz=board.crystal_mhz,
            crystal=self._crystal.i,
            reset=self._reset.i,
            pads=pins.dram,
        )
        self.verilog = dram_verilog(board.dram, config, attached)
        dram = Dram(board.dram, config, attached)
        self._system = System(board.name, core(), dram, config.clock_mhz * 1e6 / baud)

    def elaborate(self, platform: Any) -> Module:
        # The system's parts are the top's own submodules, which keeps the names in reports short.
        system, pins = self._system, self.pins
        m = system.elaborate(platform)
        m.domains.sync = ClockDomain()
        m.submodules.crystal, m.submodules.reset = self._crystal, self._reset
        m.submodules.rx = rx = io.Buffer(io.Direction.Input, pins.rx)
        m.d.comb += system.rx.eq(rx.i)
        outputs = [
            (pins.tx, system.tx),
            *zip(pins.leds, system.leds, strict=False),
            *((pin, -1) for pin in pins.held_high),
            *((pin, 0) for pin in pins.held_low),
        ]
        for index, (pin, value) in enumerate(outputs):
            m.submodules[f"output{index}"] = buffer = io.Buffer(io.Direction.Output, pin)
            m.d.comb += buffer.o.eq(value)
        for index, pin in enumerate(pins.released):
            m.submodules[f"released{index}"] = buffer = io.Buffer(io.Direction.Output, pin)
            m.d.comb += buffer.oe.eq(0)
        return m
