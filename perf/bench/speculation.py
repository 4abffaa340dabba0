"""What speculation gains on a set of prompts: acceptance from a run, priced by pass costs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...compiler.lowering.workload import Workload
from ...host.scheduling.job import Generation
from ...host.scheduling.loaded_model import PassRecord
from ...spec.config import Config, ceil_div
from ...support.progress import progress_bar


@dataclass(frozen=True, kw_only=True)
class DraftScore:
    """Of decoding alone: a prompt's first new token comes with its prefill."""

    prompts: int
    tokens: int
    passes: int
    tokens_per_pass: float
    speedup: float  # cycles without drafts, over cycles with them
    # These count the link and the host, which plain decoding is taken to get for nothing.
    speedup_with_host: float
    tokens_per_second: float
    host_seconds_per_pass: float  # that are not hidden behind a pass


class CostTable:
    """Pass costs measured at a few points, and interpolated between them."""

    def __init__(
        self, measure: Callable[[Workload], float], records: Sequence[PassRecord], config: Config
    ) -> None:
        self._widest = min(max(record.nodes for record in records), config.tokens)
        self._nodes = sorted({1, min(2, self._widest), ceil_div(self._widest, 2), self._widest})
        ends = [record.context + record.nodes for record in records]
        last = max(max(ends) - self._widest, 0)
        self._contexts = sorted({min(*(record.context for record in records), last), last})
        self.points: dict[tuple[int, int], float] = {}
        self.level_cycles = 0.0  # of one level of a draft head, in the widest pass
        with progress_bar("Pass costs", len(self._contexts) * len(self._nodes), "passes") as bar:
            for context in self._contexts:
                for nodes in self._nodes:
                    self.points[context, nodes] = measure(Workload(context, nodes))
                    bar.update()
            if levels := max(record.levels for record in records):
                point = self._contexts[0], self._widest
                drafting = measure(Workload(*point, levels=levels)) - self.points[point]
                self.level_cycles = drafting / levels

    def __call__(self, context: int, nodes: int, levels: int = 0) -> float:
        if nodes > self._widest:  # the golden model takes a draft model's prompt in one pass
            starts = range(0, nodes, self._widest)
            return sum(self(context + x, min(self._widest, nodes - x)) for x in starts)
        by_context = [
            np.interp(nodes, self._nodes, [self.points[known, n] for n in self._nodes])
            for known in self._contexts
        ]
        return float(np.interp(context, self._contexts, by_context)) + levels * self.level_cycles


class Prices(NamedTuple):
    cycles: CostTable
    plain_cycles: CostTable  # without a draft head
    draft_cycles: CostTable | None
    clock_hz: float
    link: Callable[[int, int], float]  # the seconds that it adds, by nodes and levels


def score(generations: Sequence[Generation], prices: Prices) -> DraftScore:
    """Plain decoding would give the same tokens, one a pass, so it need not be run."""
    contexts = [x for generation in generations for x in _decoded_contexts(generation)]
    passes = sum(generation.passes for generation in generations)
    plain = sum(prices.plain_cycles(context, 1) / prices.clock_hz for context in contexts)
    core, link, host = 0.0, 0.0, sum(generation.host_seconds for generation in generations)
    for record in (record for generation in generations for record in generation.decode):
        table = prices.draft_cycles if record.draft and prices.draft_cycles else prices.cycles
        seconds = table(record.context, record.nodes, record.levels) / prices.clock_hz
        core += seconds
        link += prices.link(record.nodes, record.levels)
        host += max(record.meanwhile_seconds - seconds, 0)
    whole = core + link + host
    return DraftScore(
        prompts=len(generations),
        tokens=len(contexts),
        passes=passes,
        tokens_per_pass=len(contexts) / passes if passes else 1.0,
        speedup=plain / core if passes else 1.0,
        speedup_with_host=(plain + len(contexts) * prices.link(1, 0)) / whole if passes else 1.0,
        tokens_per_second=len(contexts) / whole if passes else 0.0,
        host_seconds_per_pass=host / passes if passes else 0.0,
    )


def _decoded_contexts(generation: Generation) -> range:
    return range(len(generation.prompt), len(generation.prompt) + len(generation.tokens) - 1)
