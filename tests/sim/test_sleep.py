"""Sleeping units and shared builds save time, and change nothing."""

import re
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from tercet.host import load
from tercet.sim import harness
from tercet.sim.designs import core_verilog, unit_verilog
from tercet.sim.device import SimulatedCore
from tercet.sim.sleep import with_sleeping_units
from tercet.spec.presets import PRESETS

TINY = PRESETS["tiny"]
UNITS = ["attention", "batch_builder", "shortlist", "vector", "verify"]


def sleepers(verilog):
    return re.findall(r"module \S+\.(\w+)\.awake ", with_sleeping_units(verilog))


def test_every_unit_may_sleep_unless_it_was_edited_by_hand():
    verilog = core_verilog(TINY)
    assert sleepers(verilog) == UNITS
    added = r"\1  reg mine;\n  always @(posedge clk) mine = ~mine;\n\2"
    edited = re.sub(r"(?s)(module \S+\.vector\.quantiser \(.*?)(endmodule)", added, verilog)
    assert sleepers(edited) == [x for x in UNITS if x != "vector"]


def test_every_event_falls_in_the_same_cycle_as_without_sleep(monkeypatch):
    def events():
        with closing(SimulatedCore(TINY, record=True)) as core:
            core.harness.stall_randomly(0.2, 1)
            load(backend=core).generate("ROMEO:", max_new=4, top_p=0.9, repetition_penalty=1.2)
            return core.harness.events()

    asleep = events()
    monkeypatch.setattr(harness, "with_sleeping_units", str)
    assert len(asleep) > 10_000 and np.array_equal(asleep, events())


@pytest.mark.parametrize(
    "change", [{"clock_mhz": 61}, {"memory_rate": 3.1}, {"memory_bytes": 1 << 22}]
)
def test_the_clock_and_the_memory_need_no_other_build(change):
    assert core_verilog(replace(TINY, **change)) == unit_verilog("core", TINY)
