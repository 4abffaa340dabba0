# amaranth: UnusedElaboratable=no
"""The core for devices whose memory has several narrow ports."""

from amaranth import ClockDomain, ClockSignal, DomainRenamer, Module, ResetSignal, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import Out

from ..spec.config import Config
from ..support.errors import InputError
from .bus.axi import Axi, axi4
from .bus.interleaver import PORTS, Interleaver
from .core import Core


class FourPortCore(wiring.Component):
    """The core with `m_axi0` to `m_axi3` in place of `m_axi`: on `kv260`, of 128 bits each."""

    ADDRESS_BITS = 32

    s_axil: Axi
    irq: Signal
    probe: data.View
    probe_address: Signal
    retired: Signal

    def __init__(self, config: Config) -> None:
        if config.channels > 1:
            raise InputError(f"a core of {config.channels} channels has an AXI master for each")
        if config.port_bytes < 4 * PORTS:
            raise InputError(
                f"port_bytes is {config.port_bytes}, too narrow to spread over {PORTS} AXI ports; "
                f"use --config kv260, or --set port_bytes={4 * PORTS} or more"
            )
        self.config, self._core = config, Core(config, self.ADDRESS_BITS)
        master = Out(axi4(config.port_bytes // PORTS, self.ADDRESS_BITS))
        others = {name: x for name, x in self._core.signature.members.items() if name != "m_axi"}
        super().__init__({f"m_axi{n}": master for n in range(PORTS)} | others)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.core = core = self._core
        interleaver = Interleaver(self.config.port_bytes, self.ADDRESS_BITS)
        self._add(m, interleaver)
        wiring.connect(m, wiring.flipped(self.s_axil), core.s_axil)
        wiring.connect(m, core.m_axi, interleaver.wide)
        for index, port in enumerate(interleaver.narrow):
            wiring.connect(m, port, wiring.flipped(getattr(self, f"m_axi{index}")))
        m.d.comb += [
            self.irq.eq(core.irq),
            self.probe.eq(core.probe),
            self.probe_address.eq(core.probe_address),
            self.retired.eq(core.retired),
        ]
        return m

    def _add(self, m: Module, interleaver: Interleaver) -> None:
        """The slaves share `rst`, as AXI has it, so nothing is left over from before one."""
        m.submodules.interleaver = interleaver


class ZynqCore(FourPortCore):
    """The same for a Zynq UltraScale+, whose upper memory starts at 32 GiB.

    Its memory ports belong to the processor, and `rst` does not reach them. So it does not reach
    the interleaver either, which drains instead.
    """

    ADDRESS_BITS = 40

    def _add(self, m: Module, interleaver: Interleaver) -> None:
        m.domains.ports = ClockDomain(reset_less=True)
        m.submodules.interleaver = DomainRenamer("ports")(interleaver)
        m.d.comb += [ClockSignal("ports").eq(ClockSignal()), interleaver.abandon.eq(ResetSignal())]
