"""The best token so far in each bucket, for each node: a shortlist that needs no sorter."""

from amaranth import Array, Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ...spec.config import BUCKETS, Config
from ...spec.numbers import RANK_BITS
from ..lib import records
from ..lib.buffers import Ram, RamSize
from ..lib.pipeline import Stage

BUCKET_BITS = exact_log2(BUCKETS)
# A token's id is its bucket, and above that its lap.
_BEST = data.StructLayout({"rank": RANK_BITS, "lap": records.INDEX_BITS - BUCKET_BITS})


def bucket_ram(config: Config) -> RamSize:
    lanes = data.ArrayLayout(_BEST, config.vector_lanes)
    return RamSize(lanes, BUCKETS * config.token_groups)


def entry(config: Config) -> data.StructLayout:
    """A place among the shortlists. Counting up goes through each node's in turn."""
    return data.StructLayout({"bucket": BUCKET_BITS, "node": range(config.tokens)})


def _rank(logit: Value) -> Value:
    """The top bits of a float, as a whole number that sorts alike."""
    top = logit[-RANK_BITS:]
    return Cat(top[:-1] ^ top[-1].replicate(RANK_BITS - 1), ~top[-1])


class Buckets(wiring.Component):
    """Takes logits at a beat a cycle. While none come, `token` answers `entry`."""

    LATENCY = 2 + Ram.READ_LATENCY

    i: stream.Interface
    entry: data.View
    token: Signal

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "i": In(stream.Signature(records.logits(config), always_ready=True)),
                "entry": In(entry(config)),
                "token": Out(records.INDEX_BITS),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        ram, beat, s = Ram.of(m, "best", bucket_ram(self._config)), self.i.payload, Stage(m, 0)
        lane, turn = records.lane_and_turn(self._config, self.entry.node)
        scored, asked = Cat(beat.index[:BUCKET_BITS], beat.turn), Cat(self.entry.bucket, turn)
        address = s.register("address", Mux(self.i.valid, scored, asked))
        valid, lap = s.wire("valid", self.i.valid), s.wire("lap", beat.index[BUCKET_BITS:])
        first, lane = s.register("first", lap.value == 0), s.wire("lane", lane)
        ranks = [s.wire("rank", _rank(x)) for x in beat.values]
        held = ram.read(address)

        s = Stage.after(m, held)
        better = [
            s.register("better", s[first] | (s[rank] > best.rank))
            for rank, best in zip(ranks, s[held], strict=True)
        ]
        found = Array(best.lap for best in s[held])[s[lane]]
        m.d.sync += self.token.eq(Cat(s[address][:BUCKET_BITS], found))

        s = s.next()
        assert s.time == self.LATENCY
        kept = (
            Mux(s[wins], Cat(s[rank], s[lap]), best)
            for wins, rank, best in zip(better, ranks, s[held], strict=True)
        )
        ram.write(s[valid], s[address], Cat(kept))
        return m
