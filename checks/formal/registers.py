"""The proof of rtl/control/registers.py."""

from ...rtl.control.registers import Registers
from ...rtl.lib.buffers import fired
from ...rtl.verify.unit import Verifier
from ...spec.config import Config
from .axi import BusChannel
from .harness import ProofHarness, implies
from .rules import stream_stays, unchanged


def registers(h: ProofHarness, config: Config) -> None:
    dut = h.around(Registers(config, Verifier.REPORT_LATENCY))
    aw, w, b, ar, r = (BusChannel(dut.bus, name) for name in ("aw", "w", "b", "ar", "r"))
    for name, channel in (("aw", aw), ("w", w), ("ar", ar)):
        stream_stays(h, h.assume, name, channel)

    stream_stays(h, h.check, "b", b)
    stream_stays(h, h.check, "r", r)
    writes = h.tally("writes", 1, fired(aw), fired(b))
    reads = h.tally("reads", 1, fired(ar), fired(r))
    h.check("address_and_data_go_together", fired(aw) == fired(w))
    h.check("one_answer_a_write", writes == b.valid)
    h.check("one_answer_a_read", (reads <= 1) & implies(r.valid, reads == 1))
    h.check("answers_are_okay", (b.resp == 0) & (r.resp == 0))

    waits = {
        "write_taken": (aw.valid & w.valid & ~b.valid & ~aw.ready, 1),
        "read_taken": (ar.valid & (reads == 0) & ~ar.ready, 0),
        "read_answered": (reads.any() & ~r.valid, Verifier.REPORT_LATENCY + 2),
    }
    for name, (waiting, cycles) in waits.items():
        h.check(f"{name}_in_time", ~h.lasted(waiting, cycles + 1))
    # The bounds of the writable region are among these.
    static = unchanged(h, dut.request) & unchanged(h, dut.window)
    h.check("request_static_in_a_pass", implies(h.past(dut.outcome.busy), static))

    h.induction_cycles = 1
    h.cover("write_during_a_pass", fired(w) & dut.outcome.busy)
    h.cover("both_answers_wait", h.past(b.valid & ~b.ready & r.valid & ~r.ready) & fired(r))
