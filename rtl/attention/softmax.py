"""Between the two visits: a job's scores wait for their peaks, and come back as weights."""

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ...spec.config import SEGMENT, Config
from ...spec.curves import EXP2
from ...spec.numbers import SCORE_FRACTION
from ..lib.arithmetic import exponent, interpolate, significand
from ..lib.buffers import Queue, Ram, RamSize, fired
from ..lib.pipeline import Stage, Timed, shared
from .geometry import ROW_BITS
from .records import PEAKS, SCORE_BANKS, job_peaks, score_flow, scored_row

WEIGHT_BITS = 16
# A shift that leaves nothing of a weight.
_AWAY = 31


def score_banks(config: Config) -> RamSize:
    return RamSize(scored_row(config), SCORE_BANKS * SEGMENT, config.uram)


def _powers(score: Value, value_scale: Value) -> dict[str, Value]:
    """The whole part of a weight's logarithm: alone, and times the value's scale."""
    whole = score[SCORE_FRACTION:].as_signed()
    return {"plain": whole, "scaled": whole + exponent(value_scale)}


class ScoreBuffer(wiring.Component):
    """Holds the scores of SCORE_BANKS jobs. `peaks` offers the oldest; taking it frees its bank."""

    scores: data.View
    peaks: stream.Interface
    row: Signal
    stored: data.View  # that row of the oldest job, Ram.READ_LATENCY cycles later

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "scores": In(score_flow(config)),
                "peaks": Out(stream.Signature(job_peaks(config))),
                "row": In(ROW_BITS),
                "stored": Out(scored_row(config)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        item, ram = self.scores, Ram.of(m, "scores", score_banks(self._config))
        row, filling, oldest = Signal(ROW_BITS), Signal(), Signal()
        ram.write(item.valid, Cat(row, filling), item.row)
        with m.If(item.valid):
            m.d.sync += [row.eq(Mux(item.last, 0, row + 1)), filling.eq(filling ^ item.last)]
        m.d.sync += oldest.eq(oldest ^ fired(self.peaks))
        m.d.comb += self.stored.eq(ram.read(Timed(Cat(self.row, oldest))).value)

        m.submodules.peaks = peaks = Queue(self.peaks.payload.shape(), SCORE_BANKS)
        wiring.connect(m, peaks.o, wiring.flipped(self.peaks))
        self._find_peaks(m, peaks.i)
        return m

    def _find_peaks(self, m: Module, found: stream.Interface) -> None:
        """Only the rows that a query sees count, so no other node can change its result."""
        item, s = self.scores, Stage(m, 0)
        end = s.register("end", item.valid & item.last).value
        m.d.sync += found.valid.eq(end)
        for query, peaks in zip(item.row.queries, found.payload, strict=True):
            seen, empty = s.register("seen", item.valid & query.visible).value, Signal(init=1)
            m.d.sync += empty.eq(end | empty & ~seen)
            for name, power in _powers(query.score, item.row.value_scale).items():
                power = s.register(name, power).value
                with m.If(seen & (empty | (power > peaks[name]))):
                    m.d.sync += peaks[name].eq(power)


def weights(
    m: Module, counts: Timed, score: Timed, value_scale: Timed, peaks: Timed
) -> dict[str, Timed]:
    """2^score, alone and times the value's scale, each rounded to its peak; 0 unless it `counts`.

    Twin of `_attend_segment` in golden/attention.py.
    """
    s = Stage.after(m, counts, score, value_scale)
    powers = {x: s.register(x, power) for x, power in _powers(s[score], s[value_scale]).items()}
    plain = interpolate(m, EXP2, s.wire("fraction", s[score][:SCORE_FRACTION]))

    s, distances = s.next(), {}
    for name in PEAKS.members:
        gap = shared(m, "gap", s[peaks][name] - s[powers[name]])
        far = gap[_AWAY.bit_length() :].any() | ~s[counts]
        distances[name] = s.register("distance", Mux(far, _AWAY, gap[: _AWAY.bit_length()]))

    s = Stage.after(m, plain).previous()
    factor = s.register("factor", significand(s[value_scale]))
    s = s.next()
    product = s.register("product", s[plain] * s[factor])
    sizes = {"plain": plain, "scaled": s.next().wire("scaled", product.value[WEIGHT_BITS:])}
    return {name: _round_down_by(m, size, distances[name]) for name, size in sizes.items()}


def _round_down_by(m: Module, size: Timed, distance: Timed) -> Timed:
    s = Stage.after(m, size, distance)
    halves = s.register("halves", s[size].shift_left(1) >> s[distance])
    s = s.next()
    return s.register("weight", (s[halves][1:] + s[halves][0])[:WEIGHT_BITS])
