"""RMSNorm's factor for every block: 1 / sqrt(sum of squares + epsilon)."""

from functools import partial

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data

from ...spec.config import Config
from ..lib.arithmetic import add, constant, inverse_root
from ..lib.buffers import Queue
from ..lib.pipeline import Stage, Timed, registered
from ..lib.repeat import for_each
from .flow import Flow, lane_floats, one_by_one
from .squares import sum_as_float, sum_of_groups, sum_of_squares


class InverseLengths:
    """Measures blocks as they enter the quantiser, and hands out the results as they leave.

    Each lane adds up its own squares. The rest happens once a block, so the lanes share it.
    `oldest` belongs to the block that is leaving, and is 1 without a norm.
    """

    def __init__(self, m: Module, config: Config, op: data.View, blocks: int) -> None:
        self._m, self._config, self._op = m, config, op
        m.submodules.lengths = self._results = Queue(lane_floats(config), blocks)
        m.submodules.measured = self._measured = Queue(1, blocks)  # a token for each block
        self.oldest: list[Signal] = [
            registered(m, "inverse", Mux(op.norm, x, constant(1.0)))
            for x in self._results.o.payload
        ]

    def measure(self, flow: Flow, first: Timed, end: Timed) -> None:
        m, most, epsilon = self._m, self._config.max_columns, self._op.epsilon
        lanes, wide = self._config.vector_lanes, self._config.vector_width > 1
        rows = [(flow.valid, first, *flow.lanes[lane::lanes]) for lane in range(lanes)]
        add_up = partial(sum_of_groups if wide else sum_of_squares, max_size=most)
        sums = for_each(m, "squares", add_up, rows, once=wide)
        inverses = one_by_one(
            m, Flow(end, sums), lambda x: inverse_root(m, add(m, sum_as_float(m, x), epsilon))
        )
        s = Stage.after(m, *inverses.lanes)
        self._end, self._arrival = end, s
        m.d.comb += self._results.i.valid.eq(s[end])
        m.d.comb += self._results.i.payload.eq(Cat(s[x] for x in inverses.lanes))

    def crowded(self) -> Value:
        """No element may enter in the next cycle, or a short block would find the way taken."""
        m, lanes = self._m, self._config.vector_lanes
        short = registered(
            m, "short", self._op.norm & (self._op.size < lanes * self._config.vector_width)
        )
        return short & Cat(Stage(m, age)[self._end] for age in range(1, lanes - 1)).any()

    def hand_out(self, leaving: Timed, use_early: Value, early: Stage, late: Stage) -> Value:
        """Whether a block may leave, so as to find its `oldest` in one of two later stages.

        `leaving` marks its last element.
        """
        reads = early.previous(), late.previous()
        due = (self._arrival.previous(s.time)[self._end] for s in reads)
        self._m.d.comb += [
            self._measured.i.valid.eq(Mux(use_early, *due)),
            self._measured.o.ready.eq(leaving.value),
            self._results.o.ready.eq(Mux(use_early, *(s[leaving] for s in reads))),
        ]
        return self._measured.o.valid
