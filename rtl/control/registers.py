"""The AXI4-Lite slave. spec/registers.py gives the map."""

from typing import Any

from amaranth import Array, Cat, Const, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ...spec import registers as at
from ...spec.config import Config
from ...spec.passes import MAX_STOP_IDS, Node
from ...spec.sampling import PROPOSED_SEQUENCES, REPORT_WORDS, Distribution, Sampler, Verification
from ..bus.axi import Axi, axi4_lite
from ..lib.pipeline import registered
from ..lib.records import layout_of, states

# Reads see the map as blocks of one size. A report is one, and so are a sequence's proposals.
_BLOCK_WORDS = at.REPORT_STRIDE // 4
_READ_ADDRESS = data.StructLayout(
    {"word": range(_BLOCK_WORDS), "block": range((1 << at.ADDRESS_BITS) // at.REPORT_STRIDE)}
)


def request_layout(config: Config) -> data.StructLayout:
    node = data.StructLayout({"node": layout_of(Node), "sampler": layout_of(Sampler)})
    return data.StructLayout(
        {
            "launch": layout_of(at.Launch),
            "verification": layout_of(Verification),
            "stops": data.ArrayLayout(32, MAX_STOP_IDS),
            "nodes": data.ArrayLayout(node, config.tokens),
            "drafts": data.ArrayLayout(layout_of(Distribution), config.tokens),
        }
    )


def report_port(config: Config) -> wiring.Signature:
    """Reads a word of a node's report or, with `proposal`, of a sequence's proposals."""
    return wiring.Signature(
        {
            "proposal": Out(1),
            "sequence": Out(range(PROPOSED_SEQUENCES)),
            "node": Out(range(config.tokens)),
            "word": Out(range(REPORT_WORDS)),
            "data": In(32),
        }
    )


class Registers(wiring.Component):
    """`control` pulses with what is written there. Each of `events` has a counter, and so has
    each channel that may be `reading`."""

    bus: Axi
    request: data.View
    states: data.View
    window: Signal
    control: Signal
    outcome: data.View
    events: data.View
    reading: Signal
    reports: Any

    def __init__(self, config: Config, report_latency: int, address_bits: int = 32) -> None:
        self._config, self._report_latency = config, report_latency
        super().__init__(
            {
                "bus": In(axi4_lite(at.ADDRESS_BITS)),
                "request": Out(request_layout(config)),
                "states": Out(states(config)),
                "window": Out(address_bits - at.WINDOW_SHIFT),
                "control": Out(len(at.Control)),
                "outcome": In(layout_of(at.Outcome)),
                "events": In(data.StructLayout(dict.fromkeys(at.COUNTER_NAMES, 1))),
                "reports": Out(report_port(config)),
                **({"reading": In(config.channels)} if config.channels > 1 else {}),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        self._write(m)
        self._read(m, self._count(m))
        return m

    def _write(self, m: Module) -> None:
        bus = self.bus
        writing = bus.awready
        m.d.sync += writing.eq(bus.awvalid & bus.wvalid & ~bus.bvalid & ~writing)
        m.d.comb += bus.wready.eq(writing)
        m.d.sync += bus.bvalid.eq(writing | bus.bvalid & ~bus.bready)

        address, word = registered(m, "address", bus.awaddr[2:]), registered(m, "word", bus.wdata)
        m.d.sync += self.control.eq(Mux(writing & (address == at.CONTROL // 4), word, 0))
        held = {}
        for start, port in [(at.REQUEST, self.request), (at.STATES, self.states)][
            : 1 + self._config.has_state
        ]:
            places = range(start // 4, start // 4 + port.shape().size // 32)
            held |= {x: Signal(32, name=f"request_{x}", reset_less=True) for x in places}
            m.d.comb += port.eq(Cat(held[x] for x in places))
        # It outlives a reset, or a host that missed one would aim the core at other memory.
        window = Signal(len(self.window), name="held_window", reset_less=True)
        m.d.comb += self.window.eq(window)
        with m.If(writing & ~self.outcome.busy), m.Switch(address):
            with m.Case(at.WINDOW // 4):
                m.d.sync += window.eq(word)
            for index, register in held.items():
                with m.Case(index):
                    m.d.sync += register.eq(word)

    def _count(self, m: Module) -> list[Signal]:
        start = self.control[exact_log2(at.Control.START)]
        starting = registered(m, "starting", start & ~self.outcome.busy)
        events = {name: self.events[name] for name in at.COUNTER_NAMES}
        if self._config.channels > 1:
            events |= {f"channel_{n}": self.reading[n] for n in range(self._config.channels)}
        counters = [Signal(32, name=name) for name in events]
        for counter, name in zip(counters, events, strict=True):
            event = registered(m, f"{name}_event", events[name])
            with m.If(starting):
                m.d.sync += counter.eq(0)
            with m.Elif(event):
                m.d.sync += counter.eq(counter + 1)
        return counters

    def _read(self, m: Module, counters: list[Signal]) -> None:
        bus, address = self.bus, Signal(_READ_ADDRESS)
        wait, own = Signal(range(self._report_latency + 3)), len(at.COUNTER_NAMES)
        outcome = [
            self.outcome.as_value().word_select(k, 32) for k in range(at.Outcome.word_count())
        ]
        gap = [0] * ((at.OUTCOME - at.WINDOW) // 4 - 1)
        blocks = {
            at.IDENTITY: [Const(word, 32) for word in at.identity_words(self._config)],
            at.WINDOW: [self.window, *gap, *outcome, *counters[:own]],
            at.CHANNELS: counters[own:],
        }
        found = Mux(address.as_value() >= at.PROPOSALS // 4, self.reports.data, 0)
        for start, words in ((x, y) for x, y in blocks.items() if y):
            word = Array([*words, *[0] * (_BLOCK_WORDS - len(words))])[address.word].as_unsigned()
            chosen = address.block == start // at.REPORT_STRIDE
            found |= registered(m, "word", Mux(chosen, word, 0))
        m.d.comb += [
            bus.arready.eq(~bus.rvalid & (wait == 0)),
            self.reports.word.eq(address.word),
            self.reports.node.eq(address.block),
            self.reports.sequence.eq(address.block),
            self.reports.proposal.eq(address.as_value() < at.REPORTS // 4),
        ]
        with m.If(bus.arvalid & bus.arready):
            m.d.sync += [address.eq(bus.araddr[2:]), wait.eq(self._report_latency + 2)]
        with m.Elif(bus.rvalid):
            m.d.sync += bus.rvalid.eq(~bus.rready)
        with m.Elif(wait.any()):
            m.d.sync += [wait.eq(wait - 1), bus.rvalid.eq(wait == 1)]
            m.d.sync += bus.rdata.eq(found)
