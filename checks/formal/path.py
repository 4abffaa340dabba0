"""The proof of rtl/verify/path.py, and that lossy acceptance favours only what it follows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from amaranth import Array, Cat, Const, Signal, Value

from ...rtl.lib.records import INDEX_BITS
from ...rtl.verify.arg_max import Guesses
from ...rtl.verify.path import STOPS, Path
from ...spec.config import Config
from .harness import ProofHarness, implies


@dataclass(frozen=True)
class Specification:
    """A root is accepted. An accepted node passes acceptance to its first child that is forced,
    or that holds the node's sample when that is no stop id.
    """

    batch: Any
    stops: Any
    samples: Sequence[Any]

    def accepted(self, decided: Any) -> Value:
        """A bit for each node, once the first `decided` samples are final."""
        accepted: list[Value] = []
        for n, node in enumerate(self.batch.nodes):
            inherits = Const(0)
            for parent in range(n):
                overtaken = Cat(self.follows(parent, elder) for elder in range(parent + 1, n)).any()
                first = self.follows(parent, n) & ~overtaken
                inherits |= accepted[parent] & (decided > parent) & first
            accepted.append(self.present(n) & node.root | inherits)
        return Cat(accepted)

    def follows(self, parent: int, n: int) -> Value:
        guessed = self.holds_sample(parent, n) & ~self.stops_after(parent)
        return self.is_child(parent, n) & (self.batch.nodes[n].forced | guessed)

    def is_guessed(self, parent: int) -> Value:
        """Whether its sample is the token of a child that is not forced."""
        return Cat(
            self.is_child(parent, n) & ~node.forced & self.holds_sample(parent, n)
            for n, node in enumerate(self.batch.nodes)
        ).any()

    def is_child(self, parent: int, n: int) -> Value:
        node = self.batch.nodes[n]
        return self.present(n) & ~node.root & (node.parent == parent)

    def holds_sample(self, parent: int, n: int) -> Value:
        return self.batch.nodes[n].token == self.samples[parent]

    def stops_after(self, n: int) -> Value:
        return Cat(stop.valid & (stop.token == self.samples[n]) for stop in self.stops).any()

    def present(self, n: int) -> Value:
        return self.batch.count > n


def path(h: ProofHarness, config: Config) -> None:
    """The solver picks a pass to watch. Before it, the inputs may do anything at all."""
    m, dut, indices = h.m, h.around(Path(config)), range(config.tokens)
    batch, stops = h.constant("batch", dut.batch.shape()), h.constant("stops", STOPS)
    samples = [h.constant(f"sample_of_{n}", INDEX_BITS) for n in indices]
    nodes, spec = list(batch.nodes), Specification(batch, stops, samples)

    pick = h.free("pick")
    watched, decided = Signal(name="watched"), Signal(range(config.tokens + 1), name="decided")
    with m.If(dut.clear):
        m.d.sync += [watched.eq(pick), decided.eq(0)]
    with m.Elif(dut.decide):
        m.d.sync += decided.eq(decided + 1)
    with m.If(pick | watched):
        m.d.comb += [dut.batch.eq(batch), dut.stops.eq(stops)]
    with m.Else():
        m.d.comb += dut.batch.eq(h.free("other_batch", batch.shape()))
        m.d.comb += dut.stops.eq(h.free("other_stops", STOPS))

    in_pass = watched & ~dut.clear
    ordered = Cat(x.root | (x.parent < n) | ~spec.present(n) for n, x in enumerate(nodes)).all()
    h.assume("parents_come_first", ordered & (batch.count <= config.tokens))
    in_order = (dut.node == decided) & (decided < batch.count)
    presented = in_pass & in_order & (dut.sample == Array(samples)[dut.node])
    held = presented & h.past(h.lasted(presented & ~dut.decide, 2))
    h.assume("samples_in_order_and_held", implies(in_pass & dut.decide, held))

    h.check("accepts_the_specified_path", implies(watched, dut.accepted == spec.accepted(decided)))

    m.submodules.guesses = marks = Guesses(config)
    m.d.comb += [marks.batch.eq(dut.batch), marks.token.eq(dut.sample)]
    guessed = Array(spec.is_guessed(n) for n in indices)[dut.node]
    settled = held & h.lasted(in_pass, 4)
    h.check(
        "favours_guesses_alone", implies(settled, marks.after.bit_select(dut.node, 1) == guessed)
    )

    h.induction_cycles, h.compares_words = 5, True

    guesses = ~Cat(node.root | node.forced for node in nodes[1:]).any()
    finished = in_pass & (decided == config.tokens) & guesses
    h.cover("every_guess_accepted", finished & dut.accepted.all())
    h.cover("later_sibling_accepted", finished & (dut.accepted[:3] == 0b101))
    h.cover("stop_id_ends_the_path", finished & spec.holds_sample(0, 1) & ~dut.accepted[1])
