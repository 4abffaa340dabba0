"""Answering a host's register accesses while the core cannot.

A core in reset takes an access and never answers it, and a PCIe read without an answer can hang
the host.
"""

from amaranth import Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from ...rtl.bus.axi import Axi, axi4_lite
from ...spec.registers import ADDRESS_BITS


class RegisterGate(wiring.Component):
    """It passes on one read and one write at a time.

    While `held`, which is the core's reset, reads give zero and writes are dropped. That includes
    one that is under way.
    """

    host: Axi
    core: Axi
    held: Signal

    def __init__(self) -> None:
        bus = axi4_lite(ADDRESS_BITS)
        super().__init__({"host": In(bus), "core": Out(bus), "held": In(1)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        self._pass_on(m, {"ar": ["araddr"]}, "r")
        self._pass_on(m, {"aw": ["awaddr"], "w": ["wdata", "wstrb"]}, "b")
        with m.If(~self.host.rvalid):
            m.d.sync += self.host.rdata.eq(Mux(self.held, 0, self.core.rdata))
        return m

    def _pass_on(self, m: Module, requests: dict[str, list[str]], response: str) -> None:
        host, core, waiting = self.host, self.core, Signal(name=f"{response}_waiting")
        answering = getattr(host, f"{response}valid")
        taken = ~waiting & ~answering
        for channel in requests:
            taken &= getattr(host, f"{channel}valid")

        for channel, fields in requests.items():
            offered = getattr(core, f"{channel}valid")
            m.d.comb += getattr(host, f"{channel}ready").eq(taken)
            with m.If(taken):
                m.d.sync += offered.eq(1)
                m.d.sync += [getattr(core, name).eq(getattr(host, name)) for name in fields]
            with m.Elif(getattr(core, f"{channel}ready") | self.held):
                m.d.sync += offered.eq(0)

        m.d.comb += getattr(core, f"{response}ready").eq(1)
        with m.If(taken):
            m.d.sync += waiting.eq(1)
        with m.Elif(waiting & (getattr(core, f"{response}valid") | self.held)):
            m.d.sync += [waiting.eq(0), answering.eq(1)]
        with m.Elif(getattr(host, f"{response}ready")):
            m.d.sync += answering.eq(0)
