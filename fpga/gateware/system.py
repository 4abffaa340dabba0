# amaranth: UnusedElaboratable=no
"""Everything on a board but its pins: the accelerator on a serial line, and the DRAM."""

from typing import Any

from amaranth import Cat, Module, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from .accelerator import Accelerator, SerialLink
from .dram import Dram


class System(wiring.Component):
    """`core` has the ports `m_axi`, `s_axil` and `irq`.

    The `leds` show a heartbeat, that the memory has passed the host's test, serial traffic and
    memory traffic. `busy` is high in each cycle with traffic of either kind.
    """

    rx: Signal
    tx: Signal
    leds: Signal
    busy: Signal

    def __init__(self, name: str, core: Any, dram: Dram, cycles_per_bit: float) -> None:
        link = SerialLink(cycles_per_bit)
        self._accelerator = Accelerator(name, core, dram.shape, dram.clock_mhz, link)
        self._dram = dram
        own = {"rx": In(1, init=1), "tx": Out(1, init=1), "leds": Out(4), "busy": Out(1)}
        super().__init__(own | {name: In(width) for name, width in dram.stimuli.items()})

    def elaborate(self, platform: object) -> Module:
        # The accelerator's parts are the system's own, which keeps the names in reports short.
        accelerator = self._accelerator
        m = accelerator.elaborate(platform)
        m.submodules.dram = dram = self._dram
        m.d.comb += [accelerator.rx.eq(self.rx), self.tx.eq(accelerator.tx)]
        wiring.connect(m, accelerator.native, dram.native)
        wiring.connect(m, accelerator.levelling, dram.levelling)
        m.d.comb += [getattr(dram, name).eq(getattr(self, name)) for name in dram.stimuli]

        ticks = Signal(range(round(dram.clock_mhz * 1e6)))
        traffic = Cat(accelerator.talking, accelerator.native.valid)
        recent, shown = Signal.like(traffic), Signal.like(traffic)
        m.d.sync += [ticks.eq(ticks + 1), recent.eq(recent | traffic), self.busy.eq(traffic.any())]
        with m.If(ticks[:-5] == 0):  # often enough to flicker, seldom enough to see
            m.d.sync += [shown.eq(recent), recent.eq(0)]
        m.d.comb += self.leds.eq(Cat(ticks[-1], accelerator.memory_ready, shown))
        return m
