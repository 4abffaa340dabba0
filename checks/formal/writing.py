"""Proofs of the way from a word to the bus: rtl/bus/writer.py, and the master's write side."""

from typing import Any

from amaranth import Cat, Const, Mux, Signal, Value
from amaranth.utils import exact_log2

from ...rtl.bus.master import AxiMaster, BurstStep
from ...rtl.bus.writer import BurstGatherer
from ...rtl.lib.buffers import fired
from ...spec.config import MAX_OUTSTANDING, Config
from .axi import BusChannel, legal_bursts
from .harness import ProofHarness, implies
from .queues import Contents
from .rules import appears, no_overflow, stream_stays, within_page


def gatherer(h: ProofHarness, config: Config) -> None:
    dut = h.around(BurstGatherer(config))
    queued = _check_gatherer(h, config, dut)
    h.induction_cycles = 1

    announced = dut.burst_queue.i.valid
    h.cover("longest_burst", announced & (queued == config.burst_beats - 1))
    h.cover("cut_at_a_boundary", announced & h.past(fired(dut.i) & ~dut.i.payload.last))


def axi_writes(h: ProofHarness, config: Config) -> None:
    m, dut = h.m, h.around(AxiMaster(config))
    aw, w, b = (BusChannel(dut.m_axi, name) for name in ("aw", "w", "b"))
    queued = _check_gatherer(h, config, dut.gatherer)

    # The beats that the addresses offered so far still call for: how many, and their `last` flags.
    most = dut.gatherer.beat_queue.depth + 1
    length = aw.len[: exact_log2(config.burst_beats)]
    owed_before, flags_before = Signal(range(most + 1), name="owed"), Signal(most, name="flags")
    offered, ends = appears(h, aw), fired(w) & w.last
    owed = owed_before + Mux(offered, length + 1, 0)
    flags = flags_before | offered << owed_before + length
    m.d.sync += [owed_before.eq(owed - fired(w)), flags_before.eq(flags >> fired(w))]
    addressed = h.tally("addressed", MAX_OUTSTANDING, fired(aw), fired(b))
    sent = h.tally("sent", MAX_OUTSTANDING, ends, fired(b))
    h.assume("only_whole_bursts_are_answered", implies(b.valid, addressed.any() & sent.any()))

    legal_bursts(h, h.check, "aw", aw, config.port_bytes)
    stream_stays(h, h.check, "w", w)
    h.check("data_goes_with_its_address", w.valid == owed.any())
    as_counted = (w.last == flags[0]) & implies(aw.valid, aw.len == length)
    h.check("last_beat_matches_length", implies(w.valid, as_counted))
    busy = aw.valid | w.valid | addressed.any() | sent.any()
    h.check("quiet_means_no_writes", implies(dut.quiet, ~busy))
    h.check("writing_until_answered", implies(busy, dut.writing))

    h.induction_cycles = 1
    checking, refused, offering = (
        dut.write_step == x for x in (BurstStep.CHECK, BurstStep.REFUSED, BurstStep.OFFER)
    )
    stalled = h.past(aw.valid & ~aw.ready)
    h.lemma("offers_in_one_state", (aw.valid == offering) & implies(stalled, offering))
    h.lemma("length_is_short", aw.len == length)
    h.lemma("owes_whole_bursts", (Cat(1, flags_before) >> owed_before == 1) & (owed <= most))
    h.lemma("unsent_adds_up", dut.unsent == sum(flags[n] for n in range(most)))
    h.lemma("answers_add_up", dut.writes_outstanding == addressed)
    h.lemma("halves_agree", sent + dut.unsent == addressed + aw.valid)
    h.lemma("room_for_an_answer", addressed + (checking | aw.valid) <= MAX_OUTSTANDING)
    h.lemma("checks_a_legal_burst", implies(checking, _legal(config, aw.addr, aw.len)))
    in_queues = _spell_queues(h, config, dut.gatherer, (checking | refused, length), queued)
    h.lemma("flags_match_lengths", _queued_flags(h, dut.gatherer) == in_queues << owed | flags)

    h.cover("longest_burst", offered & (length == config.burst_beats - 1))
    h.cover("data_before_its_address", sent > addressed)
    h.cover("addresses_run_ahead", dut.unsent == 3)
    h.cover("quiet_after_a_write", dut.quiet & h.past(h.past(fired(b))))


