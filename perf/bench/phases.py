"""What `tercet bench` measures of whole passes, and what it reports of them."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

from ...compiler.lowering.executable import Executable
from ...compiler.lowering.workload import Workload
from ...spec.sampling import Sampler
from ...support.progress import progress_bar
from ..figures import Phase, headline
from . import profile
from .passes import Measurement, PassBench


@dataclass(frozen=True)
class MeasuredPhases:
    model: Executable
    passes: Mapping[str, Sequence[Measurement]]
    figures: Mapping[str, Phase]

    @classmethod
    def simulate(
        cls,
        model: Executable,
        sampler: Sampler,
        chosen: Mapping[str, Sequence[Workload]],
        shares: Sequence[float] | None = None,
    ) -> Self:
        passes: dict[str, list[Measurement]] = {name: [] for name in chosen}
        queue = [(name, work) for name, works in chosen.items() for work in works]
        with PassBench(model, sampler, shares) as bench:
            for _, work in queue:
                bench.check(work)
            with progress_bar("Measuring", len(queue), "passes") as bar:
                for name, work in queue:
                    passes[name].append(bench.measure(work))
                    bar.update()
        figures = {
            name: Phase.of(
                model.image,
                model.config,
                chosen[name],
                sum(x.cycles for x in measured),
                [x.counters["cache_beats"] for x in measured],
            )
            for name, measured in passes.items()
        }
        return cls(model, passes, figures)

    def to_json(self) -> dict[str, Any]:
        details = {name: self._details(name) for name in self.passes}
        result = headline(self.figures) | {"basis": "simulated", "phases": details}
        if decode := details.get("decode"):
            beats = sum(x for name, x in decode["counters"].items() if name.endswith("_beats"))
            beats += decode["counters"]["weight_beats"] * (self.model.config.engines - 1)
            result["read_bytes"] = beats * self.model.config.port_bytes
        if prefill := details.get("prefill"):
            counters = prefill["counters"]
            result["prefill_rows"] = profile.rows_loaded(self.model, counters)
            result["dense_prefill_rows"] = prefill["passes"] * prefill["tokens"]
        return result

    def _details(self, name: str) -> dict[str, Any]:
        passes = self.passes[name]
        counters = profile.total_counters(passes)
        return asdict(self.figures[name]) | {
            "breakdown": profile.breakdown(counters),
            "steps": profile.cycles_by_step(self.model, passes),
            "counters": counters,
            "seconds_per_pass": sum(x.seconds for x in passes) / len(passes),
            "remembered_passes": sum(x.remembered for x in passes),
        }
