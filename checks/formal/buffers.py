"""Proofs of rtl/lib/buffers.py."""

from typing import cast

from amaranth import Module, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from ...rtl.lib import buffers
from ...rtl.lib.buffers import Queue, fired
from .harness import ProofHarness, implies
from .queues import Contents
from .rules import Follower, no_overflow, stream_stays

_WIDTH = 2


def queue(h: ProofHarness, depth: int) -> None:
    dut = h.around(Queue(_WIDTH, depth))
    most = depth + 2  # with the RAM's output register and the queue's
    item = Follower(h, "item", most, fired(dut.i), dut.i.payload, fired(dut.o))
    waiting = item.held.any() & ~dut.o.valid

    stream_stays(h, h.check, "output", dut.o)
    h.check("order_and_data_kept", implies(item.first & dut.o.valid, dut.o.payload == item.value))
    h.check("nothing_invented", implies(dut.o.valid, item.held.any()))
    h.check("holds_its_depth", implies(item.held < depth, dut.i.ready))
    h.check("never_overfull", item.held <= most)
    h.check("offers_within_three_cycles", ~h.lasted(waiting, 3))
    if dut.deep:
        read, write = dut.read_port, dut.write_port
        h.check("no_read_during_write", ~(write.en & read.en & (write.addr == read.addr)))

    h.induction_cycles = 1
    Contents(h, "queue", dut).holds(item)

    h.cover("refuses_when_full", dut.i.valid & ~dut.i.ready)
    h.cover("delivers_while_taking", item.first & fired(dut.o) & fired(dut.i))


class _Outlet(wiring.Component):
    """`outlet` is a function, so it needs a module to be called in."""

    i: stream.Interface
    o: stream.Interface
    room: Signal
    empty: Signal

    def __init__(self, in_flight: int) -> None:
        items = stream.Signature(_WIDTH)
        super().__init__({"i": In(items), "o": Out(items), "room": Out(1), "empty": Out(1)})
        self._m = m = Module()
        i, room, empty = buffers.outlet(m, "queue", self.o, in_flight)
        wiring.connect(m, wiring.flipped(self.i), i)
        m.d.comb += [self.room.eq(room), self.empty.eq(empty)]
        self.queue = cast(Queue, m.submodules.queue)

    def elaborate(self, platform: object) -> Module:
        return self._m


def outlet(h: ProofHarness, in_flight: int) -> None:
    dut = h.around(_Outlet(in_flight))
    start, arrives = h.free("start"), dut.i.valid
    flying = h.tally("flying", in_flight, start, arrives)
    h.assume("starts_only_with_room", implies(start, dut.room))
    h.assume("only_started_items_arrive", implies(arrives, flying.any()))
    h.assume("in_flight_respected", flying + start - arrives <= in_flight)

    held = h.tally("held", dut.queue.depth + 2, arrives, fired(dut.o))
    no_overflow(h, "queue", dut.i)
    h.check("empty_is_true", implies(dut.empty, (held == 0) & ~arrives))
    h.cover("pipeline_full_without_room", (flying == in_flight) & ~dut.room & dut.o.valid)
    h.cover("empties_again", dut.empty & h.past(~dut.empty))
