"""One edit to the source of a real module, swapped in for the length of a test."""

import importlib
import inspect
from types import CodeType
from typing import NamedTuple


class Fault(NamedTuple):
    proof: str
    breaks: str  # a regular expression for the assertion
    function: str  # under tercet.rtl
    old: str
    new: str


FAULTS = {
    "takes an item when full": Fault(
        "queue",
        "order_and_data_kept|never_overfull",
        "lib.buffers:Queue.elaborate",
        "self.i.ready.eq(self.stored != self.depth)",
        "self.i.ready.eq(1)",
    ),
    "forgets an item during a stall": Fault(
        "deep-queue",
        "order_and_data_kept|offers_within_three_cycles",
        "lib.buffers:Queue.elaborate",
        "ahead.eq(pop | ahead & ~advance)",
        "ahead.eq(pop)",
    ),
    "room for one item too many": Fault(
        "outlet", "queue_never_overflows", "lib.buffers:outlet", "in_flight - 1)", "in_flight)"
    ),
    "bursts ignore boundaries": Fault(
        "reader",
        "request_within_4_kib",
        "bus.readers:Fetcher.elaborate",
        "(burst - beat[: exact_log2(burst)])[: len(beats)]",
        "burst",
    ),
    "an owner is dropped on every beat": Fault(
        "arbiter",
        "answers_go_to_the_asker|in_flight_limited",  # whichever the solver reaches first
        "bus.arbiter:ReadArbiter.elaborate",
        "response.valid & response.payload.last",
        "response.valid",
    ),
    "an address is withdrawn": Fault(
        "axi-reads",
        "ar_stays",
        "bus.master:AxiMaster._read",
        "m.Case(BurstStep.OFFER), m.If(bus.arready)",
        "m.Case(BurstStep.OFFER)",
    ),
    "a burst runs over a boundary": Fault(
        "gatherer",
        "burst_within_4_kib",
        "bus.writer:BurstGatherer._count_beats",
        "last | place.lane.all() & place.beat.all()",
        "last",
    ),
    "halves are not counted as beats": Fault(
        "narrow-gatherer",
        "length_counts_its_beats",
        "bus.writer:BurstGatherer._count_beats",
        "m.Elif(self.new_beat)",
        "m.Elif(~self.half.any())",
    ),
    "a burst ends a beat late": Fault(
        "wide-gatherer",
        "burst_within_4_kib",
        "bus.writer:BurstGatherer._count_beats",
        "place.beat.all()",
        "~place.beat.any()",
    ),
    "a length is one too long": Fault(
        "axi-writes",
        "last_beat_matches_length",
        "bus.master:AxiMaster._write",
        "bus.awlen.eq(bursts.payload.extra_beats)",
        "bus.awlen.eq(bursts.payload.extra_beats | 1)",
    ),
    "a write one beat past the limit": Fault(
        "region",
        "no_write_past_limit",
        "bus.master:AxiMaster._write",
        "last >= self.limit",
        "last > self.limit",
    ),
    "a piece overwrites a waiting one": Fault(
        "spreader",
        r"ar_\d_stays",
        "bus.interleaver:Interleaver._has_credit",
        "~port.arvalid & (owed",
        "(owed",
    ),
    "late reads are not waited for": Fault(
        "drain",
        "starts_clean",
        "bus.interleaver:Interleaver.elaborate",
        "Cat(*self.owed, ",
        "Cat(",
    ),
    "padding writes": Fault(
        "drain",
        "padding_writes_nothing",
        "bus.write_port:WritePort._send_beats",
        "Mux(self.draining, 0, strobes)",
        "strobes",
    ),
    "an answer does not wait": Fault(
        "registers",
        "b_stays|one_answer_a_write",
        "control.registers:Registers._write",
        "writing | bus.bvalid & ~bus.bready",
        "writing",
    ),
    "the last stop id is ignored": Fault(
        "path",
        "accepts_the_specified_path",
        "verify.path:Path.elaborate",
        "for stop in stops)",
        "for stop in stops[:-1])",
    ),
    "a forced node is favoured": Fault(
        "path", "favours_guesses_alone", "verify.arg_max:Guesses.elaborate", " & ~x.forced", ""
    ),
    "a guess wins at the margin itself": Fault(
        "race",
        "winner_beats_every_entrant",
        "verify.arg_max:ArgMax.elaborate",
        "(MARGIN_SHIFT), 1)",
        "(MARGIN_SHIFT), 0)",
    ),
}


def plant(monkeypatch, fault):
    module_name, _, name = fault.function.partition(":")
    function = module = importlib.import_module(f"tercet.rtl.{module_name}")
    for step in name.split("."):
        function = getattr(function, step)
    source = inspect.getsource(module)
    assert source.count(fault.old) == 1, f"the source no longer has {fault.old!r} just once"

    code = compile(source.replace(fault.old, fault.new), module.__file__, "exec")
    for step in name.split("."):
        (code,) = (x for x in code.co_consts if isinstance(x, CodeType) and x.co_name == step)
    monkeypatch.setattr(function, "__code__", code)
