# Migen builds its modules in ways that pyright cannot follow.
# pyright: reportAttributeAccessIssue=false, reportOperatorIssue=false
"""A virtual board's DRAM at 1:4: the real crossing, and the faults that a `Placement` gives it."""

import copy
from collections.abc import Callable
from itertools import pairwise
from typing import Any

from migen import Array, Cat, ClockDomain, If, Module, Mux, ResetSignal, Signal

from ..protocol import Placement
from .litedram_crossing import CrossedPhy
from .litedram_levelling import DramModel


def model_of(module: Any, settings: Any, phy: Any, port: Callable[..., Signal]) -> Module:
    """A model of a real `phy` that has these `settings`, and of its chip."""
    if not isinstance(phy, CrossedPhy):
        return DramModel(module, settings)
    inner = copy.copy(phy.inner_settings)
    inner.nranks = settings.nranks
    return PlacedModel(module, inner, port("phy_clk"), port("placement", Placement.BITS))


class PlacedModel(CrossedPhy):
    """A word that crosses less than half a cycle after its edge is lost. So is every word of a
    chip whose mode registers were set over such a crossing."""

    simulated = True

    def __init__(self, module: Any, settings: Any, clock: Signal, placement: Signal) -> None:
        drawn = {x.name: placement[x.offset :][: x.width] for x in Placement.layout()}
        earliest, lost = copy.copy(settings), Signal(name="lost")
        earliest.read_latency -= Placement.LATEST // 2

        def arriving(word: Any) -> Any:
            words = [word]
            for _ in range(Placement.LATEST):
                words.append(Signal(len(word), reset_less=True))
            self.sync.phy += [after.eq(before) for before, after in pairwise(words)]
            return Mux(lost, 0, Array(words)[drawn["lateness"]])

        super().__init__(DramModel(module, earliest, arriving), settings)
        self.clock_domains.cd_phy = ClockDomain("phy")
        reset = self._held(ResetSignal(), "phy")
        self.comb += self.cd_phy.clk.eq(clock)
        self.comb += self.cd_phy.rst.eq(Mux(drawn["odd"], self._held(reset, "phy"), reset))

        turn, first = Signal(name="turn"), self.inner.dfi.phases[0]
        self.sync += turn.eq(~turn)
        fresh = turn != self._held(turn, "phy")  # the first edge that is later than one of `sys`
        garbled = self._held(fresh == drawn["apart"], "phy", self.take)
        missed, unset = self._held(~fresh, "phy", self.give), Signal(name="unset")
        self.sync.phy += If(
            Cat(first.cs_n, first.ras_n, first.cas_n, first.we_n) == 0, unset.eq(garbled)
        )
        self.comb += lost.eq(garbled | missed | unset)
