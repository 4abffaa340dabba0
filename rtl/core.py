"""The whole accelerator: token ids in through the registers, token ids out."""

from functools import reduce
from operator import and_, or_

from amaranth import Module, ResetInserter, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from ..spec.config import Config
from ..spec.passes import Status
from ..spec.registers import ADDRESS_BITS, Control
from .bus.axi import Axi, axi4, axi4_lite
from .bus.fabric import Fabric
from .bus.master import AxiMaster
from .control.registers import Registers
from .datapath import Datapath
from .lib import records
from .verify.unit import Verifier


class Core(wiring.Component):
    """Twin of golden/machine.py.

    Between passes everything but the registers is held in reset, so however a pass ends, the
    next starts clean. `probe`, `probe_address` and `retired` let a bench follow each instruction's
    results; left unconnected, they cost nothing.

    With several channels it has `m_axi0` and up in place of `m_axi`, and no window.
    """

    m_axi: Axi
    s_axil: Axi
    irq: Signal
    probe: data.View
    probe_address: Signal
    retired: Signal

    def __init__(self, config: Config, address_bits: int = 32) -> None:
        self.config = config
        self._address_bits, master = address_bits, Out(axi4(config.axi_bytes, address_bits))
        names = [f"m_axi{n}" for n in range(config.channels)] if config.channels > 1 else ["m_axi"]
        super().__init__(
            {
                **dict.fromkeys(names, master),
                "s_axil": In(axi4_lite(ADDRESS_BITS)),
                "irq": Out(1),
                "probe": Out(records.trace(config)),
                "retired": Out(1),
                "probe_address": Out(range(config.scratch_words)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        idle = Signal(init=1)
        bits = self._address_bits
        datapath, master = Datapath(self.config), AxiMaster(self.config, bits)
        m.submodules.registers = registers = Registers(self.config, Verifier.REPORT_LATENCY, bits)
        m.submodules.datapath = ResetInserter(idle)(datapath)
        m.submodules.master = ResetInserter(idle)(master)
        wiring.connect(m, wiring.flipped(self.s_axil), registers.bus)
        guards: list = [master]
        if self.config.channels == 1:
            wiring.connect(m, master.m_axi, wiring.flipped(bus := self.m_axi))
        else:
            m.submodules.fabric = ResetInserter(idle)(fabric := Fabric(self.config))
            wiring.connect(m, bus := master.m_axi, fabric.bus)
            wiring.connect(m, datapath.weight_spans, fabric.weight_spans)
            for pair in zip(fabric.weight_beats, datapath.weight_beats, strict=True):
                wiring.connect(m, *pair)
            for index, port in enumerate(fabric.channels):
                wiring.connect(m, port, wiring.flipped(getattr(self, f"m_axi{index}")))
            m.d.comb += fabric.limit.eq(registers.request.launch.limit)
            m.d.comb += registers.reading.eq(fabric.reading)
            guards.append(fabric)
        wiring.connect(m, datapath.read, master.read)
        wiring.connect(m, datapath.write, master.write)

        wiring.connect(m, registers.reports, datapath.reports)
        launch, outcome = registers.request.launch, registers.outcome
        m.d.comb += [
            datapath.request.eq(registers.request),
            datapath.states.eq(registers.states),
            datapath.writing.eq(master.writing),
            master.writable.eq(launch.writable),
            master.limit.eq(launch.limit),
            master.window.eq(registers.window if self.config.channels == 1 else 0),
            registers.events.eq(datapath.events),
            registers.events.cycles.eq(outcome.busy),
            registers.events.written_beats.eq(bus.wvalid & bus.wready),
            self.irq.eq(outcome.done),
            self.probe.eq(datapath.probe),
            self.probe_address.eq(datapath.probe_address),
        ]
        m.d.sync += self.retired.eq(datapath.retired)
        self._run_passes(m, registers, datapath, guards, idle)
        return m

    def _run_passes(
        self, m: Module, registers: Registers, datapath: Datapath, guards: list, idle: Signal
    ) -> None:
        """Start on the host's order, end on the last instruction or a fault, then interrupt."""
        launch, outcome = registers.request.launch, registers.outcome

        def ordered(action: Control) -> Value:
            return (registers.control & action.value).any()

        faults = {
            Status.ABORTED: ordered(Control.ABORT),
            Status.MALFORMED_TREE: datapath.malformed,
            Status.ILLEGAL_INSTRUCTION: datapath.illegal,
            Status.ADDRESS_OUT_OF_RANGE: reduce(or_, (x.out_of_range for x in guards)),
            Status.BUS_ERROR: reduce(or_, (x.bus_error for x in guards)),
        }
        # This outlives a reset, so that a host waiting for the interrupt still gets one.
        unanswered = Signal(reset_less=True)
        with m.If(outcome.done):
            m.d.sync += unanswered.eq(0)
        with m.FSM():
            with m.State("idle"):
                with m.If(ordered(Control.START)):
                    m.d.sync += [outcome.eq(0), outcome.busy.eq(1), idle.eq(0), unanswered.eq(1)]
                    m.next = "run"
                with m.Elif(unanswered & ~outcome.done):
                    m.d.sync += [outcome.done.eq(1), outcome.status.eq(Status.RESET)]
                with m.Elif(ordered(Control.ACKNOWLEDGE)):
                    m.d.sync += outcome.done.eq(0)
            with m.State("run"):
                m.d.sync += outcome.instruction.eq(outcome.instruction + datapath.retired)
                with m.If(datapath.placed & (outcome.instruction == launch.instructions)):
                    m.d.sync += [
                        outcome.verified.eq(datapath.verified),
                        outcome.accepted.eq(datapath.accepted),
                    ]
                    m.next = "drain"
                for status, fault in faults.items():
                    with m.If(fault):
                        m.d.sync += outcome.status.eq(status)
                        m.next = "drain"
            with m.State("drain"):
                m.d.comb += [x.halt.eq(1) for x in guards]
                with m.If(reduce(and_, (x.quiet for x in guards))):
                    m.d.sync += [outcome.busy.eq(0), outcome.done.eq(1), idle.eq(1)]
                    m.next = "idle"
