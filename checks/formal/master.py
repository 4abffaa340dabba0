"""Proofs of rtl/bus/master.py: its bounds, and its read side."""

from amaranth import Value

from ...rtl.bus.master import AxiMaster, BurstStep
from ...rtl.lib.buffers import fired
from ...spec.config import MAX_OUTSTANDING, Config
from ...spec.registers import WINDOW_SHIFT
from .axi import BusChannel, legal_bursts
from .harness import ProofHarness, implies
from .rules import appears, assume_static, legal_requests, stream_stays


def region(h: ProofHarness, config: Config) -> None:
    """Whatever the units ask for, and whatever the bus does."""
    dut = h.around(AxiMaster(config))
    aw, ar = BusChannel(dut.m_axi, "aw"), BusChannel(dut.m_axi, "ar")
    assume_static(h, "bounds", dut.writable, dut.limit, dut.window)
    write_at, read_at = (_within_window(dut, x.addr) for x in (aw, ar))
    h.assume("no_empty_read", dut.read.request.payload.beats.any())
    # An address is checked as it appears, and must then stay.
    for name, channel in (("aw", aw), ("ar", ar)):
        stream_stays(h, h.check, name, channel)
    writes, reads = appears(h, aw), appears(h, ar)
    h.induction_cycles = 3
    _offers_in_one_state(h, "write", aw.valid, dut.write_step == BurstStep.OFFER)
    _offers_in_one_state(h, "read", ar.valid, dut.read_step == BurstStep.OFFER)
    h.check("no_write_below_writable", implies(writes, write_at >= dut.writable))
    h.check("no_write_past_limit", implies(writes, write_at + aw.bytes <= dut.limit))
    h.check("no_read_past_limit", implies(reads, read_at + ar.bytes <= dut.limit))

    fills = (write_at == dut.writable) & (write_at + aw.bytes == dut.limit) & aw.len.any()
    h.cover("write_fills_the_region", fired(aw) & fills & dut.window.any())
    h.cover("refusal", dut.out_of_range)


def axi_reads(h: ProofHarness, config: Config) -> None:
    dut = h.around(AxiMaster(config))
    request, ar, r = dut.read.request, BusChannel(dut.m_axi, "ar"), BusChannel(dut.m_axi, "r")
    ends = fired(r) & r.last
    in_flight = h.tally("in_flight", MAX_OUTSTANDING, fired(ar), ends)
    legal_requests(h, h.assume, config, "request", request)
    h.assume("only_asked_bursts_arrive", implies(r.valid, in_flight.any()))
    h.assume("in_flight_limited", implies(request.valid, in_flight < MAX_OUTSTANDING))

    legal_bursts(h, h.check, "ar", ar, config.port_bytes)
    assume_static(h, "window", dut.window)
    read_at = _within_window(dut, ar.addr)
    asked = h.past(h.past(request.payload.address)), h.past(h.past(request.payload.beats))
    as_asked = h.past(h.past(fired(request))) & (read_at == asked[0]) & (ar.len + 1 == asked[1])
    h.induction_cycles = 3
    _offers_in_one_state(h, "read", ar.valid, dut.read_step == BurstStep.OFFER)
    h.lemma("bursts_add_up", dut.reads_outstanding == in_flight)
    h.check("reads_what_was_asked", implies(appears(h, ar), as_asked))
    h.check("never_refuses_data", r.ready)
    h.check("quiet_means_no_reads", implies(dut.quiet, ~ar.valid & (in_flight == 0)))

    h.cover("reads_overlap", (in_flight == 2) & ends)
    h.cover("quiet_after_a_read", dut.quiet & h.past(h.past(ends)))


def _within_window(dut: AxiMaster, address: Value) -> Value:
    return (address - (dut.window << WINDOW_SHIFT))[: len(address)]


def _offers_in_one_state(h: ProofHarness, side: str, valid: Value, offering: Value) -> None:
    h.lemma(f"{side}_offered_in_one_state", implies(valid, offering))
