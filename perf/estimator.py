"""A model's speed and memory on a configuration, without simulating."""

import math
from collections.abc import Mapping, Sequence
from functools import cache
from typing import NamedTuple

from ..compiler.cycles import CycleModel
from ..compiler.limits import exceeded_limits, exceeded_memory, too_large
from ..compiler.memory_plan import Footprint, plan_memory
from ..compiler.outline import Outline
from ..compiler.workload import Workload, thinned
from ..spec.config import Config
from ..support.errors import InputError
from .figures import Phase
from .growth import with_verdict

# Tokens a pass that each doubling of a tree adds, as `auto` gets them for SmolLM2.
DRAFT_GAIN = 0.32
# So many levels of a draft head multiply that by so much.
_HEAD_LEVELS, HEAD_GAIN = 2, 1.55


class Speculation(NamedTuple):
    tokens_per_second: float
    nodes: int


class Estimator:
    def __init__(self, outline: Outline, config: Config) -> None:
        self.outline, self.config = outline, config
        self._by_unit = cache(CycleModel(outline, config).by_unit)

    def phase(self, passes: Sequence[Workload]) -> Phase:
        cycles = sum(self.breakdown(passes).values())
        return Phase.of(self.outline.image, self.config, passes, cycles)

    def breakdown(self, passes: Sequence[Workload]) -> dict[str, int]:
        parts = [(self._by_unit(work), times) for work, times in thinned(passes)]
        return {x: sum(times * part.get(x, 0) for part, times in parts) for x in parts[-1][0]}

    def speculation(self, context: int, gain: float) -> Speculation:
        """With trees of the size that pays best, which may be no more than the root."""

        def with_trees_of(nodes: int, levels: int) -> Speculation:
            cycles = sum(self._by_unit(Workload(context, nodes, levels=levels)).values())
            tokens = 1 + gain * (HEAD_GAIN if levels else 1) * math.log2(nodes)
            return Speculation(tokens * self.config.clock_mhz * 1e6 / cycles, nodes)

        most, levels = self.config.tokens, {0, min(self.outline.image.levels, _HEAD_LEVELS)}
        sizes = {most, *(1 << n for n in range(most.bit_length()))}
        return max(with_trees_of(nodes, x) for nodes in sizes for x in levels)

    def memory_bytes(self, passes: Sequence[Workload]) -> int:
        """The image, and the KV caches as the last pass leaves them."""
        last = passes[-1]
        return self.outline.size + last.sequences * self.outline.image.cache_bytes(last.positions)

    def obstacle(self, phases: Mapping[str, Sequence[Workload]]) -> str | None:
        """Why the configuration could not run these passes, if it could not."""
        image, config = self.outline.image, self.config
        footprint = Footprint.of(image)._replace(size=self.outline.size)
        excesses = exceeded_limits(image.architecture, config)
        if excesses := excesses + exceeded_memory(footprint.least_bytes(config), config):
            return with_verdict(too_large(image.name, config, excesses))
        try:
            plan = plan_memory(config, footprint)
            for passes in phases.values():
                passes[-1].check_room(config, plan)
        except InputError as error:
            return str(error)
        return None
