"""A model's speed and memory on a configuration, without simulating."""

import math
from collections.abc import Mapping, Sequence
from functools import cache
from typing import NamedTuple

from ...compiler.lowering.cycles import CycleModel
from ...compiler.lowering.executable import Executable, lower
from ...compiler.lowering.memory_plan import plan_memory
from ...compiler.lowering.workload import Workload, thinned
from ...spec.config import TooLargeError
from ...support.errors import InputError
from ..figures import Phase
from .growth import with_verdict

# Tokens a pass that each doubling of a tree adds, as `auto` gets them for SmolLM2.
DRAFT_GAIN = 0.32
# So many levels of a draft head multiply that by so much.
_HEAD_LEVELS, HEAD_GAIN = 2, 1.7


class Speculation(NamedTuple):
    tokens_per_second: float
    nodes: int


class Estimator:
    def __init__(self, model: Executable) -> None:
        self.model, self.config = model, model.config
        self._by_unit = self._headless = cache(CycleModel(model).by_unit)
        if model.image.levels:
            headless = lower(model.image.without_head(), model.config)
            self._headless = cache(CycleModel(headless).by_unit)

    def phase(self, passes: Sequence[Workload]) -> Phase:
        cycles = sum(self.breakdown(passes).values())
        return Phase.of(self.model.image, self.config, passes, cycles)

    def breakdown(self, passes: Sequence[Workload]) -> dict[str, int]:
        parts = [(self._by_unit(work), times) for work, times in thinned(passes)]
        return {x: sum(times * part.get(x, 0) for part, times in parts) for x in parts[-1][0]}

    def speculation(self, context: int, gain: float) -> Speculation:
        """With trees of the size that pays best, which may be no more than the root."""

        def with_trees_of(nodes: int, levels: int) -> Speculation:
            by_unit = self._by_unit if levels else self._headless
            cycles = sum(by_unit(Workload(context, nodes, levels=levels)).values())
            tokens = 1 + gain * (HEAD_GAIN if levels else 1) * math.log2(nodes)
            return Speculation(tokens * self.config.clock_mhz * 1e6 / cycles, nodes)

        most, levels = self.config.tokens, {0, min(self.model.image.levels, _HEAD_LEVELS)}
        sizes = {most, *(1 << n for n in range(most.bit_length()))}
        return max(with_trees_of(nodes, x) for nodes in sizes for x in levels)

    def memory_bytes(self, passes: Sequence[Workload]) -> int:
        """The image, and the KV caches as the last pass leaves them."""
        last = passes[-1]
        return self.model.size + last.sequences * self.model.cache_bytes(last.positions)

    def why_not(self, phases: Mapping[str, Sequence[Workload]]) -> str | None:
        """Why the configuration could not run these passes, if it could not."""
        try:
            self.model.check_fit()
            plan = plan_memory(self.model)
            for passes in phases.values():
                passes[-1].check_room(self.config, plan)
        except TooLargeError as error:
            return with_verdict(error)
        except InputError as error:
            return str(error)
        return None
