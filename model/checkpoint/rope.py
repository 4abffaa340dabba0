"""RoPE as every format describes it: which pairs turn, how fast, and YaRN's changes to that."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

from .folding import Folds


class Rope(NamedTuple):
    frequencies: tuple[float, ...]  # of the pairs that turn
    gain: float = 1  # multiplies them in queries and keys alike
    context: int | None = None  # if it changes in a longer text

    def with_yarn(
        self,
        theta: float,
        factor: float,
        original_context: int,
        turns: tuple[float, float] = (32, 1),
        truncate: bool = True,
    ) -> Self:
        """Pairs that turn at least turns[0] times in the original context keep their frequency.

        Those that turn at most turns[1] times are slowed by `factor`, and the rest are blended.
        """
        pairs = len(self.frequencies)
        low, high = (pairs * math.log(original_context / (x * math.tau), theta) for x in turns)
        if truncate:
            low, high = math.floor(low), math.ceil(high)
        low, high = max(low, 0), min(high, 2 * pairs - 1)
        slowed = (min(max((pair - low) / (high - low or 1e-3), 0), 1) for pair in range(pairs))
        blend = (x * (1 - y + y / factor) for x, y in zip(self.frequencies, slowed, strict=True))
        return self._replace(frequencies=tuple(blend), gain=yarn_gain(factor))

    def stopped(self) -> Self:
        """For a layer without RoPE."""
        return self._replace(frequencies=(0.0,) * len(self.frequencies), gain=1)


def describe_ropes(ropes: Sequence[Rope], head_size: int) -> tuple[dict, Folds]:
    """Each layer's RoPE, of at most two kinds, as fields of `Architecture` and what remains."""
    first, still = ropes[0].frequencies, head_size // 2 - len(ropes[0].frequencies)
    others = tuple(layer for layer, rope in enumerate(ropes) if rope.frequencies != first)
    fields: dict = {"rope_frequencies": first + (0.0,) * still, "other_rope_layers": others}
    if others:
        fields["other_rope_frequencies"] = ropes[others[0]].frequencies + (0.0,) * still
    if contexts := [rope.context for rope in ropes if rope.context]:
        fields["context"] = min(contexts)
    return fields, Folds(rope_gains=tuple(rope.gain for rope in ropes), unturned=2 * still)


def yarn_gain(factor: float, strength: float = 1) -> float:
    return 1 + 0.1 * strength * math.log(max(factor, 1))
