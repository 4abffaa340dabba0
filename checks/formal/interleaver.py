"""The proofs of rtl/bus/interleaver.py."""

from amaranth import Cat, Signal, Value

from ...rtl.bus.interleaver import CREDIT, PORTS, Interleaver
from ...rtl.lib.buffers import fired
from ...spec.config import MAX_OUTSTANDING
from .axi import BusChannel, legal_bursts
from .harness import ProofHarness, implies
from .rules import appears, stream_stays, within_page


def interleaver(h: ProofHarness, wide_bytes: int, burst_beats: int) -> None:
    """The narrow ports keep AXI's rules, even as the wide master is reset under them."""
    dut = h.around(Interleaver(wide_bytes))
    narrow_bytes = wide_bytes // PORTS
    for name in ("ar", "aw"):
        channel = BusChannel(dut.wide, name)
        whole = (channel.addr % wide_bytes == 0) & (channel.len < burst_beats)
        in_page = within_page(channel.addr, (channel.len + 1) * wide_bytes)
        h.assume(f"wide_{name}_is_legal", implies(channel.valid, whole & in_page))

    reads = [BusChannel(port, "ar") for port in dut.narrow]
    for n, ar in enumerate(reads):
        legal_bursts(h, h.check, f"ar_{n}", ar, narrow_bytes)
    wide_aw = BusChannel(dut.wide, "aw")
    asked = h.past(wide_aw.addr), h.past((wide_aw.len + 1) * wide_bytes)
    for n, port in enumerate(dut.narrow):
        aw, w = BusChannel(port, "aw"), BusChannel(port, "w")
        legal_bursts(h, h.check, f"aw_{n}", aw, narrow_bytes)
        stream_stays(h, h.check, f"w_{n}", w)
        same = h.past(fired(wide_aw)) & (aw.addr == asked[0]) & (aw.bytes == asked[1])
        h.check(f"writes_the_same_bytes_{n}", implies(appears(h, aw), same))

    h.induction_cycles = 1
    rest = within_page(dut.address, (dut.extra_beats + 1) * wide_bytes)
    h.lemma("rest_is_legal", implies(dut.dealing, rest & (dut.address % wide_bytes == 0)))
    h.lemma("knows_the_last_piece", implies(dut.dealing, dut.last_piece == (dut.extra_beats < 4)))

    h.cover("first_and_last_port_ask", reads[0].valid & reads[-1].valid)
    w = BusChannel(dut.narrow[-1], "w")
    h.cover("write_ends", fired(w) & w.last)


def drain(h: ProofHarness, wide_bytes: int) -> None:
    """Nothing from before a reset of the wide master reaches what it does after."""
    dut = h.around(Interleaver(wide_bytes))
    wide, beats = dut.wide, [BusChannel(port, "w") for port in dut.narrow]
    reading = Cat(_reading(h, dut, index) for index in range(PORTS)).any()
    writing = Cat(_writing(h, dut, index) for index in range(PORTS)).any()

    # From a reset until the master's next burst, whatever is under way is left over.
    begins, after_reset = fired(BusChannel(wide, "ar")) | fired(BusChannel(wide, "aw")), Signal()
    h.m.d.sync += after_reset.eq(dut.abandon | after_reset & ~begins)
    queues = (dut.order, *dut.answers)
    stored = Cat(x.o.valid | x.stored.any() | x.i.valid for x in queues).any()
    stored |= Cat(
        x.o.valid | x.stored.any() for x in (dut.routes, *(x.held for x in dut.writers))
    ).any()
    clean = ~(reading | writing | stored | dut.dealing | dut.answers_owed.any())
    h.check("starts_clean", implies(after_reset & begins, clean))
    h.check("no_late_answer", implies(after_reset, ~wide.rvalid & ~wide.bvalid))
    padding = [appears(h, w) & h.past(after_reset) for w in beats]
    harmless = (implies(x, w.strb == 0) for x, w in zip(padding, beats, strict=True))
    h.check("padding_writes_nothing", Cat(harmless).all())

    h.induction_cycles = 1
    h.lemma("drained_is_clean", implies(after_reset & ~dut.draining, clean))
    h.lemma("drains_only_after_a_reset", implies(dut.draining, after_reset))

    late_read = h.past(h.past(dut.narrow[0].rvalid & dut.draining))
    h.cover("starts_after_a_late_read", after_reset & begins & late_read)
    h.cover("pads_a_write_to_its_end", padding[0] & beats[0].last)


def _reading(h: ProofHarness, dut: Interleaver, index: int) -> Value:
    """Whether a port has a read under way."""
    ar, r = BusChannel(dut.narrow[index], "ar"), BusChannel(dut.narrow[index], "r")
    asked = h.tally(f"asked_{index}", MAX_OUTSTANDING, fired(ar), fired(r) & r.last)
    h.assume(f"only_asked_bursts_arrive_{index}", implies(r.valid, asked.any()))
    h.lemma(f"owed_adds_up_{index}", dut.owed[index] == asked + ar.valid)
    h.lemma(f"owed_is_limited_{index}", dut.owed[index] <= CREDIT)
    return ar.valid | asked.any()


def _writing(h: ProofHarness, dut: Interleaver, index: int) -> Value:
    aw, w, b = (BusChannel(dut.narrow[index], name) for name in ("aw", "w", "b"))
    addressed = h.tally(f"addressed_{index}", MAX_OUTSTANDING, fired(aw), fired(b))
    sent = h.tally(f"sent_{index}", MAX_OUTSTANDING, fired(w) & w.last, fired(b))
    h.assume(
        f"only_whole_bursts_are_answered_{index}", implies(b.valid, addressed.any() & sent.any())
    )
    unanswered, unsent = dut.writers[index].unanswered, dut.writers[index].unsent
    h.lemma(f"addresses_add_up_{index}", unanswered == addressed + aw.valid)
    waiting = sent + (w.valid & w.last) + unsent.stored + unsent.o.valid
    h.lemma(f"bursts_add_up_{index}", unanswered == waiting)
    h.lemma(f"few_writes_{index}", unanswered <= MAX_OUTSTANDING)
    h.lemma(f"beats_have_a_burst_{index}", implies(w.valid & ~w.last, unsent.o.valid))
    return aw.valid | w.valid | addressed.any() | sent.any()
