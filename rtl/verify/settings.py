"""What the verifier's steps need to know of a node, and of the pass."""

from amaranth import Array, Cat, Module, Mux, Signal, Value
from amaranth.lib import data

from ...spec.config import Config
from ...spec.sampling import CANDIDATES
from ..lib.arithmetic import exponent
from ..lib.pipeline import Stage, Timed, registered
from ..lib.records import elements
from .records import VOCAB_BITS


class Settings:
    """They are ready `LATENCY` cycles after `node` changes.

    Those of the whole pass are gathered from the nodes that it names while `surveying`, after
    `starting` has pulsed. A PROPOSE filters nothing and spills nothing.
    """

    LATENCY = 4

    def __init__(
        self,
        m: Module,
        config: Config,
        batch: data.View,
        samplers: data.View,
        verification: data.View,
        vocab: Value,
        proposing: Value,
    ) -> None:
        self.node, self.starting, self.surveying = Signal(range(config.tokens)), Signal(), Signal()
        self.spill_address, most = verification.spill_address, config.max_top_k
        self.last_token = registered(m, "last_token", (vocab - 1)[:VOCAB_BITS])
        self.last_node = registered(m, "last_node", (batch.count - 1)[: len(self.node)])
        # A top-k list holds the whole vocabulary.
        self.all_listed = registered(m, "all_listed", vocab <= most)

        given = elements(samplers)
        chosen = Signal(len(given[0].as_value()), name="sampler", reset_less=True)
        m.d.sync += chosen.eq(Array(x.as_value() for x in given)[self.node])
        self.sampler = own = data.View(given[0].shape(), chosen)
        warm, has_top_k = exponent(own.inverse_temperature).any(), own.top_k.any()
        cuts = ~has_top_k & (own.top_p.any() | own.min_p_gap.any())
        self.sampled = registered(m, "sampled", warm & (~proposing | config.foresight))
        # It samples from a top-k list, or top-p or min-p cut the whole vocabulary.
        self.filtered = registered(m, "filtered", warm & has_top_k & ~proposing)
        self.nucleus = registered(m, "nucleus", warm & cuts & ~proposing)
        self.has_top_p = registered(m, "has_top_p", own.top_p.any())
        # Its report describes its distribution.
        described = warm & ~cuts & verification.spill & ~proposing & config.sampled_drafts
        self.described = registered(m, "described", described)
        weighed = warm & verification.confidence & ~proposing & config.block_attention
        self.weighed = registered(m, "weighed", weighed)  # it reports its doubt
        top_k = registered(m, "top_k", Mux((own.top_k > most) | ~has_top_k, most, own.top_k))
        listed = registered(m, "listed", Mux(vocab < top_k, vocab, top_k)[: len(top_k)])
        self.last_listed = registered(m, "last_listed", (listed - 1)[: (most - 1).bit_length()])
        self._find_draft(m, batch, verification, vocab)
        self._survey(m, top_k, verification.spill & ~proposing)

    def _find_draft(self, m: Module, batch: data.View, wanted: data.View, vocab: Value) -> None:
        """Whether the next node is `drafted`, to be tested against this one's distribution, and
        whether its token is `unknown` to the vocabulary."""
        nodes = list(batch.nodes)
        drafted = Cat(
            (batch.count > n) & ~child.root & ~child.forced & (child.parent == n - 1)
            for n, child in enumerate(nodes[1:], 1)
        )
        tested = self.described & wanted.resample & drafted.bit_select(self.node, 1)
        tokens = Array(child.token for child in (*nodes[1:], nodes[-1]))
        self.drafted = registered(m, "drafted", tested)
        self.draft_token = registered(m, "draft_token", tokens[self.node])
        self.unknown = registered(m, "unknown", self.draft_token >= vocab)

    def _survey(self, m: Module, top_k: Value, asked_to_spill: Value) -> None:
        """Every list is made as long as any node needs, or a little longer."""
        self.last_rank, self.spills = Signal.like(self.last_listed), Signal()
        self.some_sampled, self.lists_suffice = Signal(), Signal()
        lenient = registered(m, "lenient", self.sampler.margin.any())
        surveyed = Stage(m, 2)[Timed(self.surveying, name="surveying")]
        with m.If(self.starting):
            m.d.sync += [self.last_rank.eq(CANDIDATES - 1), self.spills.eq(asked_to_spill)]
            m.d.sync += [self.some_sampled.eq(0), self.lists_suffice.eq(1)]
        with m.Elif(surveyed):
            m.d.sync += [
                self.last_rank.eq(self.last_rank | Mux(self.filtered | self.nucleus, top_k - 1, 0)),
                self.spills.eq(self.spills | self.nucleus),
                self.some_sampled.eq(self.some_sampled | self.sampled),
                self.lists_suffice.eq(
                    self.lists_suffice & Mux(self.sampled, self.filtered, ~lenient)
                ),
            ]
