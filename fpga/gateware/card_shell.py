# amaranth: UnusedElaboratable=no
"""What stands between a wide core and the vendor's blocks on a PCIe card."""

from typing import Any

from amaranth import Cat, ClockSignal, Instance, Module, ResetInserter, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ...rtl.bus.axi import Axi, axi4, axi4_lite
from ...rtl.core import Core
from ...rtl.lib.repeat import flat_ports
from ...sim.designs import top_name
from ...spec.channels import channel_size
from ...spec.config import Config
from ...spec.registers import ADDRESS_BITS
from .hbm_port import SharedPort, hbm_port, join
from .register_gate import RegisterGate

_RESET_CYCLES = 15


class CardShell(wiring.Component):
    """The exported core, with each channel's base added to the addresses of its master.

    It holds the core in reset until both `calibrated` inputs are high, and from an `overheated`
    one until the next `rst`. These may be on any clock. Meanwhile `memory_resetn` is low, and the
    registers read as zero.

    With a `host_port` the masters suit the HBM, and `s_axi` shares the one of that number.
    """

    s_axil: Axi
    s_axi: Axi
    memory_resetn: Signal

    def __init__(self, config: Config, host_port: int | None = None) -> None:
        self._config, self._host_port, hbm = config, host_port, host_port is not None
        self._address_bits = bits = exact_log2(config.memory_bytes)
        master = (hbm_port if hbm else axi4)(config.axi_bytes, bits)
        members = {f"m_axi{n}": Out(master) for n in range(config.channels)}
        members |= {"s_axil": In(axi4_lite(ADDRESS_BITS)), "memory_resetn": Out(1)}
        members |= {"calibrated0": In(1), "calibrated1": In(1)}
        if hbm:
            members |= {"s_axi": In(hbm_port(config.axi_bytes, bits, ids=False))}
            members |= {"overheated0": In(1), "overheated1": In(1)}
        super().__init__(members)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        held = self._hold(m)
        core = self._add_core(m, held)
        m.submodules.gate = gate = RegisterGate()
        m.d.comb += [gate.held.eq(held), self.memory_resetn.eq(~held)]
        wiring.connect(m, wiring.flipped(self.s_axil), gate.host)
        wiring.connect(m, gate.core, core.s_axil)

        offset_bits = exact_log2(channel_size(self._config))
        for n in range(self._config.channels):
            own, port = getattr(core, f"m_axi{n}"), getattr(self, f"m_axi{n}")
            if n == self._host_port:
                shared = SharedPort(self._config.axi_bytes, self._address_bits)
                m.submodules.shared = ResetInserter(held)(shared)
                wiring.connect(m, wiring.flipped(self.s_axi), shared.host)
                wiring.connect(m, shared.memory, wiring.flipped(port))
                port = shared.core
            join(m, own, port)
            for name in ("araddr", "awaddr"):
                address = getattr(own, name)[:offset_bits] | n << offset_bits
                m.d.comb += getattr(port, name).eq(address)
        return m

    def _add_core(self, m: Module, reset: Signal) -> Any:
        core = Core(self._config).signature.create(path=("core",))
        ports = [("io"[not is_input], name, x) for name, is_input, x in flat_ports(core)]
        ports += [("i", "clk", ClockSignal()), ("i", "rst", reset)]
        m.submodules.core = Instance(top_name("core"), *ports)  # type: ignore
        return core

    def _hold(self, m: Module) -> Signal:
        names = [x for x in self.signature.members if x.startswith(("calibrated", "overheated"))]
        # The kit's constraints find the first stage by its name.
        stages = [
            Signal(len(names), name=name, attrs={"ASYNC_REG": "TRUE"}, reset_less=True)
            for name in ("status_crossing", "status")
        ]
        m.d.sync += [stages[0].eq(Cat(getattr(self, x) for x in names)), stages[1].eq(stages[0])]
        calibrated, overheated = stages[1][:2].all(), stages[1][2:]

        tripped, held = Signal(), Signal(init=1)
        left = Signal(range(_RESET_CYCLES + 1), init=_RESET_CYCLES)
        if len(overheated):
            # A stack's alarm means nothing until it has started.
            m.d.sync += tripped.eq(tripped | calibrated & overheated.any())
        with m.If(~calibrated | tripped):
            m.d.sync += left.eq(_RESET_CYCLES)
        with m.Elif(left.any()):
            m.d.sync += left.eq(left - 1)
        m.d.sync += held.eq(left.any())
        return held