def _check_gatherer(h: ProofHarness, config: Config, dut: BurstGatherer) -> Signal:
    """Check what enters its two queues. Returns how many beats the unfinished burst has there."""
    m, words = h.m, dut.i
    beats, bursts, burst = dut.beat_queue.i, dut.burst_queue.i, dut.burst_queue.i.payload
    beat_bits, burst_bits = (exact_log2(n * config.port_bytes) for n in (1, config.burst_beats))

    # Only a word's place within a burst matters, so nothing is assumed of the higher bits.
    place = words.payload.address[2:burst_bits]
    expected, in_run = Signal(len(place), name="expected"), Signal(name="in_run")
    with m.If(words.valid):
        m.d.sync += expected.eq(place + words.ready)
        m.d.sync += in_run.eq(~(words.ready & words.payload.last))
    follows = (place ^ expected) < config.write_words  # it ends in the group where it must start
    h.assume("addresses_are_consecutive", implies(words.valid & in_run, follows))

    queued = Signal(range(config.burst_beats + 1), name="queued")
    with m.If(beats.valid):
        m.d.sync += queued.eq(Mux(beats.payload.last, 0, queued + 1))
    no_overflow(h, "beats", beats)
    no_overflow(h, "bursts", bursts)
    h.check("announced_with_its_last_beat", bursts.valid == beats.valid & beats.payload.last)
    h.check("length_counts_its_beats", implies(bursts.valid, burst.extra_beats == queued))
    h.check("burst_within_4_kib", implies(bursts.valid, _legal(config, burst.address, queued)))

    full, new_beat, new_burst = dut.full, dut.new_beat, dut.new_burst
    h.lemma("ends_agree", implies(full, new_beat & (beats.payload.last == new_burst)))
    begun = full | ~new_burst
    h.lemma("queued_adds_up", queued == Mux(begun, burst.extra_beats + (new_beat & ~full), 0))
    latest = burst.address[beat_bits:burst_bits] + burst.extra_beats
    coming = Cat(Const(0, 2 - len(dut.half)), dut.half, expected)[beat_bits:]
    h.lemma("stops_at_the_boundary", implies(begun, latest < config.burst_beats))
    h.lemma("next_word_follows", implies(~new_burst, in_run & (coming == latest + new_beat)))
    return queued


def _queued_flags(h: ProofHarness, dut: BurstGatherer) -> Value:
    """The queued beats' `last` flags, the oldest lowest, under a leading one."""
    flags: Value = Const(1)
    for taken, beat in reversed(Contents(h, "beats", dut.beat_queue).slots()):
        flags = Mux(taken, Cat(beat.last, flags), flags)
    return flags


def _spell_queues(
    h: ProofHarness,
    config: Config,
    dut: BurstGatherer,
    current: tuple[Value, Value],
    queued: Signal,
) -> Value:
    """The same for the bursts that have not been offered, as their lengths spell them."""
    bursts = Contents(h, "bursts", dut.burst_queue).slots()
    spelled = 1 << queued
    for taken, extra_beats in reversed([current, *((x, y.extra_beats) for x, y in bursts)]):
        spelled = Mux(taken, Cat(1, spelled) << extra_beats, spelled)
    legal = (implies(taken, _legal(config, x.address, x.extra_beats)) for taken, x in bursts)
    h.lemma("queued_bursts_are_legal", Cat(legal).all())
    return spelled


def _legal(config: Config, address: Any, extra_beats: Any) -> Value:
    size = config.port_bytes
    return (address % size == 0) & within_page(address, (extra_beats + 1) * size)
