"""Keeps the nodes' reports and the proposals (see spec/sampling.py) for the host to read."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import ceil_log2

from ...spec.config import Config, next_power_of_two
from ...spec.sampling import (
    CANDIDATES,
    FIRST_CANDIDATE_WORD,
    MAX_LEVELS,
    PROPOSED_SEQUENCES,
    REPORT_WORDS,
    Distribution,
    Proposal,
    Summary,
)
from ..lib.arithmetic import to_word
from ..lib.buffers import Ram, RamSize
from ..lib.pipeline import Timed
from ..lib.records import layout_of
from .lanes import Lanes
from .records import ENTRY

HEADING = data.StructLayout(
    {"summary": layout_of(Summary), "distribution": layout_of(Distribution)}
)

PLACE = data.StructLayout({"level": range(MAX_LEVELS), "sequence": range(PROPOSED_SEQUENCES)})


def report_ram(config: Config) -> RamSize:
    """Its lower half has a block for each node, and its upper half one for each sequence."""
    blocks = next_power_of_two(max(config.tokens, PROPOSED_SEQUENCES))
    return RamSize(32, 2 * blocks * next_power_of_two(REPORT_WORDS))


class Reports(wiring.Component):
    """Files `node`'s heading and the candidates that `rank` finds. `i.ready` marks the end.

    While `proposing`, it files only the candidates, as proposals at `place`, and only if `wanted`.
    With `foresight`, a sample that was `drawn` replaces the last one's row.
    The read port needs no state that a reset clears.
    """

    LATENCY = Ram.READ_LATENCY

    i: stream.Interface
    node: Signal
    rank: Signal
    found: data.View
    proposing: Signal
    wanted: Signal
    drawn: Signal
    place: data.View
    read_proposal: Signal
    read_sequence: Signal
    read_node: Signal
    read_word: Signal
    read_data: Signal

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "i": In(stream.Signature(HEADING)),
                "node": In(range(config.tokens)),
                "rank": Out(range(CANDIDATES)),
                "found": In(ENTRY),
                "proposing": In(1),
                "wanted": In(1),
                **({"drawn": In(1)} if config.foresight else {}),
                "place": In(PLACE),
                "read_proposal": In(1),
                "read_sequence": In(range(PROPOSED_SEQUENCES)),
                "read_node": In(range(config.tokens)),
                "read_word": In(range(REPORT_WORDS)),
                "read_data": Out(32),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        word = Signal.like(self.read_word)
        size = report_ram(self._config)
        ram, upper = Ram.of(m, "ram", size), size.depth // 2
        read = Mux(
            self.read_proposal,
            upper | Cat(self.read_word, self.read_sequence),
            Cat(self.read_word, self.read_node),
        )
        m.d.comb += self.read_data.eq(ram.read(Timed(read)).value)

        with m.If(self.i.valid):
            m.d.sync += word.eq(Mux(self.i.ready, 0, word + 1))
            m.d.sync += self.i.ready.eq(word == REPORT_WORDS - 2)
        m.d.comb += self.rank.eq((word + (Lanes.READ_LATENCY - FIRST_CANDIDATE_WORD))[1:])
        heading = self.i.payload.as_value().word_select(word[: ceil_log2(FIRST_CANDIDATE_WORD)], 32)
        is_token = word[0] == FIRST_CANDIDATE_WORD % 2
        candidate = Mux(is_token, self.found.token, to_word(self.found.logit))
        value = Mux(word < FIRST_CANDIDATE_WORD, heading, candidate)

        proposal, logit = Signal(layout_of(Proposal)), self.found.logit
        m.d.comb += [
            proposal.row.eq(self.found.token),
            proposal.logit.eq(logit[-len(proposal.logit) :]),
        ]
        rank = (word - FIRST_CANDIDATE_WORD)[1:][: ceil_log2(CANDIDATES)]
        if self._config.foresight:
            with m.If(self.drawn & rank.all()):
                m.d.comb += proposal.row.eq(self.i.payload.summary.sample)
        # The heading's words land on the last ranks, which are written again later.
        ram.write(
            self.i.valid & (~self.proposing | self.wanted),
            Mux(self.proposing, upper | Cat(rank, self.place), Cat(word, self.node)),
            Mux(self.proposing, proposal.as_value(), value),
        )
        return m
